// Cuts a pickle into instructions, under the names that Python's pickletools gives them, and words the faults of a
// PyTorch file.
import { WeightsmithError } from '../../errors.js';
import type { Source } from '../../io/source.js';
import { limitExceeded } from '../../text/limits.js';
import { MAX_HEADER_BYTES, truncated } from '../stored-tensor.js';

export const SAVE_AGAIN = 'Load it in PyTorch and save its state dictionary with torch.save.';

export function badPickle(source: Source, fault: string): WeightsmithError {
  const message = `${source.location} has a damaged pickle: ${fault}. Download or export it again.`;
  return new WeightsmithError('bad-pickle', message);
}

/** `what` is a plural: "tensors". */
export function pastLimit(source: Source, limit: number, what: string): WeightsmithError {
  return limitExceeded(source.location, limit, what, 'If it is sound, save its weights alone, or in shards.');
}

export function unsupported(source: Source, found: string, remedy = SAVE_AGAIN): WeightsmithError {
  return new WeightsmithError('unsupported', `${source.location} ${found}. ${remedy}`);
}

/** An argument has a fixed number of bytes, or follows its own length, or is lines of text. */
type ArgumentForm = number | { readonly lengthBytes: 1 | 4 | 8 } | { readonly lines: number };

/** Protocols 1 to 5. PyTorch itself cannot load what it saves under protocol 0. */
const OPCODES = [
  [0x80, 'PROTO', 1],
  [0x95, 'FRAME', 8],
  [0x2e, 'STOP', 0],
  [0x28, 'MARK', 0],
  [0x30, 'POP', 0],
  [0x31, 'POP_MARK', 0],
  [0x32, 'DUP', 0],
  [0x71, 'BINPUT', 1],
  [0x72, 'LONG_BINPUT', 4],
  [0x94, 'MEMOIZE', 0],
  [0x68, 'BINGET', 1],
  [0x6a, 'LONG_BINGET', 4],

  [0x4e, 'NONE', 0],
  [0x88, 'NEWTRUE', 0],
  [0x89, 'NEWFALSE', 0],
  [0x49, 'INT', { lines: 1 }],
  [0x4c, 'LONG', { lines: 1 }],
  [0x4a, 'BININT', 4],
  [0x4b, 'BININT1', 1],
  [0x4d, 'BININT2', 2],
  [0x8a, 'LONG1', { lengthBytes: 1 }],
  [0x8b, 'LONG4', { lengthBytes: 4 }],
  [0x47, 'BINFLOAT', 8],
  [0x55, 'SHORT_BINSTRING', { lengthBytes: 1 }],
  [0x54, 'BINSTRING', { lengthBytes: 4 }],
  [0x8c, 'SHORT_BINUNICODE', { lengthBytes: 1 }],
  [0x58, 'BINUNICODE', { lengthBytes: 4 }],
  [0x8d, 'BINUNICODE8', { lengthBytes: 8 }],
  [0x43, 'SHORT_BINBYTES', { lengthBytes: 1 }],
  [0x42, 'BINBYTES', { lengthBytes: 4 }],
  [0x8e, 'BINBYTES8', { lengthBytes: 8 }],
  [0x96, 'BYTEARRAY8', { lengthBytes: 8 }],

  [0x29, 'EMPTY_TUPLE', 0],
  [0x85, 'TUPLE1', 0],
  [0x86, 'TUPLE2', 0],
  [0x87, 'TUPLE3', 0],
  [0x74, 'TUPLE', 0],
  [0x5d, 'EMPTY_LIST', 0],
  [0x6c, 'LIST', 0],
  [0x61, 'APPEND', 0],
  [0x65, 'APPENDS', 0],
  [0x7d, 'EMPTY_DICT', 0],
  [0x64, 'DICT', 0],
  [0x73, 'SETITEM', 0],
  [0x75, 'SETITEMS', 0],
  [0x8f, 'EMPTY_SET', 0],
  [0x90, 'ADDITEMS', 0],
  [0x91, 'FROZENSET', 0],

  [0x63, 'GLOBAL', { lines: 2 }],
  [0x93, 'STACK_GLOBAL', 0],
  [0x82, 'EXT1', 1],
  [0x83, 'EXT2', 2],
  [0x84, 'EXT4', 4],
  [0x52, 'REDUCE', 0],
  [0x81, 'NEWOBJ', 0],
  [0x92, 'NEWOBJ_EX', 0],
  [0x69, 'INST', { lines: 2 }],
  [0x6f, 'OBJ', 0],
  [0x62, 'BUILD', 0],
  [0x51, 'BINPERSID', 0],
] as const satisfies readonly (readonly [code: number, name: string, form: ArgumentForm])[];

