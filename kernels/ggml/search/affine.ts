// Searches for value ≈ scale × level + offset, with levels from 0 to `highest` and an offset of at most 0.
//
// Each trial spreads the range from the best offset so far to the maximum over a slightly different number of levels,
// rounds the values, and fits a weighted least-squares line through (level, value). The lowest error wins.
// It reads VALUES and WEIGHTS, and writes SCALES, DEPTHS and LEVELS. The order of every product is llama.cpp's.
import { VECTOR_BYTES, where, zeros } from '../../vectors';
import { clampUnsigned, WRAP_LIMIT, wrappedNearest } from '../rounding';
import { DEPTHS, groupSpan, LEVELS, SCALES, SUPER_BLOCK_SPAN, VALUES, WEIGHTS } from '../super-block';

export enum ErrorMeasure {
  Absolute,
  Squared,
}

/** The search of one group. It lives in memory so that groups can take turns, and fill each other's waits. */
@unmanaged
class Search {
  start: usize;
  end: usize;
  minimum: v128;
  maximum: v128;
  sumOfWeights: v128;
  sumOfValues: v128;

  // The trial in hand: level = (value − bestOffset) × factor, rounded, and the line through those levels.
  factor: v128;
  determinant: v128;
  scale: v128;
  offset: v128;

  // The best trial so far. Its levels can be made again from its origin and factor.
  bestOrigin: v128;
  bestFactor: v128;
  bestScale: v128;
  bestOffset: v128;
  bestError: v128;
}

const MOST_GROUPS = 4;
const SEARCHES = memory.data(MOST_GROUPS * offsetof<Search>(), 16);

function searchOf(group: usize): Search {
  return changetype<Search>(SEARCHES + group * offsetof<Search>());
}

