// GGUF's constants and its metadata values: encoding and decoding those, showing them as JSON, and parsing them from a
// user's text.
import { WeightsmithError } from '../../errors.js';
import { unlessItFails } from '../../unless-it-fails.js';

export const MAGIC = 'GGUF';
export const DEFAULT_ALIGNMENT = 32;
export const ALIGNMENT_KEY = 'general.alignment';
export const MAX_DIMENSIONS = 4;
/** ggml keeps a name in 64 bytes, the closing zero among them. */
export const MAX_NAME_BYTES = 63;

/** GGUF's value types. A type's number in the file is its place in this list. */
export const VALUE_TYPES = [
  'uint8',
  'int8',
  'uint16',
  'int16',
  'uint32',
  'int32',
  'float32',
  'bool',
  'string',
  'array',
  'uint64',
  'int64',
  'float64',
] as const;

export type ValueType = (typeof VALUE_TYPES)[number];
export type ScalarType = Exclude<ValueType, 'array'>;
type Scalar = number | bigint | boolean | string;
export type PlainValue = Scalar | PlainValue[];

/** A scalar type, or an array of one. */
export type WritableType = ScalarType | `${ScalarType}[]`;

/**
 * A metadata value, kept as the bytes that follow its type number in the file.
 * So a copy is exact even for text that is not UTF-8, and a vocabulary costs no more memory than its bytes.
 */
export interface GgufValue {
  readonly type: ValueType;
  readonly bytes: Uint8Array;
}

export type GgufMetadata = Map<string, GgufValue>;

interface FixedWidth {
  readonly width: number;
  get(from: Buffer, at: number): Scalar;
  set(to: Buffer, at: number, value: Scalar): void;
}

type NumberKind = `${'UInt' | 'Int'}${'8' | '16LE' | '32LE'}` | 'FloatLE' | 'DoubleLE';

/** `kind` names a pair of Buffer's methods. */
function numberCodec(width: number, kind: NumberKind): FixedWidth {
  const [read, write] = [`read${kind}`, `write${kind}`] as const;
  return { width, get: (from, at) => from[read](at), set: (to, at, value) => to[write](Number(value), at) };
}

function bigIntCodec(kind: 'BigUInt64LE' | 'BigInt64LE'): FixedWidth {
  const [read, write] = [`read${kind}`, `write${kind}`] as const;
  return { width: 8, get: (from, at) => from[read](at), set: (to, at, value) => to[write](BigInt(value), at) };
}

export const FIXED_WIDTH: Readonly<Record<Exclude<ScalarType, 'string'>, FixedWidth>> = {
  uint8: numberCodec(1, 'UInt8'),
  int8: numberCodec(1, 'Int8'),
  uint16: numberCodec(2, 'UInt16LE'),
  int16: numberCodec(2, 'Int16LE'),
  uint32: numberCodec(4, 'UInt32LE'),
  int32: numberCodec(4, 'Int32LE'),
  float32: numberCodec(4, 'FloatLE'),
  bool: { ...numberCodec(1, 'UInt8'), get: (from, at) => from.readUInt8(at) !== 0 },
  uint64: bigIntCodec('BigUInt64LE'),
  int64: bigIntCodec('BigInt64LE'),
  float64: numberCodec(8, 'DoubleLE'),
};

const STRING_LENGTH_BYTES = 8;
/** An array starts with its element type (32 bits) and its length (64 bits). */
const ARRAY_HEAD_BYTES = 12;

function encodeScalars(type: ScalarType, values: readonly Scalar[], headBytes: number): Buffer {
  let size = headBytes;
  for (const value of values) {
    size += type === 'string' ? STRING_LENGTH_BYTES + Buffer.byteLength(String(value)) : FIXED_WIDTH[type].width;
  }
  const bytes = Buffer.alloc(size);
  let at = headBytes;
  for (const value of values) {
    if (type === 'string') {
      const length = bytes.write(String(value), at + STRING_LENGTH_BYTES);
      bytes.writeUInt32LE(length, at);
      at += STRING_LENGTH_BYTES + length;
    } else {
      FIXED_WIDTH[type].set(bytes, at, value);
      at += FIXED_WIDTH[type].width;
    }
  }
  return bytes;
}

export function scalarValue(type: ScalarType, value: Scalar): GgufValue {
  return { type, bytes: encodeScalars(type, [value], 0) };
}

export function arrayValue(elementType: ScalarType, values: readonly Scalar[]): GgufValue {
  const bytes = encodeScalars(elementType, values, ARRAY_HEAD_BYTES);
  bytes.writeUInt32LE(VALUE_TYPES.indexOf(elementType), 0);
  bytes.writeUInt32LE(values.length, 4);
  return { type: 'array', bytes };
}

function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}

