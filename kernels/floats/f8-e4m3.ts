// E4M3:   s eeee mmm   = ±2^(e − 7) × 1.m, or ±2^−6 × 0.m where e is 0; with all seven bits set it is NaN
import { FLOAT_BYTES, VECTOR_BYTES, where } from '../vectors';
import { BATCH, convertWithTail } from './tails';

const MAGNITUDE_BITS = 0x7f;
/** f32 has this many more mantissa bits, and its exponent this much more bias. */
const EXTRA_BITS = 20;
const EXTRA_BIAS = 127 - 7;
const SMALLEST_NORMAL = 0b1000;
const SUBNORMAL_STEP: f32 = 0.001953125;

/** The f32 values of the byte in each lane. */
function widen(bytes: v128): v128 {
  const magnitude = v128.and(bytes, i32x4.splat(MAGNITUDE_BITS));
  const sign = i32x4.shl(v128.xor(bytes, magnitude), 24);
  const asNormal = i32x4.add(i32x4.shl(magnitude, EXTRA_BITS), i32x4.splat(EXTRA_BIAS << 23));
  const asSubnormal = f32x4.mul(f32x4.convert_i32x4_s(magnitude), f32x4.splat(SUBNORMAL_STEP));
  const finite = where(i32x4.lt_s(magnitude, i32x4.splat(SMALLEST_NORMAL)), asSubnormal, asNormal);
  return where(i32x4.eq(magnitude, i32x4.splat(MAGNITUDE_BITS)), f32x4.splat(NaN), v128.or(sign, finite));
}

function decodeBatches(source: usize, destination: usize, count: usize): void {
  for (const end = source + count; source < end; source += BATCH, destination += BATCH * FLOAT_BYTES) {
    const halfWords = v128.load8x8_u(source);
    v128.store(destination, widen(i32x4.extend_low_i16x8_u(halfWords)));
    v128.store(destination, widen(i32x4.extend_high_i16x8_u(halfWords)), VECTOR_BYTES);
  }
}

export function decode_f8_e4m3(source: usize, destination: usize, count: usize): void {
  convertWithTail<u8, f32>(source, destination, count, decodeBatches);
}
