// Finds the line of each sub-block of a group. A trial lays the levels over the values in some way, rounds, and fits.
import { FloatType, roundLanes } from '../affine/float-types';
import { where, zeros } from '../vectors';
import { Group, hasOffset, keepIfBetter, restart, sumMisses, tryLine } from './groups';

const DAMPING: f32 = 1e-5;
const STEEPEST: f32 = 0.25;

/** Rounds to a line, and keeps the least-squares line through those levels if that is the best so far. */
function tryFitted(group: Group, scale: v128, offset: v128): void {
  const sums = sumMisses(group, scale, offset);
  const meanLevel = hasOffset(group) ? f32x4.div(sums.levels, group.weight) : zeros();
  const meanMiss = hasOffset(group) ? f32x4.div(sums.misses, group.weight) : zeros();
  const variance = f32x4.sub(sums.squaredLevels, f32x4.mul(meanLevel, sums.levels));
  const covariance = f32x4.sub(sums.products, f32x4.mul(meanLevel, sums.misses));
  // Where one value has nearly all the weight, the variance is lost in rounding, and the slope must not run away.
  const free = f32x4.div(covariance, f32x4.add(variance, f32x4.mul(sums.squaredLevels, f32x4.splat(DAMPING))));
  const slope = f32x4.pmin(f32x4.splat(STEEPEST), f32x4.pmax(f32x4.splat(-STEEPEST), free));
  const shift = f32x4.sub(meanMiss, f32x4.mul(slope, meanLevel));
  const gain = f32x4.add(f32x4.mul(slope, covariance), f32x4.mul(meanMiss, sums.misses));
  const error = f32x4.mul(f32x4.mul(f32x4.sub(sums.squaredMisses, gain), scale), scale);
  keepIfBetter(group, f32x4.add(scale, f32x4.mul(scale, slope)), f32x4.add(offset, f32x4.mul(scale, shift)), error);
}

// Multiples of the first, less their whole parts, cover a line evenly however many are taken. The other two cover a square.
const GOLDEN_STRIDE: f32 = 0.618034;
const FIRST_STRIDE: f32 = 0.7548777;
const SECOND_STRIDE: f32 = 0.5698403;

/** How many levels an extreme value may lie beyond the outermost level, and so be clipped. */
const MOST_BEYOND: f32 = 1.15;
/** How far within it: in levels, or for a symmetric type as a share of them. */
const MOST_WITHIN: f32 = 0.5;
const MOST_SHARE_WITHIN: f32 = 0.2;
/** Among 128 values, more clipping pays. */
const MOST_SHARE_BEYOND: f32 = 0.4;

function spread(trial: i32, stride: f32, least: f32, most: f32): f32 {
  const turns: f32 = 0.5 + f32(trial) * stride;
  return least + (most - least) * (turns - floor(turns));
}

function searchWithOffset(group: Group, trials: i32): void {
  const highest = f32x4.extract_lane(group.highestLevel, 0);
  const range = f32x4.sub(group.maximum, group.minimum);
  for (let trial = 0; trial < trials; trial++) {
    const below = spread(trial, FIRST_STRIDE, -MOST_WITHIN, MOST_BEYOND);
    const above = spread(trial, SECOND_STRIDE, -MOST_WITHIN, MOST_BEYOND);
    const scale = f32x4.div(range, f32x4.splat(highest + below + above));
    tryFitted(group, scale, f32x4.add(group.minimum, f32x4.mul(scale, f32x4.splat(below))));
  }
}

/** The value that lies farthest from zero, with its sign. */
export function peakOf(group: Group): v128 {
  return where(f32x4.gt(f32x4.abs(group.minimum), f32x4.abs(group.maximum)), group.minimum, group.maximum);
}

/** The levels reach one further down than up. Two trials in three give the peak that longer side. */
function searchSymmetric(group: Group, trials: i32): void {
  const peak = peakOf(group);
  const reach = -f32x4.extract_lane(group.lowestLevel, 0);
  for (let trial = 0; trial < trials; trial++) {
    const beyond = spread(trial, GOLDEN_STRIDE, -MOST_SHARE_WITHIN * reach, MOST_BEYOND);
    const level = trial % 3 === 2 ? reach - 1 + beyond : -reach - beyond;
    tryFitted(group, f32x4.div(peak, f32x4.splat(level)), zeros());
  }
}

/** Leaves the best line in the group. */
export function searchLine(group: Group, trials: i32): void {
  if (hasOffset(group)) searchWithOffset(group, trials);
  else searchSymmetric(group, trials);
  tryFitted(group, group.scale, group.offset);
}

/** The same, for a line that a float type holds. The plain one, which must be such, stays unless it is beaten. */
export function searchStoredLine(
  group: Group,
  trials: i32,
  type: FloatType,
  plainScale: v128,
  plainOffset: v128,
): void {
  searchLine(group, trials);
  const scale = roundLanes(type, group.scale);
  // The middle of the line stays where it was.
  const halfway = hasOffset(group) ? f32x4.mul(group.highestLevel, f32x4.splat(0.5)) : zeros();
  const offset = roundLanes(type, f32x4.add(group.offset, f32x4.mul(f32x4.sub(group.scale, scale), halfway)));
  restart(group, plainScale, plainOffset);
  tryLine(group, plainScale, plainOffset);
  tryLine(group, scale, offset);
}

/** For a symmetric type whose scale stays above zero, as the kernels of servers may take for granted. */
export function searchStoredScale(group: Group, trials: i32, type: FloatType, plainScale: v128): void {
  const reach = -f32x4.extract_lane(group.lowestLevel, 0);
  restart(group, plainScale, zeros());
  for (let trial = 0; trial < trials; trial++) {
    const beyond = spread(trial, GOLDEN_STRIDE, -MOST_WITHIN, MOST_SHARE_BEYOND * reach);
    const below = f32x4.div(group.minimum, f32x4.splat(-reach - beyond));
    const above = f32x4.div(group.maximum, f32x4.splat(reach - 1 + beyond));
    tryFitted(group, f32x4.pmax(below, above), zeros());
  }
  const scale = roundLanes(type, group.scale);
  restart(group, plainScale, zeros());
  tryLine(group, plainScale, zeros());
  tryLine(group, scale, zeros());
}