/** What an array holds, without decoding it. */
export function arrayHead(bytes: Uint8Array): { readonly elementType: ValueType; readonly length: number } {
  const head = asBuffer(bytes);
  return { elementType: VALUE_TYPES[head.readUInt32LE(0)] as ValueType, length: head.readUInt32LE(4) };
}

/** Decodes a value that the header reader has checked, or that was built here. */
export function plainValue(value: GgufValue): PlainValue {
  const bytes = asBuffer(value.bytes);
  let at = 0;
  function next(type: ValueType): PlainValue {
    const start = at;
    if (type === 'array') {
      const { elementType, length } = arrayHead(bytes.subarray(start));
      at += ARRAY_HEAD_BYTES;
      return Array.from({ length }, () => next(elementType));
    }
    if (type === 'string') {
      at += STRING_LENGTH_BYTES + bytes.readUInt32LE(start);
      return bytes.toString('utf8', start + STRING_LENGTH_BYTES, at);
    }
    at += FIXED_WIDTH[type].width;
    return FIXED_WIDTH[type].get(bytes, start);
  }
  return next(value.type);
}

export function metadataString(metadata: GgufMetadata, key: string): string | undefined {
  const value = metadata.get(key);
  return value?.type === 'string' ? String(plainValue(value)) : undefined;
}

/** A number, or the first of an array of them: llama.cpp lets some sizes vary by layer. */
export function metadataNumber(metadata: GgufMetadata, key: string): number | undefined {
  const value = metadata.get(key);
  const plain = value && plainValue(value);
  const first = Array.isArray(plain) ? plain[0] : plain;
  return typeof first === 'number' || typeof first === 'bigint' ? Number(first) : undefined;
}

/** "uint32", or for an array "string[]". */
export function typeName({ type, bytes }: GgufValue): string {
  return type === 'array' ? `${arrayHead(bytes).elementType}[]` : type;
}

/** JSON has no 64-bit integers, so one that a double cannot hold becomes text. */
function withoutBigInts(value: PlainValue): unknown {
  if (Array.isArray(value)) return value.map(withoutBigInts);
  if (typeof value !== 'bigint') return value;
  return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
}

export function jsonValue(value: GgufValue): unknown {
  return withoutBigInts(plainValue(value));
}

const LONGEST_ARRAY_SHOWN = 128;

/** As `jsonValue`, but a long array is only `{ elementType, length }`. */
export function briefValue(value: GgufValue): unknown {
  const head = value.type === 'array' ? arrayHead(value.bytes) : undefined;
  return head && head.length > LONGEST_ARRAY_SHOWN ? head : jsonValue(value);
}

export const SCALAR_TYPES: readonly string[] = ['string', ...Object.keys(FIXED_WIDTH)];

function parseScalar(type: ScalarType, written: string, subject: string): Scalar {
  if (type === 'string') return written;
  const text = written.trim().toLowerCase();
  const refuse = (expected: string): WeightsmithError =>
    new WeightsmithError('usage', `${subject} is ${type} and takes ${expected}, not "${written}".`);
  if (type === 'bool') {
    if (text !== 'true' && text !== 'false') throw refuse('true or false');
    return text === 'true';
  }
  if (type === 'float32' || type === 'float64') {
    const value = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/.test(text) ? Number(text) : NaN;
    if (!Number.isFinite(type === 'float32' ? Math.fround(value) : value))
      throw refuse('a number within its range, such as 1.5 or 1e-6');
    return value;
  }
  const bits = BigInt(8 * FIXED_WIDTH[type].width);
  const lowest = type.startsWith('u') ? 0n : -(2n ** (bits - 1n));
  const highest = lowest + 2n ** bits - 1n;
  const integer = /^[+-]?\d{1,20}$/.test(text) ? BigInt(text) : undefined;
  if (integer !== undefined && integer >= lowest && integer <= highest) return integer;
  throw refuse(`a whole number from ${lowest} to ${highest}`);
}

function parseList(text: string, subject: string): string[] {
  const list: unknown = unlessItFails(() => JSON.parse(text));
  if (Array.isArray(list) && list.every((item) => typeof item !== 'object')) return list.map(String);
  const message = `${subject} is an array and takes a flat JSON list, such as [1, 2] or ["a", "b"].`;
  throw new WeightsmithError('usage', message);
}

/** Reads a user's text as a value of this type, refusing what it cannot hold. `subject` names the key. */
export function parseValue(type: WritableType, text: string, subject: string): GgufValue {
  const scalarType = type.replace('[]', '') as ScalarType;
  if (scalarType === type) return scalarValue(type, parseScalar(type, text, subject));
  const items = parseList(text, subject).map((item) => parseScalar(scalarType, item, `Each item of ${subject}`));
  return arrayValue(scalarType, items);
}
