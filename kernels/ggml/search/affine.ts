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

/** The search of one group. Groups go in pairs, which share each loop and fill each other's waits. */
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
  error: v128;

  // The best trial so far. Its levels can be made again from its origin and factor.
  bestOrigin: v128;
  bestFactor: v128;
  bestScale: v128;
  bestOffset: v128;
  bestError: v128;
}

const MOST_GROUPS = 4;
const SEARCHES = memory.data(MOST_GROUPS * offsetof<Search>(), 16);
const MAGNITUDE_BITS = 0x7fffffff;

// The second group of a pair lies half a super-block after the first, so one position serves for both.
const SECOND_VALUES = VALUES + SUPER_BLOCK_SPAN / 2;
const SECOND_WEIGHTS = WEIGHTS + SUPER_BLOCK_SPAN / 2;
const SECOND_LEVELS = LEVELS + SUPER_BLOCK_SPAN / 2;

function searchOf(group: usize): Search {
  return changetype<Search>(SEARCHES + group * offsetof<Search>());
}

function storeLevels(search: Search, origin: v128, factor: v128, highest: v128): void {
  for (let at = search.start, end = search.end; at < end; at += VECTOR_BYTES) {
    const exact = f32x4.mul(factor, f32x4.sub(v128.load(at, VALUES), origin));
    v128.store(at, clampUnsigned(wrappedNearest(exact), highest), LEVELS);
  }
}

function residual(level: v128, value: v128, scale: v128, offset: v128): v128 {
  return f32x4.sub(f32x4.add(f32x4.mul(scale, level), offset), value);
}

/** Sets the error of each one's trial. */
function measurePair(first: Search, second: Search, measure: ErrorMeasure): void {
  const firstScale = first.scale;
  const firstOffset = first.offset;
  const secondScale = second.scale;
  const secondOffset = second.offset;
  let firstError = zeros();
  let secondError = zeros();
  if (measure === ErrorMeasure.Absolute) {
    // f32x4.abs would make this mask anew for each value.
    const magnitude = i32x4.splat(MAGNITUDE_BITS);
    for (let at = first.start, end = first.end; at < end; at += VECTOR_BYTES) {
      let miss = residual(v128.load(at, LEVELS), v128.load(at, VALUES), firstScale, firstOffset);
      firstError = f32x4.add(firstError, f32x4.mul(v128.load(at, WEIGHTS), v128.and(miss, magnitude)));
      miss = residual(v128.load(at, SECOND_LEVELS), v128.load(at, SECOND_VALUES), secondScale, secondOffset);
      secondError = f32x4.add(secondError, f32x4.mul(v128.load(at, SECOND_WEIGHTS), v128.and(miss, magnitude)));
    }
  } else {
    for (let at = first.start, end = first.end; at < end; at += VECTOR_BYTES) {
      let miss = residual(v128.load(at, LEVELS), v128.load(at, VALUES), firstScale, firstOffset);
      firstError = f32x4.add(firstError, f32x4.mul(v128.load(at, WEIGHTS), f32x4.mul(miss, miss)));
      miss = residual(v128.load(at, SECOND_LEVELS), v128.load(at, SECOND_VALUES), secondScale, secondOffset);
      secondError = f32x4.add(secondError, f32x4.mul(v128.load(at, SECOND_WEIGHTS), f32x4.mul(miss, miss)));
    }
  }
  first.error = firstError;
  second.error = secondError;
}

