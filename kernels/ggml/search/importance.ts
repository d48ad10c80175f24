// Fills WEIGHTS from an importance matrix, which has one float for each column:
//
//   weight = importance × √(variance + value²)
//
// The variance keeps small values from counting for nothing. It is a mean square, or twice that, of the block, the
// super-block or the whole row, depending on the type.
import { FLOAT_BYTES, VECTOR_BYTES } from '../../vectors';
import { gather, groupSpan, SUPER_BLOCK_SPAN, SUPER_BLOCK_VALUES, VALUES, WEIGHTS } from '../super-block';

/** One float a sub-block, in order. */
export const VARIANCES = memory.data(64, 64);

/** Of consecutive floats. Rounding depends on the order of the additions, so this one sum cannot use lanes. */
export function sumOfSquares(values: usize, count: usize): f32 {
  let sum: f32 = 0;
  for (let at = values, end = values + count * FLOAT_BYTES; at < end; at += FLOAT_BYTES) {
    sum += load<f32>(at) * load<f32>(at);
  }
  return sum;
}

/** Takes 256 consecutive importances, and each sub-block's own variance from VARIANCES. */
export function weighSubBlocks(importance: usize, length: usize): void {
  gather(WEIGHTS, importance, length);
  for (let group: usize = 0; group < SUPER_BLOCK_SPAN; group += groupSpan(length)) {
    const variance = v128.load(group / length, VARIANCES);
    for (let at = group; at < group + groupSpan(length); at += VECTOR_BYTES) {
      const value = v128.load(at, VALUES);
      const size = f32x4.sqrt(f32x4.add(variance, f32x4.mul(value, value)));
      v128.store(at, f32x4.mul(v128.load(at, WEIGHTS), size), WEIGHTS);
    }
  }
}

/** Gives all sub-blocks one variance. */
export function weighWithVariance(importance: usize, length: usize, variance: f32): void {
  for (let at: usize = 0; at < SUPER_BLOCK_SPAN / length; at += VECTOR_BYTES) {
    v128.store(at, f32x4.splat(variance), VARIANCES);
  }
  weighSubBlocks(importance, length);
}

/** The variance is the mean square of the 256 floats at `values`, times `boost`. */
export function weighSuperBlock(values: usize, importance: usize, length: usize, boost: f32): void {
  weighWithVariance(importance, length, (boost * sumOfSquares(values, SUPER_BLOCK_VALUES)) / f32(SUPER_BLOCK_VALUES));
}
