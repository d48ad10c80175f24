// The sixteen levels of IQ4_NL and IQ4_XS, which lie closer together near zero, and the way to the nearest one.
//
// A value's code is the number of midpoints between levels that it has reached. Midpoints are multiples of ½, so
// whole half-steps decide. Counted from −121, those fall into 16 cells of 32 with at most one midpoint inside each.
// Each cell has a shift, which moves its midpoint to the border between the two codes:
//
//   half-steps   | cell: 4 bits | offset: 5 bits |        code = (half-steps + shift of cell) / 32
import { reciprocalOrZero } from '../vectors';
import { joinNibbles } from './codes';
import { wrappedInteger } from './rounding';

const CODE_COUNT = 16;
const LEVELS = memory.data<i8>([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], 16);
export const LOWEST_LEVEL: f32 = -127;

/** Sixteen signed levels, and then sixteen unsigned shifts. */
export const GRID = memory.data(2 * CODE_COUNT, 16);
const SHIFTS = GRID + CODE_COUNT;

const CELLS = 16;
const OFFSET_BITS = 5;
const CELL_HALF_STEPS = 1 << OFFSET_BITS;
const FIRST_HALF_STEP = -242;
const LAST_HALF_STEP = FIRST_HALF_STEP + CELLS * CELL_HALF_STEPS - 1;

/** In half-steps. */
function midpointAbove(code: i32): i32 {
  if (code === CODE_COUNT - 1) return LAST_HALF_STEP + 1;
  return i32(load<i8>(LEVELS + code)) + i32(load<i8>(LEVELS + code + 1));
}

function fillGrid(): void {
  v128.store(GRID, v128.load(LEVELS));
  for (let cell = 0, code = 0; cell < CELLS; cell++) {
    const start = FIRST_HALF_STEP + cell * CELL_HALF_STEPS;
    while (midpointAbove(code) <= start) code++;
    const stepsBelow = min(midpointAbove(code) - start, CELL_HALF_STEPS);
    store<u8>(SHIFTS + cell, (code + 1 - cell) * CELL_HALF_STEPS - stepsBelow);
  }
}

fillGrid();

/** NaN goes to the top, where llama.cpp's bisection leaves it. */
function halfSteps(values: usize, factor: v128): v128 {
  const exact = f32x4.mul(factor, v128.load(values));
  const capped = f32x4.pmin(f32x4.splat(f32(LAST_HALF_STEP)), f32x4.add(exact, exact));
  return wrappedInteger(f32x4.floor(f32x4.pmax(capped, f32x4.splat(f32(FIRST_HALF_STEP)))));
}

function eightCodes(values: usize, factor: v128): v128 {
  const signed = i16x8.narrow_i32x4_s(halfSteps(values, factor), halfSteps(values + 16, factor));
  const steps = i16x8.sub(signed, i16x8.splat(i16(FIRST_HALF_STEP)));
  // An index with its top bit set looks up 0, which clears the high bytes.
  const cells = v128.or(i16x8.shr_u(steps, OFFSET_BITS), i16x8.splat(i16.MIN_VALUE));
  return i16x8.shr_u(i16x8.add(steps, i8x16.swizzle(v128.load(SHIFTS), cells)), OFFSET_BITS);
}

/** The codes of the levels nearest to sixteen consecutive floats times `factor`. */
export function nearestCodes(values: usize, factor: v128): v128 {
  const front = inline.always(eightCodes(values, factor));
  return i8x16.narrow_i16x8_u(front, inline.always(eightCodes(values + 32, factor)));
}

/** Writes the 32 nibbles of the codes nearest to 32 floats over `scale`. Under a scale of 0, every value counts as 0. */
export function packNearest(destination: usize, values: usize, scale: f32): void {
  const factor = reciprocalOrZero(f32x4.splat(scale));
  v128.store(destination, joinNibbles(nearestCodes(values, factor), nearestCodes(values + 64, factor)));
}
