// What the refined searches share. They owe no tool its bytes, and seek the least Σ importance × error² outright.
// llama.cpp also weighs each value by its size, which gave worse models.
//
// As in ../ggml/super-block.ts, each lane holds one sub-block, and four sub-blocks make a group. A line turns a
// sub-block's levels into values:   value ≈ scale × level + offset
import { BATCH_WEIGHTS, Batch } from '../ggml/batch';
import { clampSigned, clampUnsigned } from '../ggml/rounding';
import { largest_magnitude } from '../statistics';
import { FLOAT_BYTES, reciprocalOrZero, transposeWords, VECTOR_BYTES, where, zeros } from '../vectors';

/** One group of the longest sub-blocks, or all those of a super-block. */
const MOST_VALUES: usize = 4 * 128;
const VALUES = memory.data(i32(MOST_VALUES * FLOAT_BYTES), 64);
const WEIGHTS = memory.data(i32(MOST_VALUES * FLOAT_BYTES), 64);
const MOST_GROUPS = 4;

@unmanaged
export class Group {
  // The best line so far, and its error.
  scale: v128;
  offset: v128;
  error: v128;

  minimum: v128;
  maximum: v128;
  /** The sum of the weights. */
  weight: v128;
  lowestLevel: v128;
  highestLevel: v128;
  /** Its positions in VALUES and WEIGHTS. */
  start: usize;
  end: usize;
}

const GROUP_BYTES: usize = (offsetof<Group>() + VECTOR_BYTES - 1) & ~(VECTOR_BYTES - 1);
const GROUPS = memory.data(MOST_GROUPS * i32(GROUP_BYTES), 16);

export function groupAt(index: usize): Group {
  return changetype<Group>(GROUPS + index * GROUP_BYTES);
}

/** Of the largest importance. Even a column that the text never used counts for something. */
const LEAST_WEIGHT: f32 = 1e-10;

/** Turns a batch's importances into weights of at most 1, whose sums cannot overflow. */
export function weighBatch(batch: Batch): void {
  const largest = f32x4.splat(largest_magnitude(batch.importance, batch.columns));
  const divisor = where(f32x4.gt(largest, zeros()), largest, f32x4.splat(1));
  for (let at: usize = 0; at < batch.paddedCount * FLOAT_BYTES; at += VECTOR_BYTES) {
    const share = f32x4.div(v128.load(at, BATCH_WEIGHTS), divisor);
    v128.store(at, f32x4.add(share, f32x4.splat(LEAST_WEIGHT)), BATCH_WEIGHTS);
  }
}

/** Fills a group from four sub-blocks of a batch, of which the first starts at the index `first`. */
export function gatherGroup(index: usize, batch: Batch, first: usize, length: usize, lowest: f32, highest: f32): Group {
  const group = groupAt(index);
  const span = length * FLOAT_BYTES;
  group.start = 4 * index * span;
  group.end = group.start + 4 * span;
  for (let along: usize = 0; along < span; along += VECTOR_BYTES) {
    const from = first * FLOAT_BYTES + along;
    transposeWords(batch.values + from, span, VALUES + group.start + 4 * along, VECTOR_BYTES);
    transposeWords(BATCH_WEIGHTS + from, span, WEIGHTS + group.start + 4 * along, VECTOR_BYTES);
  }
  let minimum = v128.load(group.start, VALUES);
  let maximum = minimum;
  let weight = zeros();
  for (let at = group.start; at < group.end; at += VECTOR_BYTES) {
    minimum = f32x4.pmin(minimum, v128.load(at, VALUES));
    maximum = f32x4.pmax(maximum, v128.load(at, VALUES));
    weight = f32x4.add(weight, v128.load(at, WEIGHTS));
  }
  group.minimum = minimum;
  group.maximum = maximum;
  group.weight = weight;
  group.lowestLevel = f32x4.splat(lowest);
  group.highestLevel = f32x4.splat(highest);
  // This line is exact where all the values are the same, which no trial can fit.
  restart(group, lowest === 0 ? zeros() : f32x4.div(minimum, group.lowestLevel), lowest === 0 ? minimum : zeros());
  return group;
}

