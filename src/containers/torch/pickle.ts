// Python's pickle machine without its power. A pickle is read into inert records: a call is recorded, never made, and
// nothing that it names is looked up or built.
import { badPickle, type Instruction, type InstructionReader, pastLimit } from './instructions.js';

/** A class or function, such as `torch.FloatStorage`. */
interface Name {
  readonly kind: 'name';
  readonly name: string;
}

/** What Python would get by calling `name`. */
export interface Call {
  readonly kind: 'call';
  readonly name: string;
  readonly args: readonly Value[];
}

interface Dictionary {
  readonly kind: 'dictionary';
  /** Keys and values in turn. */
  readonly items: Value[];
}

/** Data outside the pickle. torch.save refers to each storage so. */
export interface Reference {
  readonly kind: 'reference';
  readonly id: Value;
}

/** Stands for what can never lead to a tensor: bytes, a set, or an integer too large to be a size. */
const PLAIN_DATA = { kind: 'plain' } as const;

/** Lists and tuples are both arrays. */
export type Value =
  null | boolean | number | string | Value[] | Name | Call | Dictionary | Reference | typeof PLAIN_DATA;

type Tagged = Extract<Value, { kind: string }>;

export function isKind<Kind extends Tagged['kind']>(
  value: Value | undefined,
  kind: Kind,
): value is Extract<Tagged, { kind: Kind }> {
  return typeof value === 'object' && value !== null && 'kind' in value && value.kind === kind;
}

/** As in Python, a key that is set twice keeps its first place and its last value. */
export function entriesOf({ items }: Dictionary): Map<Value, Value> {
  const entries = new Map<Value, Value>();
  for (let at = 0; at < items.length; at += 2) entries.set(items[at] as Value, items[at + 1] as Value);
  return entries;
}

/** The pickle machine's stack, with its marks, and its memo of values to be used again. */
class Stack {
  readonly reader: InstructionReader;
  readonly #values: Value[] = [];
  readonly #marks: number[] = [];
  readonly #memo = new Map<number, Value>();

  constructor(reader: InstructionReader) {
    this.reader = reader;
  }

  fault(found: string): Error {
    return badPickle(this.reader.source, `the instruction before byte ${this.reader.offset} ${found}`);
  }

  push(value: Value): void {
    this.#values.push(value);
  }

  pop(): Value {
    return this.take(1)[0] as Value;
  }

  top(): Value {
    const value = this.pop();
    this.push(value);
    return value;
  }

