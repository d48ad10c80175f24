// The sixteen levels of IQ4_NL and IQ4_XS, which lie closer together near zero, and the way to the nearest one.
//
// A value's code is the number of midpoints between levels that it has reached. Midpoints are multiples of ½, so
// whole half-steps decide. Counted from −121, those fall into 16 cells of 32 with at most one midpoint inside each:
//
//   half-steps   | cell: 4 bits | offset: 5 bits |        code = first code of cell + (offset > its last offset)
//
// That makes two table lookups for sixteen values.
import { wrappedInteger } from './rounding';
import { VALUES } from './super-block';

export const GRID = memory.data<i8>([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], 16);
export const LOWEST_LEVEL: f32 = -127;

const HIGHEST_CODE = 15;
const CELLS = 16;
const OFFSET_BITS = 5;
const CELL_HALF_STEPS = 1 << OFFSET_BITS;
const FIRST_HALF_STEP = -242;
const LAST_HALF_STEP = FIRST_HALF_STEP + CELLS * CELL_HALF_STEPS - 1;

const FIRST_CODES = memory.data(CELLS, 16);
/** The last offset in each cell that still has its first code. */
const LAST_OFFSETS = memory.data(CELLS, 16);

/** In half-steps. */
function midpointAbove(code: i32): i32 {
  return code < HIGHEST_CODE ? i32(load<i8>(GRID + code)) + i32(load<i8>(GRID + code + 1)) : LAST_HALF_STEP + 1;
}

function fillCells(): void {
  for (let cell = 0, code = 0; cell < CELLS; cell++) {
    const start = FIRST_HALF_STEP + cell * CELL_HALF_STEPS;
    while (midpointAbove(code) <= start) code++;
    store<u8>(FIRST_CODES + cell, code);
    store<u8>(LAST_OFFSETS + cell, min(midpointAbove(code) - start, CELL_HALF_STEPS) - 1);
  }
}

fillCells();

/** NaN goes to the top, where llama.cpp's bisection leaves it. */
function halfSteps(position: usize, factor: v128): v128 {
  const exact = f32x4.mul(factor, v128.load(position, VALUES));
  const capped = f32x4.pmin(f32x4.splat(f32(LAST_HALF_STEP)), f32x4.add(exact, exact));
  return wrappedInteger(f32x4.floor(f32x4.pmax(capped, f32x4.splat(f32(FIRST_HALF_STEP)))));
}

function eightHalfSteps(position: usize, factor: v128): v128 {
  const steps = i16x8.narrow_i32x4_s(halfSteps(position, factor), halfSteps(position + 16, factor));
  return i16x8.sub(steps, i16x8.splat(i16(FIRST_HALF_STEP)));
}

/** The codes of the levels nearest to four vectors of VALUES times `factor`, in the order of memory. */
export function nearestCodes(position: usize, factor: v128): v128 {
  const front = inline.always(eightHalfSteps(position, factor));
  const back = inline.always(eightHalfSteps(position + 32, factor));
  const cells = i8x16.narrow_i16x8_u(i16x8.shr_u(front, OFFSET_BITS), i16x8.shr_u(back, OFFSET_BITS));
  const offsetMask = i16x8.splat(i16(CELL_HALF_STEPS - 1));
  const offsets = i8x16.narrow_i16x8_u(v128.and(front, offsetMask), v128.and(back, offsetMask));
  const isPastMidpoint = i8x16.gt_s(offsets, i8x16.swizzle(v128.load(LAST_OFFSETS), cells));
  return i8x16.sub(i8x16.swizzle(v128.load(FIRST_CODES), cells), isPastMidpoint);
}
