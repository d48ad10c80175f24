// Scales for the types whose blocks are 32 consecutive values, taken straight from each block's extremes.
//
// Blocks go in batches, a step at a time: one block alone would wait on two divisions, and fill only one lane.
import { narrowToF16 } from '../floats/f16';
import { FLOAT_BYTES, largestLane, reciprocalOrZero, smallestLane, VECTOR_BYTES, where } from '../vectors';

export const BLOCK_VALUES: usize = 32;
/** The bytes of a block's floats. */
export const BLOCK_SPAN: usize = BLOCK_VALUES * FLOAT_BYTES;

export const BATCH_BLOCKS: usize = 32;

export enum Grid {
  /** The scale is the largest magnitude over a divisor. */
  Magnitude,
  /** The scale is the value farthest from zero, with its sign, over a divisor. */
  Peak,
  /** The scale is the maximum less the minimum, over a divisor. */
  Range,
}

// One 32-bit lane for each block of the batch.
const MAXIMA = memory.data(i32(BATCH_BLOCKS * FLOAT_BYTES), 16);
const MINIMA = memory.data(i32(BATCH_BLOCKS * FLOAT_BYTES), 16);
const FACTORS = memory.data(i32(BATCH_BLOCKS * FLOAT_BYTES), 16);
const HEADERS = memory.data(i32(BATCH_BLOCKS * FLOAT_BYTES), 16);

function largestOfSixteen(values: usize): v128 {
  const front = f32x4.pmax(v128.load(values, 0), v128.load(values, 16));
  return f32x4.pmax(front, f32x4.pmax(v128.load(values, 32), v128.load(values, 48)));
}

function smallestOfSixteen(values: usize): v128 {
  const front = f32x4.pmin(v128.load(values, 0), v128.load(values, 16));
  return f32x4.pmin(front, f32x4.pmin(v128.load(values, 32), v128.load(values, 48)));
}

/** Where a magnitude occurs with both signs, llama.cpp keeps the one that comes first. */
function firstWithMagnitude(block: usize, magnitude: f32): f32 {
  for (let at = block; at < block + BLOCK_SPAN; at += FLOAT_BYTES) {
    if (abs(load<f32>(at)) === magnitude) return load<f32>(at);
  }
  return magnitude;
}

function findExtremes(source: usize, blocks: usize, grid: Grid): void {
  for (let at: usize = 0; at < blocks * FLOAT_BYTES; at += FLOAT_BYTES, source += BLOCK_SPAN) {
    const back = source + BLOCK_SPAN / 2;
    let maximum = largestLane(f32x4.pmax(largestOfSixteen(source), largestOfSixteen(back)));
    let minimum = smallestLane(f32x4.pmin(smallestOfSixteen(source), smallestOfSixteen(back)));
    if (grid === Grid.Range && minimum === 0) {
      minimum = firstWithMagnitude(source, 0);
    } else if (grid === Grid.Peak && maximum === -minimum) {
      // The first of two opposite peaks stands for both. A block of zeros has the peak +0, whatever their signs.
      minimum = maximum === 0 ? 0 : firstWithMagnitude(source, maximum);
      maximum = minimum;
    }
    store<f32>(at, maximum, MAXIMA);
    store<f32>(at, minimum, MINIMA);
  }
}

function extentOf(maximum: v128, minimum: v128, grid: Grid): v128 {
  if (grid === Grid.Range) return f32x4.abs(f32x4.sub(maximum, minimum));
  const peak = where(f32x4.gt(f32x4.abs(minimum), f32x4.abs(maximum)), minimum, maximum);
  return grid === Grid.Peak ? peak : f32x4.abs(peak);
}

/** Works out the scales of up to BATCH_BLOCKS blocks, for the functions below to give by index. */
export function findScales(source: usize, blocks: usize, grid: Grid, divisor: f32): void {
  findExtremes(source, blocks, grid);
  for (let at: usize = 0; at < blocks * FLOAT_BYTES; at += VECTOR_BYTES) {
    const minimum = v128.load(at, MINIMA);
    const scale = f32x4.div(extentOf(v128.load(at, MAXIMA), minimum, grid), f32x4.splat(divisor));
    v128.store(at, reciprocalOrZero(scale), FACTORS);
    v128.store(at, v128.or(i32x4.shr_u(narrowToF16(scale), 16), narrowToF16(minimum)), HEADERS);
  }
}

/** The scale as an f16 in the low half, and the minimum as one in the high half. */
export function headerOf(block: usize): u32 {
  return load<u32>(block * FLOAT_BYTES, HEADERS);
}

/** The reciprocal of the scale before its rounding to f16, in every lane; 0 if the scale is. It can be infinite. */
export function factorOf(block: usize): v128 {
  return v128.load32_splat(block * FLOAT_BYTES, FACTORS);
}

export function minimumOf(block: usize): v128 {
  return v128.load32_splat(block * FLOAT_BYTES, MINIMA);
}