/** The group has this line until another is tried, whatever its error. */
export function restart(group: Group, scale: v128, offset: v128): void {
  group.scale = scale;
  group.offset = offset;
  group.error = f32x4.splat(Infinity);
}

export function hasOffset(group: Group): bool {
  return f32x4.extract_lane(group.lowestLevel, 0) === 0;
}

/** Gives a mask of the lanes in which the line was better. A NaN never is. */
export function keepIfBetter(group: Group, scale: v128, offset: v128, error: v128): v128 {
  const isBetter = f32x4.lt(error, group.error);
  group.scale = where(isBetter, scale, group.scale);
  group.offset = where(isBetter, offset, group.offset);
  group.error = where(isBetter, error, group.error);
  return isBetter;
}

/** Stands in for a scale of zero, which cannot be inverted. */
const NEARLY_ZERO: f32 = 1e-12;

/** The error of a line, with each value at its nearest level. */
function errorOf(group: Group, scale: v128, offset: v128): v128 {
  const step = where(f32x4.eq(scale, zeros()), f32x4.splat(NEARLY_ZERO), scale);
  const factor = f32x4.div(f32x4.splat(1), step);
  const lowest = group.lowestLevel;
  const highest = group.highestLevel;
  let sum = zeros();
  if (hasOffset(group)) {
    for (let at = group.start, end = group.end; at < end; at += VECTOR_BYTES) {
      const exact = f32x4.mul(f32x4.sub(v128.load(at, VALUES), offset), factor);
      const miss = f32x4.sub(exact, clampUnsigned(f32x4.nearest(exact), highest));
      sum = f32x4.add(sum, f32x4.mul(f32x4.mul(v128.load(at, WEIGHTS), miss), miss));
    }
  } else {
    for (let at = group.start, end = group.end; at < end; at += VECTOR_BYTES) {
      const exact = f32x4.mul(v128.load(at, VALUES), factor);
      const miss = f32x4.sub(exact, clampSigned(f32x4.nearest(exact), lowest, highest));
      sum = f32x4.add(sum, f32x4.mul(f32x4.mul(v128.load(at, WEIGHTS), miss), miss));
    }
  }
  return f32x4.mul(f32x4.mul(sum, step), step);
}

export function tryLine(group: Group, scale: v128, offset: v128): v128 {
  return keepIfBetter(group, scale, offset, errorOf(group, scale, offset));
}

/** Weighted sums over a group. A miss is how far a value lies from its level, in levels, which keeps the sums small. */
@unmanaged
export class Sums {
  levels: v128;
  squaredLevels: v128;
  misses: v128;
  squaredMisses: v128;
  /** Of level × miss. */
  products: v128;
}

const SUMS = memory.data(offsetof<Sums>(), 16);

/** Rounds to a line. The result lasts until the next call. */
export function sumMisses(group: Group, scale: v128, offset: v128): Sums {
  const factor = reciprocalOrZero(scale);
  const lowest = group.lowestLevel;
  const highest = group.highestLevel;
  let levels = zeros();
  let squaredLevels = zeros();
  let misses = zeros();
  let squaredMisses = zeros();
  let products = zeros();
  for (let at = group.start, end = group.end; at < end; at += VECTOR_BYTES) {
    const exact = f32x4.mul(f32x4.sub(v128.load(at, VALUES), offset), factor);
    const level = f32x4.pmin(f32x4.pmax(f32x4.nearest(exact), lowest), highest);
    const miss = f32x4.sub(exact, level);
    const weightedLevel = f32x4.mul(v128.load(at, WEIGHTS), level);
    const weightedMiss = f32x4.mul(v128.load(at, WEIGHTS), miss);
    levels = f32x4.add(levels, weightedLevel);
    squaredLevels = f32x4.add(squaredLevels, f32x4.mul(weightedLevel, level));
    misses = f32x4.add(misses, weightedMiss);
    squaredMisses = f32x4.add(squaredMisses, f32x4.mul(weightedMiss, miss));
    products = f32x4.add(products, f32x4.mul(weightedLevel, miss));
  }
  const sums = changetype<Sums>(SUMS);
  sums.levels = levels;
  sums.squaredLevels = squaredLevels;
  sums.misses = misses;
  sums.squaredMisses = squaredMisses;
  sums.products = products;
  return sums;
}
