// llama.cpp rounds by adding 1.5 × 2^23 and reading the mantissa. Below 2^22 that is rounding to nearest even.
// Beyond it the result wraps, infinity gives −2^22 and NaN gives 0. Extreme blocks get there, so it is kept exactly.
import { zeros } from '../vectors';

const ROUNDING_ANCHOR: f32 = 12582912;
const MANTISSA_BITS = 0x7fffff;
const ANCHOR_MANTISSA = 0x400000;

/** Up to this magnitude, the plain `f32x4.nearest` gives the same. */
export const WRAP_LIMIT: f32 = 4194303;

/** Rounds, and leaves the integer in the low bits of each lane. The low byte of infinity or NaN is 0. */
export function roundIntoLowBits(values: v128): v128 {
  return f32x4.add(values, f32x4.splat(ROUNDING_ANCHOR));
}

export function wrappedInteger(values: v128): v128 {
  return i32x4.sub(v128.and(roundIntoLowBits(values), i32x4.splat(MANTISSA_BITS)), i32x4.splat(ANCHOR_MANTISSA));
}

/** Rounds any values as llama.cpp does, to whole numbers held as floats. */
export function wrappedNearest(values: v128): v128 {
  return f32x4.convert_i32x4_s(wrappedInteger(values));
}

// Floats of one sign sort as their bits do, and integer comparisons leave the multipliers' ports free.

/** Clamps floats to a range from 0 up. */
export function clampUnsigned(levels: v128, highest: v128): v128 {
  return i32x4.min_s(i32x4.max_s(levels, zeros()), highest);
}

/** Clamps floats to a range with a negative and a positive end. */
export function clampSigned(levels: v128, lowest: v128, highest: v128): v128 {
  return i32x4.min_s(i32x4.min_u(levels, lowest), highest);
}