  take(count: number): Value[] {
    const from = this.#values.length - count;
    if (from < (this.#marks.at(-1) ?? 0)) throw this.fault('lacks a value to work on');
    return this.#values.splice(from);
  }

  mark(): undefined {
    this.#marks.push(this.#values.length);
  }

  takeMarked(): Value[] {
    const mark = this.#marks.pop();
    if (mark === undefined) throw this.fault('closes a list that was never opened');
    return this.#values.splice(mark);
  }

  /** Drops what came last, be it a value or a mark. */
  drop(): undefined {
    if (this.#marks.at(-1) === this.#values.length) this.#marks.pop();
    else this.pop();
  }

  remember(index = this.#memo.size): undefined {
    this.#memo.set(index, this.top());
  }

  recall(index: number): Value {
    const value = this.#memo.get(index);
    if (value === undefined) throw this.fault(`recalls value ${index}, which was never stored`);
    return value;
  }
}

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
function globalName(module: string, name: string): string {
  return `${module.slice(0, NAME_PART_CHARACTERS)}.${name.slice(0, NAME_PART_CHARACTERS)}`;
}

function nameInLines(lines: Buffer): string {
  const [module = '', name = ''] = lines.toString().split('\n');
  return globalName(module, name);
}

/** The value that an instruction spells out by itself, or undefined if it needs the stack. */
function literalOf({ opcode, argument }: Instruction): Value | undefined {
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

/** A tensor takes 30 to 45. Each adds at most one small record, so this bounds the memory too. */
const MAX_INSTRUCTIONS = 2_500_000;
const DICTIONARY_CLASSES = new Set(['collections.OrderedDict', 'collections.defaultdict']);

class Machine {
  readonly references: Reference[] = [];
  readonly stack: Stack;
  #spent = 0;

  constructor(reader: InstructionReader) {
    this.stack = new Stack(reader);
  }

  step(instruction: Instruction): void {
    this.#spend(1);
    const literal = literalOf(instruction);
    const value = literal === undefined ? this.#apply(instruction) : literal;
    if (value !== undefined) this.stack.push(value);
  }

  /** Gives the value that the instruction adds to the stack, if any. */
  #apply({ opcode, argument }: Instruction): Value | undefined {
    const { stack } = this;
    switch (opcode) {
      case 'MARK':
        return stack.mark();
      case 'POP':
        return stack.drop();
      case 'POP_MARK':
      case 'ADDITEMS':
        stack.takeMarked();
        return undefined;
      case 'DUP':
        return stack.top();
      case 'BINPUT':
      case 'LONG_BINPUT':
        return stack.remember(argument.readUIntLE(0, argument.length));
      case 'MEMOIZE':
        return stack.remember();
      case 'BINGET':
      case 'LONG_BINGET':
        return stack.recall(argument.readUIntLE(0, argument.length));
      case 'TUPLE1':
        return stack.take(1);
      case 'TUPLE2':
        return stack.take(2);
      case 'TUPLE3':
        return stack.take(3);
      case 'TUPLE':
      case 'LIST':
        return stack.takeMarked();
      case 'DICT':
        return this.#setItems(stack.takeMarked(), { kind: 'dictionary', items: [] });
      case 'APPEND':
        return this.#append(stack.take(1), stack.pop());
      case 'APPENDS':
        return this.#append(stack.takeMarked(), stack.pop());
      case 'SETITEM':
        return this.#setItems(stack.take(2), stack.pop());
      case 'SETITEMS':
        return this.#setItems(stack.takeMarked(), stack.pop());
      case 'FROZENSET':
        stack.takeMarked();
        return PLAIN_DATA;
      case 'STACK_GLOBAL':
        return this.#name(stack.take(2));
      case 'REDUCE':
      case 'NEWOBJ':
        return this.#call(stack.take(2));
      case 'NEWOBJ_EX':
        return this.#call(stack.take(3));
      case 'INST':
        return { kind: 'call', name: nameInLines(argument), args: stack.takeMarked() };
      case 'OBJ': {
        const [callee = null, ...args] = stack.takeMarked();
        return this.#call([callee, args]);
      }
      case 'BUILD':
        // An object's attributes, such as a state dictionary's `_metadata`.
        return stack.take(2)[0];
      case 'BINPERSID':
        this.references.push({ kind: 'reference', id: stack.pop() });
        return this.references.at(-1);
      default:
        // PROTO and FRAME change nothing in how the rest is read.
        return undefined;
    }
  }

  #append(items: readonly Value[], target: Value): Value {
    if (Array.isArray(target)) for (const item of items) target.push(item);
    else if (!isKind(target, 'call')) throw this.stack.fault('appends to what is no list');
    return target;
  }

  #setItems(items: readonly Value[], target: Value): Value {
    if (items.length % 2 !== 0) throw this.stack.fault('has a key without a value');
    if (isKind(target, 'dictionary')) this.#append(items, target.items);
    else if (!isKind(target, 'call')) throw this.stack.fault('sets a key in what is no dictionary');
    return target;
  }

  #name([module, name]: readonly Value[]): Value {
    if (typeof module !== 'string' || typeof name !== 'string') throw this.stack.fault('names a class without strings');
    return { kind: 'name', name: globalName(module, name) };
  }

  #call([callee, args]: readonly Value[]): Value {
    if (!Array.isArray(args)) throw this.stack.fault('has arguments that are no tuple');
    // What an unknown call returns is unknown, and so is what calling that returns.
    if (isKind(callee, 'call')) return { kind: 'call', name: 'an unknown object', args };
    if (!isKind(callee, 'name')) throw this.stack.fault('calls what is no function');
    const { name } = callee;
    if (!DICTIONARY_CLASSES.has(name)) return { kind: 'call', name, args };
    // Python 2 gives an OrderedDict its pairs as an argument. Python 3 sets them afterwards.
    const pairs = Array.isArray(args[0]) ? args[0] : [];
    this.#spend(pairs.length);
    if (!pairs.every((pair) => Array.isArray(pair) && pair.length === 2)) throw this.stack.fault('has a broken pair');
    return { kind: 'dictionary', items: pairs.flat() };
  }

  #spend(instructions: number): void {
    this.#spent += instructions;
    if (this.#spent > MAX_INSTRUCTIONS)
      throw pastLimit(this.stack.reader.source, MAX_INSTRUCTIONS, 'pickle instructions');
  }
}

/** Reads one pickle, and leaves the reader after it. The references include those within unknown objects. */
export async function readPickle(reader: InstructionReader): Promise<{ root: Value; references: Reference[] }> {
  const machine = new Machine(reader);
  for (;;) {
    const instruction = reader.next();
    if (!instruction) await reader.readMore();
    else if (instruction.opcode === 'STOP') return { root: machine.stack.pop(), references: machine.references };
    else machine.step(instruction);
  }
}
