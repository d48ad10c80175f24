import { FLOAT_BYTES, VECTOR_BYTES, where } from './vectors';

function clampFinite(values: v128, limit: v128): v128 {
  const clamped = f32x4.pmax(f32x4.pmin(values, limit), f32x4.neg(limit));
  return where(f32x4.lt(f32x4.abs(values), f32x4.splat(Infinity)), clamped, values);
}

/** Limits `count` floats to ±limit in place. Infinities and NaN stay. */
export function clamp(values: usize, count: usize, limit: f32): void {
  const end = values + count * FLOAT_BYTES;
  const limits = f32x4.splat(limit);
  for (; end - values >= VECTOR_BYTES; values += VECTOR_BYTES) {
    v128.store(values, clampFinite(v128.load(values), limits));
  }
  for (; values < end; values += FLOAT_BYTES) {
    v128.store32_lane(values, clampFinite(v128.load32_zero(values), limits), 0);
  }
}
