// The ways to fill WEIGHTS from VALUES alone. All favour large values. See importance.ts for the others.
import { VECTOR_BYTES, zeros } from '../../vectors';
import { groupSpan, SUPER_BLOCK_SPAN, VALUES, WEIGHTS } from '../super-block';

export function weighByMagnitude(): void {
  for (let at: usize = 0; at < SUPER_BLOCK_SPAN; at += VECTOR_BYTES) {
    v128.store(at, f32x4.abs(v128.load(at, VALUES)), WEIGHTS);
  }
}

export function weighBySquare(): void {
  for (let at: usize = 0; at < SUPER_BLOCK_SPAN; at += VECTOR_BYTES) {
    const value = v128.load(at, VALUES);
    v128.store(at, f32x4.mul(value, value), WEIGHTS);
  }
}

export function weighBySquareAbove(floor: f32): void {
  weighBySquare();
  for (let at: usize = 0; at < SUPER_BLOCK_SPAN; at += VECTOR_BYTES) {
    v128.store(at, f32x4.add(f32x4.splat(floor), v128.load(at, WEIGHTS)), WEIGHTS);
  }
}

/** Of the VALUES in each lane. */
export function sumsOfSquares(start: usize, end: usize): v128 {
  let sums = zeros();
  for (let at = start; at < end; at += VECTOR_BYTES) {
    const value = v128.load(at, VALUES);
    sums = f32x4.add(sums, f32x4.mul(value, value));
  }
  return sums;
}

/** A value's magnitude plus the root mean square of its sub-block. */
export function weighByMagnitudeAndSpread(length: usize): void {
  for (let group: usize = 0; group < SUPER_BLOCK_SPAN; group += groupSpan(length)) {
    const end = group + groupSpan(length);
    const spread = f32x4.sqrt(f32x4.div(sumsOfSquares(group, end), f32x4.splat(f32(length))));
    for (let at = group; at < end; at += VECTOR_BYTES) {
      v128.store(at, f32x4.add(spread, f32x4.abs(v128.load(at, VALUES))), WEIGHTS);
    }
  }
}