/** Starts from the grid that spans the values and zero exactly. */
function begin(search: Search, start: usize, end: usize, highest: v128): void {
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
  search.scale = search.bestScale;
  search.offset = minimum;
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

/** Fills LEVELS for the trial's factor, whatever it is, and fits the line through them. */
function fitOne(search: Search, highest: v128): void {
  storeLevels(search, search.bestOffset, search.factor, highest);
  let sumOfLevels = zeros();
  let sumOfSquares = zeros();
  let sumOfProducts = zeros();
  for (let at = search.start, end = search.end; at < end; at += VECTOR_BYTES) {
    const level = v128.load(at, LEVELS);
    const weighted = f32x4.mul(v128.load(at, WEIGHTS), level);
    sumOfLevels = f32x4.add(sumOfLevels, weighted);
    sumOfSquares = f32x4.add(sumOfSquares, f32x4.mul(weighted, level));
    sumOfProducts = f32x4.add(sumOfProducts, f32x4.mul(weighted, v128.load(at, VALUES)));
  }
  solveLine(search, sumOfLevels, sumOfSquares, sumOfProducts);
}

function unwrappedLevel(value: v128, origin: v128, factor: v128, highest: v128): v128 {
  return clampUnsigned(f32x4.nearest(f32x4.mul(factor, f32x4.sub(value, origin))), highest);
}

/** Does what `fitOne` does, for both in one pass, where no level can wrap. */
function fitPair(first: Search, second: Search, highest: v128): void {
  const firstOrigin = first.bestOffset;
  const firstFactor = first.factor;
  let firstLevels = zeros();
  let firstSquares = zeros();
  let firstProducts = zeros();
  const secondOrigin = second.bestOffset;
  const secondFactor = second.factor;
  let secondLevels = zeros();
  let secondSquares = zeros();
  let secondProducts = zeros();
  for (let at = first.start, end = first.end; at < end; at += VECTOR_BYTES) {
    const firstValue = v128.load(at, VALUES);
    const firstLevel = unwrappedLevel(firstValue, firstOrigin, firstFactor, highest);
    v128.store(at, firstLevel, LEVELS);
    const firstWeighted = f32x4.mul(v128.load(at, WEIGHTS), firstLevel);
    firstLevels = f32x4.add(firstLevels, firstWeighted);
    firstSquares = f32x4.add(firstSquares, f32x4.mul(firstWeighted, firstLevel));
    firstProducts = f32x4.add(firstProducts, f32x4.mul(firstWeighted, firstValue));

    const secondValue = v128.load(at, SECOND_VALUES);
    const secondLevel = unwrappedLevel(secondValue, secondOrigin, secondFactor, highest);
    v128.store(at, secondLevel, SECOND_LEVELS);
    const secondWeighted = f32x4.mul(v128.load(at, SECOND_WEIGHTS), secondLevel);
    secondLevels = f32x4.add(secondLevels, secondWeighted);
    secondSquares = f32x4.add(secondSquares, f32x4.mul(secondWeighted, secondLevel));
    secondProducts = f32x4.add(secondProducts, f32x4.mul(secondWeighted, secondValue));
  }
  inline.always(solveLine(first, firstLevels, firstSquares, firstProducts));
  inline.always(solveLine(second, secondLevels, secondSquares, secondProducts));
}

/** Sets the trial's factor, and gives the lanes in which no level can wrap. */
function spreadOver(search: Search, levels: v128): v128 {
  const origin = search.bestOffset;
  const factor = f32x4.div(levels, f32x4.sub(search.maximum, origin));
  search.factor = factor;
  // The maximum lands on `levels`, so only the minimum can be far out. The test also catches an infinite factor,
  // whose NaN products plain rounding would clamp by their sign, which depends on the processor.
  const farthest = f32x4.abs(f32x4.mul(factor, f32x4.sub(search.minimum, origin)));
  return f32x4.le(farthest, f32x4.splat(WRAP_LIMIT));
}

function tryPair(first: Search, second: Search, levels: v128, highest: v128): void {
  const firstIsSafe = inline.always(spreadOver(first, levels));
  const secondIsSafe = inline.always(spreadOver(second, levels));
  if (i32x4.all_true(v128.and(firstIsSafe, secondIsSafe))) {
    fitPair(first, second, highest);
  } else {
    fitOne(first, highest);
    fitOne(second, highest);
  }
}

function keepIfBetter(search: Search): void {
  const error = search.error;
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
  const pairs = groups / 2;
  for (let group: usize = 0; group < groups; group++) begin(searchOf(group), group * span, (group + 1) * span, highest);
  for (let pair: usize = 0; pair < pairs; pair++) measurePair(searchOf(pair), searchOf(pair + pairs), measure);
  for (let group: usize = 0; group < groups; group++) searchOf(group).bestError = searchOf(group).error;

  for (let trial = 0; trial < trials; trial++) {
    const levels = f32x4.splat(firstStretch + stretchStep * f32(trial) + highestLevel);
    for (let pair: usize = 0; pair < pairs; pair++) tryPair(searchOf(pair), searchOf(pair + pairs), levels, highest);
    for (let pair: usize = 0; pair < pairs; pair++) {
      inline.always(measurePair(searchOf(pair), searchOf(pair + pairs), measure));
    }
    for (let group: usize = 0; group < groups; group++) keepIfBetter(searchOf(group));
  }
  for (let group: usize = 0; group < groups; group++) {
    const search = searchOf(group);
    storeLevels(search, search.bestOrigin, search.bestFactor, highest);
    v128.store(group * VECTOR_BYTES, search.bestScale, SCALES);
    v128.store(group * VECTOR_BYTES, f32x4.neg(search.bestOffset), DEPTHS);
  }
}