export interface Instruction {
  readonly opcode: (typeof OPCODES)[number][1];
  /** Without its length, and without its last newline. */
  readonly argument: Buffer;
}

const BY_CODE = new Map(OPCODES.map(([code, opcode, form]) => [code as number, { opcode, form }]));
const NEWLINE = 0x0a;
const NO_BYTES = Buffer.alloc(0);
const FIRST_READ_BYTES = 64 * 1024;

/** Reads ahead in growing steps, because the legacy format does not say where its pickles end. */
export class InstructionReader {
  readonly source: Source;
  readonly #start: number;
  /** Undefined where the pickles run on into the rest of the file. */
  readonly #length: number | undefined;
  #bytes = NO_BYTES;
  #at = 0;

  constructor(source: Source, start: number, length?: number) {
    if (length !== undefined && length > MAX_HEADER_BYTES) throw pastLimit(source, MAX_HEADER_BYTES, 'bytes of pickle');
    this.source = source;
    this.#start = start;
    this.#length = length;
  }

  /** Where the next instruction is in the file. */
  get offset(): number {
    return this.#start + this.#at;
  }

  /** Gives undefined if `readMore` must come first. */
  next(): Instruction | undefined {
    const code = this.#bytes[this.#at];
    if (code === undefined) return undefined;
    const known = BY_CODE.get(code);
    if (!known) throw badPickle(this.source, `byte ${this.offset} is 0x${code.toString(16)}, which is no opcode here`);
    const place = this.#placeOfArgument(known.form, this.#at + 1);
    if (!place || place.next > this.#bytes.length) return undefined;
    this.#at = place.next;
    return {
      opcode: known.opcode,
      argument: known.form === 0 ? NO_BYTES : this.#bytes.subarray(place.start, place.end),
    };
  }

  async readMore(): Promise<void> {
    const { source } = this;
    const held = this.#bytes.length;
    if (held === this.#length) throw badPickle(source, 'it stops before its end');
    if (this.#start + held >= source.size) throw truncated(source, source.size + 1, 'its pickle');
    if (held >= MAX_HEADER_BYTES) throw pastLimit(source, MAX_HEADER_BYTES, 'bytes of pickle');
    const wanted = this.#length ?? Math.max(FIRST_READ_BYTES, 4 * held);
    const total = Math.min(wanted, MAX_HEADER_BYTES, source.size - this.#start);
    const bytes = Buffer.alloc(total);
    this.#bytes.copy(bytes);
    await source.read(this.#start + held, bytes.subarray(held));
    this.#bytes = bytes;
  }

  #placeOfArgument(form: ArgumentForm, from: number): { start: number; end: number; next: number } | undefined {
    const bytes = this.#bytes;
    if (typeof form === 'number') return { start: from, end: from + form, next: from + form };
    if ('lines' in form) {
      let next = from;
      for (let line = 0; line < form.lines; line++) {
        next = bytes.indexOf(NEWLINE, next) + 1;
        if (next === 0) return undefined;
      }
      return { start: from, end: next - 1, next };
    }
    const start = from + form.lengthBytes;
    if (start > bytes.length) return undefined;
    const length =
      form.lengthBytes === 8 ? Number(bytes.readBigUInt64LE(from)) : bytes.readUIntLE(from, form.lengthBytes);
    return { start, end: start + length, next: start + length };
  }
}
