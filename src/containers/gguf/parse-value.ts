import { WeightsmithError } from '../../errors.js';
import { arrayValue, FIXED_WIDTH, type GgufValue, type Scalar, type ScalarType, scalarValue } from './values.js';

/** A scalar type, or an array of one. */
export type WritableType = ScalarType | `${ScalarType}[]`;

export const SCALAR_TYPES: readonly string[] = ['string', ...Object.keys(FIXED_WIDTH)];

function parseInteger(type: Exclude<ScalarType, 'string'>, text: string): bigint | string {
  const bits = BigInt(8 * FIXED_WIDTH[type].width);
  const lowest = type.startsWith('u') ? 0n : -(2n ** (bits - 1n));
  const highest = lowest + 2n ** bits - 1n;
  const value = /^[+-]?\d{1,20}$/.test(text) ? BigInt(text) : undefined;
  return value !== undefined && value >= lowest && value <= highest
    ? value
    : `a whole number from ${lowest} to ${highest}`;
}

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
  const integer = parseInteger(type, text);
  if (typeof integer === 'string') throw refuse(integer);
  return integer;
}

function parseList(text: string, subject: string): string[] {
  try {
    const list: unknown = JSON.parse(text);
    if (Array.isArray(list) && list.every((item) => typeof item !== 'object')) return list.map(String);
  } catch {
    // Reported below, with any other text that is no list.
  }
  throw new WeightsmithError(
    'usage',
    `${subject} is an array and takes a flat JSON list, such as [1, 2] or ["a", "b"].`,
  );
}

/** Reads a user's text as a value of this type, refusing what it cannot hold. `subject` names the key. */
export function parseValue(type: WritableType, text: string, subject: string): GgufValue {
  const scalarType = type.replace('[]', '') as ScalarType;
  if (scalarType === type) return scalarValue(type, parseScalar(type, text, subject));
  return arrayValue(
    scalarType,
    parseList(text, subject).map((item) => parseScalar(scalarType, item, `Each item of ${subject}`)),
  );
}