function storeLevels(search: Search, origin: v128, factor: v128, highest: v128): void {
  for (let at = search.start, end = search.end; at < end; at += VECTOR_BYTES) {
    const exact = f32x4.mul(factor, f32x4.sub(v128.load(at, VALUES), origin));
    v128.store(at, clampUnsigned(wrappedNearest(exact), highest), LEVELS);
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

/** Starts from the grid that spans the values and zero exactly. */
function begin(search: Search, start: usize, end: usize, highest: v128, measure: ErrorMeasure): void {
  let minimum = v128.load(start, VALUES);
  let maximum = minimum;
  let sumOfWeights = zeros();
  let sumOfValues = zeros();
  for (let at = start; at < end; at += VECTOR_BYTES) {
    const value = v128.load(at, VALUES);
    minimum = f32x4.pmin(minimum, value);
    maximum = f32x4.pmax(maximum, value);
    sumOfWeights = f32x4.add(sumOfWeights, v128.load(at, WEIGHTS));
    sumOfValues = f32x4.add(sumOfValues, f32x4.mul(v128.load(at, WEIGHTS), value));
  }
  // Zero joins last, so that a minimum of −0 keeps its sign, which Q4_1 and Q5_1 store.
  minimum = f32x4.pmin(minimum, zeros());
  search.start = start;
  search.end = end;
  search.minimum = minimum;
  search.maximum = maximum;
  search.sumOfWeights = sumOfWeights;
  search.sumOfValues = sumOfValues;

  // An empty range needs no case of its own: its factor is infinite, its scale and levels are 0, and no trial fits.
  search.bestOrigin = minimum;
  search.bestFactor = f32x4.div(highest, f32x4.sub(maximum, minimum));
  search.bestScale = f32x4.div(f32x4.splat(1), search.bestFactor);
  search.bestOffset = minimum;
  storeLevels(search, search.bestOrigin, search.bestFactor, highest);
  search.bestError = weightedError(start, end, search.bestScale, minimum, measure);
}

function crossDifference(a: v128, b: v128, c: v128, d: v128): v128 {
  return f32x4.sub(f32x4.mul(a, b), f32x4.mul(c, d));
}

/** Solves the normal equations. All sums are weighted. A line with a positive offset is refitted through zero. */
function solveLine(search: Search, sumOfLevels: v128, sumOfSquares: v128, sumOfProducts: v128): void {
  const determinant = crossDifference(search.sumOfWeights, sumOfSquares, sumOfLevels, sumOfLevels);
  const scaleNumerator = crossDifference(search.sumOfWeights, sumOfProducts, search.sumOfValues, sumOfLevels);
  const offsetNumerator = crossDifference(sumOfSquares, search.sumOfValues, sumOfLevels, sumOfProducts);
  const offset = f32x4.div(offsetNumerator, determinant);
  const pinned = f32x4.gt(offset, zeros());
  search.determinant = determinant;
  search.scale = where(pinned, f32x4.div(sumOfProducts, sumOfSquares), f32x4.div(scaleNumerator, determinant));
  search.offset = v128.andnot(offset, pinned);
}

/** Fits the line through LEVELS, which it fills on the way unless they are stored already. */
function fitTrial(search: Search, highest: v128, levelsAreStored: bool): void {
  const origin = search.bestOffset;
  const factor = search.factor;
  let sumOfLevels = zeros();
  let sumOfSquares = zeros();
  let sumOfProducts = zeros();
  for (let at = search.start, end = search.end; at < end; at += VECTOR_BYTES) {
    const value = v128.load(at, VALUES);
    let level: v128;
    if (levelsAreStored) {
      level = v128.load(at, LEVELS);
    } else {
      level = clampUnsigned(f32x4.nearest(f32x4.mul(factor, f32x4.sub(value, origin))), highest);
      v128.store(at, level, LEVELS);
    }
    const weighted = f32x4.mul(v128.load(at, WEIGHTS), level);
    sumOfLevels = f32x4.add(sumOfLevels, weighted);
    sumOfSquares = f32x4.add(sumOfSquares, f32x4.mul(weighted, level));
    sumOfProducts = f32x4.add(sumOfProducts, f32x4.mul(weighted, value));
  }
  solveLine(search, sumOfLevels, sumOfSquares, sumOfProducts);
}

function tryLevels(search: Search, levels: f32, highest: v128): void {
  search.factor = f32x4.div(f32x4.splat(levels), f32x4.sub(search.maximum, search.bestOffset));
  // The maximum lands on `levels`, so only the minimum can be far out. The test also catches an infinite factor,
  // whose NaN products plain rounding would clamp by their sign, which depends on the processor.
  const farthest = f32x4.abs(f32x4.mul(search.factor, f32x4.sub(search.minimum, search.bestOffset)));
  // Each call is inlined with its flag as a constant, which keeps the test out of the loop.
  if (i32x4.all_true(f32x4.le(farthest, f32x4.splat(WRAP_LIMIT)))) {
    inline.always(fitTrial(search, highest, false));
  } else {
    storeLevels(search, search.bestOffset, search.factor, highest);
    inline.always(fitTrial(search, highest, true));
  }
}

function keepIfBetter(search: Search, measure: ErrorMeasure): void {
  const error = weightedError(search.start, search.end, search.scale, search.offset, measure);
  const better = v128.and(f32x4.gt(search.determinant, zeros()), f32x4.lt(error, search.bestError));
  search.bestOrigin = where(better, search.bestOffset, search.bestOrigin);
  search.bestFactor = where(better, search.factor, search.bestFactor);
  search.bestScale = where(better, search.scale, search.bestScale);
  search.bestOffset = where(better, search.offset, search.bestOffset);
  search.bestError = where(better, error, search.bestError);
}

/** Trial t spreads the range over highestLevel + firstStretch + t × stretchStep levels. */
export function searchAffine(
  length: usize,
  highestLevel: f32,
  firstStretch: f32,
  stretchStep: f32,
  trials: i32,
  measure: ErrorMeasure,
): void {
  const highest = f32x4.splat(highestLevel);
  const span = groupSpan(length);
  const groups = SUPER_BLOCK_SPAN / span;
  for (let group: usize = 0; group < groups; group++) {
    begin(searchOf(group), group * span, (group + 1) * span, highest, measure);
  }
  for (let trial = 0; trial < trials; trial++) {
    const levels = firstStretch + stretchStep * f32(trial) + highestLevel;
    for (let group: usize = 0; group < groups; group++) tryLevels(searchOf(group), levels, highest);
    for (let group: usize = 0; group < groups; group++) keepIfBetter(searchOf(group), measure);
  }
  for (let group: usize = 0; group < groups; group++) {
    const search = searchOf(group);
    storeLevels(search, search.bestOrigin, search.bestFactor, highest);
    v128.store(group * VECTOR_BYTES, search.bestScale, SCALES);
    v128.store(group * VECTOR_BYTES, f32x4.neg(search.bestOffset), DEPTHS);
  }
}

/** The finer search that every affine type uses with an importance matrix. */
export function searchAffineFinely(length: usize, highestLevel: f32): void {
  searchAffine(length, highestLevel, -0.9, 0.05, 37, ErrorMeasure.Squared);
}
