// The scale that each library gives a group, from its largest magnitude. T is the model's float type.
//
//            stored as      compressed-tensors                            MLX
//   FLOAT    T              T(largest / reach), or T's epsilon for 0
//   E4M3     one byte       of T(largest / 6) × global, or ⅛ for 0        of T(largest / 6)
//   POWER    its exponent   a quarter of the largest, rounded up from ¾   T(largest / reach), rounded up
import { bytesOfFloat, FloatType, narrowFloats, roundLanes, widenFloats } from '../affine/float-types';
import { decode_f8_e4m3 } from '../floats/f8-e4m3';
import { FLOAT_BYTES, where, zeros } from '../vectors';
import { chooseCodes, EXPONENT_BITS, Levels, nearestE4m3Magnitudes, reachOf } from './levels';

/** In the order of SCALES in src/quant/shared/scaled-blocks.ts. */
export enum Scales {
  FLOAT,
  E4M3,
  POWER,
}

/** One encoding: value = level × scale ÷ global. */
@unmanaged
export class Scheme {
  levels: Levels;
  scales: Scales;
  floatType: FloatType;
  isMlx: bool;
  /** How many values share a scale. */
  group: usize;
  global: f32;
}

/** 2^−127, which is subnormal. Its exponent's byte is 0. */
const LOWEST_POWER = 1 << 22;
const LOWEST_NORMAL_F16: f32 = 1.0 / 16384;
const MANTISSA_BITS = (1 << 23) - 1;
const QUARTER_OF_MANTISSA = 1 << 21;

function epsilonOf(type: FloatType): f32 {
  if (type === FloatType.F32) return F32.EPSILON;
  return type === FloatType.F16 ? 1.0 / 1024 : 1.0 / 128;
}

function unlessZero(scales: v128, replacement: f32): v128 {
  return where(f32x4.eq(scales, zeros()), f32x4.splat(replacement), scales);
}

/** `carry` is added to the mantissa first, and says from where on it rounds up. */
function powersOfTwo(values: v128, carry: i32): v128 {
  return v128.and(i32x4.add(values, i32x4.splat(carry)), i32x4.splat(EXPONENT_BITS));
}

export function atLeastLowestPower(powers: v128): v128 {
  return f32x4.pmax(powers, i32x4.splat(LOWEST_POWER));
}

/** compressed-tensors rounds the bits of T, so that a subnormal f16 becomes the lowest normal one, or else 0 and then 1. */
function compressedPowers(type: FloatType, largest: v128): v128 {
  const isF16 = type === FloatType.F16;
  const normal = isF16 ? f32x4.pmax(largest, f32x4.splat(LOWEST_NORMAL_F16)) : largest;
  const powers = atLeastLowestPower(f32x4.mul(powersOfTwo(normal, QUARTER_OF_MANTISSA), f32x4.splat(0.25)));
  return isF16 ? where(f32x4.lt(largest, f32x4.splat(0.75 * LOWEST_NORMAL_F16)), f32x4.splat(1), powers) : powers;
}

export function plainScales(scheme: Scheme, largest: v128): v128 {
  if (scheme.scales === Scales.POWER && !scheme.isMlx) return compressedPowers(scheme.floatType, largest);
  const exact = roundLanes(scheme.floatType, f32x4.div(largest, f32x4.splat(reachOf(scheme.levels))));
  if (scheme.scales === Scales.FLOAT) return unlessZero(exact, epsilonOf(scheme.floatType));
  // For a subnormal, MLX's own exponent wraps around to a huge scale. That alone is not followed.
  if (scheme.scales === Scales.POWER) return powersOfTwo(exact, MANTISSA_BITS);
  const rounded = nearestE4m3Magnitudes(f32x4.mul(exact, f32x4.splat(scheme.global)));
  return scheme.isMlx ? rounded : unlessZero(rounded, 0.125);
}

export function bytesOfScale(scheme: Scheme): usize {
  return scheme.scales === Scales.FLOAT ? bytesOfFloat(scheme.floatType) : 1;
}

/** From f32 to the stored form. It may go on to a multiple of 16. */
export function narrowScales(scheme: Scheme, scales: usize, stored: usize, count: usize): void {
  if (scheme.scales === Scales.FLOAT) narrowFloats(scheme.floatType, scales, stored, count);
  else if (scheme.scales === Scales.E4M3) chooseCodes(Levels.E4M3, scales, stored, count);
  else {
    for (let index: usize = 0; index < count; index++) {
      store<u8>(stored + index, load<u32>(scales + index * FLOAT_BYTES) >> 23);
    }
  }
}

export function widenScales(scheme: Scheme, stored: usize, scales: usize, count: usize): void {
  if (scheme.scales === Scales.FLOAT) widenFloats(scheme.floatType, stored, scales, count);
  else if (scheme.scales === Scales.E4M3) decode_f8_e4m3(stored, scales, count);
  else {
    for (let index: usize = 0; index < count; index++) {
      store<u32>(scales + index * FLOAT_BYTES, max<u32>(u32(load<u8>(stored + index)) << 23, LOWEST_POWER));
    }
  }
}
