// The levels that codes stand for. Here each code has a byte to itself.
//
//   INT4, INT8   whole numbers, with 8 or 128 added
//   E2M1         s ee m       ±0, ½, 1, 1½, 2, 3, 4, 6
//   E4M3         s eeee mmm   up to ±448, as ../floats/f8-e4m3.ts draws it
import { decode_f8_e4m3 } from '../floats/f8-e4m3';
import { CODES_PER_VECTOR, lowBytes, storeScaled } from '../ggml/codes';
import { GRID } from '../ggml/mxfp4';
import { FLOAT_BYTES, VECTOR_BYTES, zeros } from '../vectors';

/** In the order of LEVELS in src/quant/shared/scaled-blocks.ts. */
export enum Levels {
  INT4,
  INT8,
  E2M1,
  E4M3,
}

export const LARGEST_E2M1: f32 = 6;
export const LARGEST_E4M3: f32 = 448;
export const EXPONENT_BITS = 0xff << 23;
const F32_MANTISSA_BITS = 23;

export function bitsOf(levels: Levels): i32 {
  return levels === Levels.INT4 || levels === Levels.E2M1 ? 4 : 8;
}

/** The level at which a group's largest magnitude is put. That of integers lies halfway between their two ends. */
export function reachOf(levels: Levels): f32 {
  if (levels === Levels.E2M1) return LARGEST_E2M1;
  if (levels === Levels.E4M3) return LARGEST_E4M3;
  return levels === Levels.INT4 ? 7.5 : 127.5;
}

/** The power of two at or below each magnitude, but no less than a small float's lowest normal one. */
function binadeOf(magnitudes: v128, lowestNormal: f32): v128 {
  return i32x4.max_s(v128.and(magnitudes, i32x4.splat(EXPONENT_BITS)), f32x4.splat(lowestNormal));
}

/** Beside this larger number a magnitude keeps just `mantissaBits`, so an addition rounds it, with ties to even. */
function anchorOf(binade: v128, mantissaBits: i32): v128 {
  return i32x4.add(binade, i32x4.splat((F32_MANTISSA_BITS - mantissaBits) << F32_MANTISSA_BITS));
}

function magnitudeCodes(magnitudes: v128, mantissaBits: i32, lowestNormal: f32): v128 {
  const binade = binadeOf(magnitudes, lowestNormal);
  const anchor = anchorOf(binade, mantissaBits);
  const significand = i32x4.sub(f32x4.add(magnitudes, anchor), anchor);
  // The significand's leading 1 carries into the exponent, which therefore starts one too low.
  const exponent = i32x4.shr_u(i32x4.sub(binade, f32x4.splat(lowestNormal)), F32_MANTISSA_BITS - mantissaBits);
  return i32x4.add(exponent, significand);
}

function limited(values: v128, largest: f32): v128 {
  return f32x4.pmin(f32x4.splat(largest), f32x4.abs(values));
}

export function e4m3Codes(values: v128): v128 {
  const signs = i32x4.shl(i32x4.shr_u(values, 31), 7);
  return v128.or(magnitudeCodes(limited(values, LARGEST_E4M3), 3, 1.0 / 64), signs);
}

/** A small negative value keeps its sign, but −0 does not. */
function e2m1Codes(values: v128): v128 {
  const signs = v128.and(f32x4.lt(values, zeros()), i32x4.splat(0b1000));
  return v128.or(magnitudeCodes(limited(values, LARGEST_E2M1), 1, 1), signs);
}

function integerCodes(values: v128, middle: f32): v128 {
  const levels = f32x4.pmin(f32x4.pmax(f32x4.nearest(values), f32x4.splat(-middle)), f32x4.splat(middle - 1));
  // Beside 2^23 a float's lowest bits are its whole number.
  return v128.and(f32x4.add(levels, f32x4.splat(8388608 + middle)), i32x4.splat(0xff));
}

function nearestMagnitudes(values: v128, largest: f32, mantissaBits: i32, lowestNormal: f32): v128 {
  const magnitudes = limited(values, largest);
  const anchor = anchorOf(binadeOf(magnitudes, lowestNormal), mantissaBits);
  return f32x4.sub(f32x4.add(magnitudes, anchor), anchor);
}

export function nearestE4m3Magnitudes(values: v128): v128 {
  return nearestMagnitudes(values, LARGEST_E4M3, 3, 1.0 / 64);
}

export function nearestE2m1Magnitudes(values: v128): v128 {
  return nearestMagnitudes(values, LARGEST_E2M1, 1, 1);
}

function fourCodes(levels: Levels, values: v128): v128 {
  if (levels === Levels.E4M3) return e4m3Codes(values);
  if (levels === Levels.E2M1) return e2m1Codes(values);
  return integerCodes(values, levels === Levels.INT4 ? 8 : 128);
}

/** Gives each value the code of its nearest level. It goes on to a multiple of 16. */
export function chooseCodes(levels: Levels, values: usize, codes: usize, count: usize): void {
  for (const end = codes + count; codes < end; codes += CODES_PER_VECTOR, values += 4 * VECTOR_BYTES) {
    const first = fourCodes(levels, v128.load(values, 0));
    const second = fourCodes(levels, v128.load(values, 16));
    const third = fourCodes(levels, v128.load(values, 32));
    const fourth = fourCodes(levels, v128.load(values, 48));
    v128.store(codes, lowBytes(first, second, third, fourth));
  }
}

/** Writes the level of each code. `count` is a multiple of 16. */
export function levelsOfCodes(levels: Levels, codes: usize, values: usize, count: usize): void {
  if (levels === Levels.E4M3) {
    decode_f8_e4m3(codes, values, count);
    return;
  }
  const middle = i8x16.splat(levels === Levels.INT4 ? 8 : -128);
  for (let done: usize = 0; done < count; done += CODES_PER_VECTOR) {
    const own = v128.load(codes + done);
    const target = values + done * FLOAT_BYTES;
    if (levels === Levels.E2M1) storeScaled(target, i8x16.swizzle(v128.load(GRID), own), f32x4.splat(0.5));
    else storeScaled(target, i8x16.sub(own, middle), f32x4.splat(1));
  }
}
