import { arrayHead, type GgufValue, type PlainValue, plainValue } from './values.js';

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
