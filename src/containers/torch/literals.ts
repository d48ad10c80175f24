import type { Instruction } from './instructions.js';
import { PLAIN_DATA, type Value } from './values.js';

const NAME_PART_CHARACTERS = 100;

const exact = (integer: number): Value => (Number.isSafeInteger(integer) ? integer : PLAIN_DATA);

/** Little-endian two's complement, of any length. */
function longInteger(bytes: Buffer): Value {
  if (bytes.length === 0) return 0;
  if (bytes.length > 8) return PLAIN_DATA;
  const unsigned = BigInt(`0x${Buffer.from(bytes).reverse().toString('hex')}`);
  return exact(Number(BigInt.asIntN(8 * bytes.length, unsigned)));
}

/** Protocol 1 has no other way to write a boolean or a long integer. */
function textInteger(text: string): Value {
  if (text === '00' || text === '01') return text === '01';
  return /^-?\d{1,16}L?$/.test(text) ? exact(Number.parseInt(text, 10)) : PLAIN_DATA;
}

/** Clipped far beyond any name that means something here, since the others end up in messages. */
export function globalName(module: string, name: string): string {
  return `${module.slice(0, NAME_PART_CHARACTERS)}.${name.slice(0, NAME_PART_CHARACTERS)}`;
}

export function nameInLines(lines: Buffer): string {
  const [module = '', name = ''] = lines.toString().split('\n');
  return globalName(module, name);
}

/** The value that an instruction spells out by itself, or undefined if it needs the stack. */
export function literalOf({ opcode, argument }: Instruction): Value | undefined {
  switch (opcode) {
    case 'NONE':
      return null;
    case 'NEWTRUE':
      return true;
    case 'NEWFALSE':
      return false;
    case 'INT':
    case 'LONG':
      return textInteger(argument.toString('latin1'));
    case 'BININT':
      return argument.readInt32LE();
    case 'BININT1':
    case 'BININT2':
      return argument.readUIntLE(0, argument.length);
    case 'LONG1':
    case 'LONG4':
      return longInteger(argument);
    case 'BINFLOAT':
      return argument.readDoubleBE();
    case 'SHORT_BINSTRING':
    case 'BINSTRING':
    case 'SHORT_BINUNICODE':
    case 'BINUNICODE':
    case 'BINUNICODE8':
      return argument.toString();
    case 'SHORT_BINBYTES':
    case 'BINBYTES':
    case 'BINBYTES8':
    case 'BYTEARRAY8':
    case 'EMPTY_SET':
      return PLAIN_DATA;
    case 'EMPTY_TUPLE':
    case 'EMPTY_LIST':
      return [];
    case 'EMPTY_DICT':
      return { kind: 'dictionary', items: [] };
    case 'GLOBAL':
      return { kind: 'name', name: nameInLines(argument) };
    case 'EXT1':
    case 'EXT2':
    case 'EXT4':
      return { kind: 'name', name: 'a registered extension' };
    default:
      return undefined;
  }
}
