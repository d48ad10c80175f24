// Searches for value ≈ scale × level + offset, with levels from 0 to `highest` and an offset of at most 0.
//
// Each trial spreads the range from the best offset so far to the maximum over a slightly different number of levels,
// rounds the values, and fits a weighted least-squares line through (level, value). The lowest error wins.
// It reads VALUES and WEIGHTS, and writes SCALES, DEPTHS and LEVELS. The order of every product is llama.cpp's.
import { VECTOR_BYTES, where, zeros } from '../../vectors';
import { nearestLevel, WRAP_LIMIT, wrappedLevel } from '../rounding';
import { DEPTHS, groupSpan, LEVELS, SCALES, SUPER_BLOCK_SPAN, VALUES, WEIGHTS } from '../super-block';

export enum ErrorMeasure {
  Absolute,
  Squared,
}

/** Fills LEVELS with (value − origin) × factor, rounded. */
function roundValues(start: usize, end: usize, origin: v128, factor: v128, highest: v128): void {
  for (let at = start; at < end; at += VECTOR_BYTES) {
    const exact = f32x4.mul(factor, f32x4.sub(v128.load(at, VALUES), origin));
    v128.store(at, wrappedLevel(exact, zeros(), highest), LEVELS);
  }
}

function residual(at: usize, scale: v128, offset: v128): v128 {
  return f32x4.sub(f32x4.add(f32x4.mul(scale, v128.load(at, LEVELS)), offset), v128.load(at, VALUES));
}

function weightedError(start: usize, end: usize, scale: v128, offset: v128, measure: ErrorMeasure): v128 {
  let error = zeros();
  if (measure === ErrorMeasure.Absolute) {
    for (let at = start; at < end; at += VECTOR_BYTES) {
      error = f32x4.add(error, f32x4.mul(v128.load(at, WEIGHTS), f32x4.abs(residual(at, scale, offset))));
    }
  } else {
    for (let at = start; at < end; at += VECTOR_BYTES) {
      const miss = residual(at, scale, offset);
      error = f32x4.add(error, f32x4.mul(v128.load(at, WEIGHTS), f32x4.mul(miss, miss)));
    }
  }
  return error;
}

function crossDifference(a: v128, b: v128, c: v128, d: v128): v128 {
  return f32x4.sub(f32x4.mul(a, b), f32x4.mul(c, d));
}

/** Trial t spreads the range over highest + firstStretch + t × stretchStep levels. */
export function searchAffine(
  length: usize,
  highestLevel: f32,
  firstStretch: f32,
  stretchStep: f32,
  trials: i32,
  measure: ErrorMeasure,
): void {
  const highest = f32x4.splat(highestLevel);
  for (let start: usize = 0; start < SUPER_BLOCK_SPAN; start += groupSpan(length)) {
    const end = start + groupSpan(length);
    let minimum = zeros();
    let maximum = v128.load(start, VALUES);
    let sumOfWeights = zeros();
    let sumOfValues = zeros();
    for (let at = start; at < end; at += VECTOR_BYTES) {
      const value = v128.load(at, VALUES);
      minimum = f32x4.pmin(minimum, value);
      maximum = f32x4.pmax(maximum, value);
      sumOfWeights = f32x4.add(sumOfWeights, v128.load(at, WEIGHTS));
      sumOfValues = f32x4.add(sumOfValues, f32x4.mul(v128.load(at, WEIGHTS), value));
    }

    // An empty range needs no case of its own: its factor is infinite, its scale and levels are 0, and no trial fits.
    let bestOrigin = minimum;
    let bestFactor = f32x4.div(highest, f32x4.sub(maximum, minimum));
    let bestScale = f32x4.div(f32x4.splat(1), bestFactor);
    let bestOffset = minimum;
    roundValues(start, end, bestOrigin, bestFactor, highest);
    let bestError = weightedError(start, end, bestScale, bestOffset, measure);

    for (let trial = 0; trial < trials; trial++) {
      const origin = bestOffset;
      const levels = firstStretch + stretchStep * f32(trial) + highestLevel;
      const factor = f32x4.div(f32x4.splat(levels), f32x4.sub(maximum, origin));
      const farthest = f32x4.abs(f32x4.mul(factor, f32x4.sub(minimum, origin)));
      const cannotWrap = i32x4.all_true(f32x4.le(farthest, f32x4.splat(WRAP_LIMIT)));
      let sumOfLevels = zeros();
      let sumOfSquares = zeros();
      let sumOfProducts = zeros();
      for (let at = start; at < end; at += VECTOR_BYTES) {
        const value = v128.load(at, VALUES);
        const exact = f32x4.mul(factor, f32x4.sub(value, origin));
        let level: v128;
        if (cannotWrap) level = nearestLevel(exact, zeros(), highest);
        else level = wrappedLevel(exact, zeros(), highest);
        v128.store(at, level, LEVELS);
        const weighted = f32x4.mul(v128.load(at, WEIGHTS), level);
        sumOfLevels = f32x4.add(sumOfLevels, weighted);
        sumOfSquares = f32x4.add(sumOfSquares, f32x4.mul(weighted, level));
        sumOfProducts = f32x4.add(sumOfProducts, f32x4.mul(weighted, value));
      }

      const determinant = crossDifference(sumOfWeights, sumOfSquares, sumOfLevels, sumOfLevels);
      const freeScale = f32x4.div(crossDifference(sumOfWeights, sumOfProducts, sumOfValues, sumOfLevels), determinant);
      const freeOffset = f32x4.div(crossDifference(sumOfSquares, sumOfValues, sumOfLevels, sumOfProducts), determinant);
      const pinned = f32x4.gt(freeOffset, zeros());
      const scale = where(pinned, f32x4.div(sumOfProducts, sumOfSquares), freeScale);
      const offset = v128.andnot(freeOffset, pinned);
      const error = weightedError(start, end, scale, offset, measure);
      const better = v128.and(f32x4.gt(determinant, zeros()), f32x4.lt(error, bestError));
      bestOrigin = where(better, origin, bestOrigin);
      bestFactor = where(better, factor, bestFactor);
      bestScale = where(better, scale, bestScale);
      bestOffset = where(better, offset, bestOffset);
      bestError = where(better, error, bestError);
    }

    roundValues(start, end, bestOrigin, bestFactor, highest);
    v128.store(start / length, bestScale, SCALES);
    v128.store(start / length, f32x4.neg(bestOffset), DEPTHS);
  }
}
