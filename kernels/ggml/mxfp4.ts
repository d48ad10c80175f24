// MXFP4: 32 values in 17 bytes, as 4-bit floats (E2M1) under one power of two.
//
//   | exponent: u8 | nibbles: 16 |        nibbles, byte i:   | code i + 16 | code i |
//
//   code:   | sign: 1 bit | magnitude: 3 bits, for 0 1 2 3 4 6 8 12 |        These are twice E2M1's, to be whole.
//   value = 2^(exponent − 128) × ±magnitude
import { largest_magnitude } from '../statistics';
import { FLOAT_BYTES, VECTOR_BYTES, zeros } from '../vectors';
import { BLOCK_SPAN, BLOCK_VALUES } from './block-scales';
import { joinNibbles, lowBytes, storeLookedUp, storeScaled } from './codes';

const BLOCK_BYTES: usize = 17;
const NIBBLES_AT: usize = 1;
const MAGNITUDES: usize = 8;
const SIGN_BIT = 8;
/** Puts a block's largest magnitude from 8 to 16 times its scale. */
const EXPONENT_BIAS = 125;

export const GRID = memory.data<i8>([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], 16);
/** The grid times the scale of the block in hand, and the midpoints between its magnitudes. */
const SCALED_GRID = memory.data(i32(MAGNITUDES * FLOAT_BYTES) * 2, 16);
const MIDPOINTS = memory.data(i32(MAGNITUDES * FLOAT_BYTES), 16);

/**
 * llama.cpp floors an f32 logarithm, and that rounds up to a whole number for as many as 44 floats below a power of two.
 * Rounding an f64 logarithm does the same on every platform. Below 2^−125 the byte wraps around, as it does on x86.
 */
function exponentFor(largest: f32): u8 {
  if (largest === 0 || !F32.isFinite(largest)) return 0;
  return u8(i32(floor(f32(NativeMath.log2(largest)))) + EXPONENT_BIAS);
}

function scaleOf(exponent: u32): v128 {
  // The two lowest scales are subnormal.
  return i32x4.splat(exponent < 2 ? 1 << (21 + exponent) : (exponent - 1) << 23);
}

/** A magnitude that overflows gets a midpoint that no value exceeds, so it is never chosen. */
function findMidpoints(scale: v128): void {
  storeScaled(SCALED_GRID, v128.load(GRID), scale);
  for (let at: usize = 0; at < MAGNITUDES * FLOAT_BYTES; at += VECTOR_BYTES) {
    const lower = v128.load(at, SCALED_GRID);
    const gap = f32x4.sub(v128.load(at + FLOAT_BYTES, SCALED_GRID), lower);
    v128.store(at, f32x4.add(lower, f32x4.mul(gap, f32x4.splat(0.5))), MIDPOINTS);
  }
}

/** Ties go toward zero, and zero has no sign. */
function fourCodes(values: usize): v128 {
  const value = v128.load(values);
  const magnitude = f32x4.abs(value);
  let passed = zeros();
  for (let at: usize = 0; at < (MAGNITUDES - 1) * FLOAT_BYTES; at += FLOAT_BYTES) {
    passed = i32x4.sub(passed, f32x4.gt(magnitude, v128.load32_splat(at, MIDPOINTS)));
  }
  const isNegative = v128.and(f32x4.lt(value, zeros()), i32x4.gt_s(passed, zeros()));
  return v128.or(passed, v128.and(isNegative, i32x4.splat(SIGN_BIT)));
}

function sixteenCodes(values: usize): v128 {
  return lowBytes(fourCodes(values), fourCodes(values + 16), fourCodes(values + 32), fourCodes(values + 48));
}

export function encode_mxfp4(source: usize, destination: usize, rows: usize, columns: usize): void {
  for (let left = (rows * columns) / BLOCK_VALUES; left > 0; left--, source += BLOCK_SPAN, destination += BLOCK_BYTES) {
    const exponent = exponentFor(largest_magnitude(source, BLOCK_VALUES));
    findMidpoints(scaleOf(exponent));
    store<u8>(destination, exponent);
    v128.store(destination + NIBBLES_AT, joinNibbles(sixteenCodes(source), sixteenCodes(source + BLOCK_SPAN / 2)));
  }
}

export function decode_mxfp4(source: usize, destination: usize, count: usize): void {
  for (let left = count / BLOCK_VALUES; left > 0; left--, source += BLOCK_BYTES, destination += BLOCK_SPAN) {
    storeLookedUp(destination, v128.load(source + NIBBLES_AT), v128.load(GRID), scaleOf(load<u8>(source)));
  }
}
