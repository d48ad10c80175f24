// The extremes of a block of 32 consecutive floats.
import { FLOAT_BYTES, largestLane, smallestLane } from '../vectors';

export const BLOCK_VALUES: usize = 32;
/** The bytes of a block's floats. */
export const BLOCK_SPAN: usize = BLOCK_VALUES * FLOAT_BYTES;

function largestOfSixteen(values: usize): v128 {
  const front = f32x4.pmax(v128.load(values, 0), v128.load(values, 16));
  return f32x4.pmax(front, f32x4.pmax(v128.load(values, 32), v128.load(values, 48)));
}

function smallestOfSixteen(values: usize): v128 {
  const front = f32x4.pmin(v128.load(values, 0), v128.load(values, 16));
  return f32x4.pmin(front, f32x4.pmin(v128.load(values, 32), v128.load(values, 48)));
}

export function blockMaximum(block: usize): f32 {
  return largestLane(f32x4.pmax(largestOfSixteen(block), largestOfSixteen(block + BLOCK_SPAN / 2)));
}

export function blockMinimum(block: usize): f32 {
  return smallestLane(f32x4.pmin(smallestOfSixteen(block), smallestOfSixteen(block + BLOCK_SPAN / 2)));
}

/** Where a magnitude occurs with both signs, llama.cpp keeps the one that comes first. */
export function firstWithMagnitude(block: usize, magnitude: f32): f32 {
  for (let at = block; at < block + BLOCK_SPAN; at += FLOAT_BYTES) {
    if (abs(load<f32>(at)) === magnitude) return load<f32>(at);
  }
  return magnitude;
}

/** The value farthest from zero, with its sign; +0 for a block of zeros. */
export function blockPeak(block: usize): f32 {
  const highest = blockMaximum(block);
  const lowest = blockMinimum(block);
  const balance = highest + lowest;
  if (balance === 0) return highest === 0 ? 0 : firstWithMagnitude(block, highest);
  // The sign is a coin toss, so it must not cost a branch.
  return copysign(largerOf(highest, -lowest), balance);
}

export function largerOf(first: f32, second: f32): f32 {
  return f32x4.extract_lane(f32x4.pmax(f32x4.splat(first), f32x4.splat(second)), 0);
}
