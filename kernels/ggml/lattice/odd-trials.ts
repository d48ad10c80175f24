// Trials of one sub-block of an IQ2 or IQ3 type, for   magnitude ≈ scale × level,   where   level = 2 × coordinate + 1.
//
// Here a lane is a trial, and `trial` is a byte offset into a row with 32 bits for each. ../search/symmetric.ts has the
// terms. That the decoders' levels are not quite these odd numbers is part of the format.
import { FLOAT_BYTES, VECTOR_BYTES, zeros } from '../../vectors';
import { groupSpan, VALUES, WEIGHTS } from '../super-block';
import { coordinateOf, pointsOnGrid } from './cells';
import { nearestHalf } from './multiples';
import { cellValues } from './neighbours';

/** There are up to 31 trials, and a vector may start at the last. */
const ROW_SPAN: usize = 9 * VECTOR_BYTES;
const MOST_CELLS: usize = 8;

/** A value's level is the one nearest to value × factor. */
export const FACTORS = memory.data(i32(ROW_SPAN), 16);
/** Their reciprocals. Either of the two may be the one that was rounded. */
export const TRIAL_SCALES = memory.data(i32(ROW_SPAN), 16);
export const CORRELATIONS = memory.data(i32(ROW_SPAN), 16);
export const ENERGIES = memory.data(i32(ROW_SPAN), 16);

// A row for each cell: its points before and after the move to the grid.
const ROUNDED = memory.data(i32(MOST_CELLS * ROW_SPAN), 16);
const POINTS = memory.data(i32(MOST_CELLS * ROW_SPAN), 16);

export function topLevel(): f32 {
  return cellValues === 8 ? 5 : 15;
}

function roundedQuartet(at: usize, factors: v128, highest: v128, width: i32): v128 {
  const first = nearestHalf(f32x4.mul(factors, v128.load32_splat(at, VALUES)), highest);
  const second = nearestHalf(f32x4.mul(factors, v128.load32_splat(at, VALUES + 16)), highest);
  const third = nearestHalf(f32x4.mul(factors, v128.load32_splat(at, VALUES + 32)), highest);
  const fourth = nearestHalf(f32x4.mul(factors, v128.load32_splat(at, VALUES + 48)), highest);
  const front = v128.or(first, i32x4.shl(second, width));
  return v128.or(front, i32x4.shl(v128.or(third, i32x4.shl(fourth, width)), 2 * width));
}

function roundedCell(at: usize, factors: v128): v128 {
  if (cellValues === 4) return inline.always(roundedQuartet(at, factors, i32x4.splat(7), 3));
  const front = inline.always(roundedQuartet(at, factors, i32x4.splat(2), 2));
  const back = inline.always(roundedQuartet(at + 4 * VECTOR_BYTES, factors, i32x4.splat(2), 2));
  return v128.or(front, i32x4.shl(back, 8));
}

/** Rounds a cell of the sub-block at `start` for each trial before `end`. */
export function roundCell(start: usize, cell: usize, end: usize): void {
  const at = start + cell * groupSpan(cellValues);
  for (let trial: usize = 0; trial < end; trial += VECTOR_BYTES) {
    v128.store(cell * ROW_SPAN + trial, inline.always(roundedCell(at, v128.load(trial, FACTORS))), ROUNDED);
  }
}

/** Follows `roundCell`. Up to four trials that rounded alike move together; the next overwrite any lanes left over. */
export function moveCell(start: usize, cell: usize, end: usize): void {
  const at = start + cell * groupSpan(cellValues);
  const row = cell * ROW_SPAN;
  for (let trial: usize = 0; trial < end; ) {
    const point = load<u32>(row + trial, ROUNDED);
    v128.store(row + trial, inline.always(pointsOnGrid(point, at, v128.load(trial, TRIAL_SCALES), 1, 2)), POINTS);
    const alike = i32x4.bitmask(i32x4.eq(v128.load(row + trial, ROUNDED), i32x4.splat(point)));
    trial += usize(ctz(~alike)) * FLOAT_BYTES;
  }
}

function sumFourTrials(start: usize, length: usize, trial: usize, values: usize, width: i32): void {
  let correlation = zeros();
  let energy = zeros();
  for (let first = start, row = trial; first < start + groupSpan(length); first += groupSpan(values), row += ROW_SPAN) {
    let points = v128.load(row, POINTS);
    for (let at = first; at < first + groupSpan(values); at += VECTOR_BYTES) {
      const coordinate = coordinateOf(points, width);
      const level = f32x4.add(f32x4.add(coordinate, coordinate), f32x4.splat(1));
      const weight = v128.load32_splat(at, WEIGHTS);
      correlation = f32x4.add(correlation, f32x4.mul(f32x4.mul(weight, v128.load32_splat(at, VALUES)), level));
      energy = f32x4.add(energy, f32x4.mul(f32x4.mul(weight, level), level));
      points = i32x4.shr_u(points, width);
    }
  }
  v128.store(trial, correlation, CORRELATIONS);
  v128.store(trial, energy, ENERGIES);
}

/** Fills CORRELATIONS and ENERGIES for each trial before `end`. */
export function sumTrials(start: usize, length: usize, end: usize): void {
  for (let trial: usize = 0; trial < end; trial += VECTOR_BYTES) {
    // Two copies, in each of which the shifts are constants.
    if (cellValues === 8) inline.always(sumFourTrials(start, length, trial, 8, 2));
    else inline.always(sumFourTrials(start, length, trial, 4, 3));
  }
}

export function pointOf(cell: usize, trial: usize): u32 {
  return load<u32>(cell * ROW_SPAN + trial, POINTS);
}

export function setPoint(cell: usize, trial: usize, point: u32): void {
  store<u32>(cell * ROW_SPAN + trial, point, POINTS);
}

/** Whether the cell had to move in that trial. */
export function isStray(cell: usize, trial: usize): bool {
  return load<u32>(cell * ROW_SPAN + trial, ROUNDED) !== pointOf(cell, trial);
}
