// The search of the IQ2 and IQ3 types, for   magnitude ≈ scale × level,   where   level = 2 × coordinate + 1.
//
// It tries a row of scales, each of which puts the peak near the top level. At each it moves every cell to the grid,
// and keeps the points that fit best; then it rounds once more, at their own least-squares scale. That the decoders'
// levels are not quite these odd numbers is part of the format. ../search/symmetric.ts has the terms.
import { VECTOR_BYTES, where, zeros } from '../../vectors';
import { searchUnsigned } from '../search/unsigned';
import { groupSpan, SCALES, SUPER_BLOCK_SPAN, VALUES, WEIGHTS } from '../super-block';
import { CELLS_SPAN, coordinateOf, keepIndices, moveToGrid, NEIGHBOUR_WEIGHTS, OFFSETS, POINTS, STRAYS } from './cells';
import { nearestHalf } from './multiples';
import { cellValues, coordinateBits } from './neighbours';
import { keepSigns, takeSigns } from './signs';

/** Which cells the last rounding applies to. A stray is a cell that had to move in the best trial. */
export enum Refit {
  Every,
  Strays,
  EveryIfAnyStray,
}

/** How one type searches. */
@unmanaged
export class OddSearch {
  /** The values of a sub-block. */
  length: usize;
  /** The trials on each side of the middle one, and how far apart they put the peak. */
  steps: i32;
  step: f32;
  hasEvenSigns: bool;
  /** Whether the peak is the top of a fit to whole numbers up to 4, rather than the largest magnitude. */
  fitsPeak: bool;
  refit: Refit;
  /** A sub-block whose largest magnitude is below this is blank: its scale, indices and signs are zero. */
  negligible: f32;
}

const SEARCH = memory.data(offsetof<OddSearch>(), 16);
/** A mask for each sub-block. */
export const BLANKS = memory.data(64, 16);

const BEST_POINTS = memory.data(i32(CELLS_SPAN), 64);
const BEST_STRAYS = memory.data(i32(CELLS_SPAN), 64);

// What `sumPoints` found.
let correlation = zeros();
let energy = zeros();

/** The settings that `searchOddLevels` follows. Set every one. */
export function oddSearch(): OddSearch {
  return changetype<OddSearch>(SEARCH);
}

function highestCoordinate(): i32 {
  return cellValues === 8 ? 2 : 7;
}

function topLevel(): f32 {
  return 2 * f32(highestCoordinate()) + 1;
}

/** Fills POINTS and STRAYS. `factor` and `scale` are reciprocals, of which either may have been rounded. */
function placeCells(start: usize, end: usize, factor: v128, scale: v128): void {
  const highest = i32x4.splat(highestCoordinate());
  const width = coordinateBits();
  const cellSpan = groupSpan(cellValues);
  for (let first = start, cell: usize = 0; first < end; first += cellSpan, cell += VECTOR_BYTES) {
    let points = zeros();
    for (let after = first + cellSpan; after > first; after -= VECTOR_BYTES) {
      const level = f32x4.mul(factor, v128.load(after - VECTOR_BYTES, VALUES));
      points = v128.or(i32x4.shl(points, width), nearestHalf(level, highest));
    }
    v128.store(cell, points, POINTS);
  }
  // With an offset of a half, this gives the same products.
  moveToGrid(start, end, f32x4.add(scale, scale));
}

function sumPoints(start: usize, end: usize, cells: usize): void {
  const width = coordinateBits();
  const cellSpan = groupSpan(cellValues);
  let correlationSum = zeros();
  let energySum = zeros();
  for (let first = start; first < end; first += cellSpan, cells += VECTOR_BYTES) {
    let points = v128.load(cells);
    for (let at = first; at < first + cellSpan; at += VECTOR_BYTES) {
      const coordinate = coordinateOf(points, width);
      const level = f32x4.add(f32x4.add(coordinate, coordinate), f32x4.splat(1));
      const weight = v128.load(at, WEIGHTS);
      correlationSum = f32x4.add(correlationSum, f32x4.mul(f32x4.mul(weight, v128.load(at, VALUES)), level));
      energySum = f32x4.add(energySum, f32x4.mul(f32x4.mul(weight, level), level));
      points = i32x4.shr_u(points, width);
    }
  }
  correlation = correlationSum;
  energy = energySum;
}

function keepWhere(better: v128, cellsSpan: usize): void {
  for (let cell: usize = 0; cell < cellsSpan; cell += VECTOR_BYTES) {
    v128.store(cell, where(better, v128.load(cell, POINTS), v128.load(cell, BEST_POINTS)), BEST_POINTS);
    v128.store(cell, where(better, v128.load(cell, STRAYS), v128.load(cell, BEST_STRAYS)), BEST_STRAYS);
  }
}

/** Fills BEST_POINTS and BEST_STRAYS, and gives their scale. Where no trial fits at all, `scale` stays. */
function runTrials(start: usize, end: usize, peak: v128, scale: v128): v128 {
  const search = oddSearch();
  memory.fill(BEST_POINTS, 0, CELLS_SPAN);
  memory.fill(BEST_STRAYS, search.refit === Refit.EveryIfAnyStray ? 0xff : 0, CELLS_SPAN);
  let bestGain = zeros();
  for (let steps = -search.steps; steps <= search.steps; steps++) {
    const factor = f32x4.div(f32x4.splat(topLevel() + f32(steps) * search.step), peak);
    placeCells(start, end, factor, f32x4.div(f32x4.splat(1), factor));
    sumPoints(start, end, POINTS);
    const gains = f32x4.gt(f32x4.mul(correlation, correlation), f32x4.mul(bestGain, energy));
    const better = v128.and(f32x4.gt(energy, zeros()), gains);
    const fitted = f32x4.div(correlation, energy);
    scale = where(better, fitted, scale);
    bestGain = where(better, f32x4.mul(fitted, correlation), bestGain);
    keepWhere(better, (end - start) / cellValues);
  }
  return scale;
}

/** Rounds again at `scale`, leaves the final points in POINTS, and gives their scale. */
function refitCells(start: usize, end: usize, scale: v128): v128 {
  const refit = oddSearch().refit;
  const cellsSpan = (end - start) / cellValues;
  let refits = i32x4.splat(refit === Refit.Every ? -1 : 0);
  for (let cell: usize = 0; cell < cellsSpan; cell += VECTOR_BYTES)
    refits = v128.or(refits, v128.load(cell, BEST_STRAYS));
  refits = v128.and(refits, f32x4.gt(scale, zeros()));

  placeCells(start, end, f32x4.div(f32x4.splat(1), scale), scale);
  for (let cell: usize = 0; cell < cellsSpan; cell += VECTOR_BYTES) {
    const moves = refit === Refit.Strays ? v128.and(refits, v128.load(cell, BEST_STRAYS)) : refits;
    v128.store(cell, where(moves, v128.load(cell, POINTS), v128.load(cell, BEST_POINTS)), POINTS);
  }
  sumPoints(start, end, POINTS);
  return where(v128.and(refits, f32x4.gt(energy, zeros())), f32x4.div(correlation, energy), scale);
}

function searchGroup(group: usize): void {
  const search = oddSearch();
  const end = group + groupSpan(search.length);
  let peak = takeSigns(group, end, search.hasEvenSigns);
  let blank = f32x4.lt(peak, f32x4.splat(search.negligible));
  let scale = f32x4.div(peak, f32x4.splat(topLevel()));
  if (search.fitsPeak) {
    scale = searchUnsigned(group, end, 4);
    peak = f32x4.mul(scale, f32x4.splat(3));
    blank = v128.or(blank, f32x4.le(peak, zeros()));
  }
  scale = refitCells(group, end, runTrials(group, end, peak, scale));

  keepIndices(group, search.length, blank);
  keepSigns(group, search.length, f32x4.lt(scale, zeros()), blank);
  v128.store(group / search.length, v128.andnot(f32x4.abs(scale), blank), SCALES);
  v128.store(group / search.length, blank, BLANKS);
}

/** Reads VALUES and WEIGHTS. Fills SCALES, INDICES, SIGNS and BLANKS. */
export function searchOddLevels(): void {
  for (let at: usize = 0; at < SUPER_BLOCK_SPAN; at += VECTOR_BYTES) {
    v128.store(at, f32x4.sqrt(v128.load(at, WEIGHTS)), NEIGHBOUR_WEIGHTS);
  }
  for (let cell: usize = 0; cell < CELLS_SPAN; cell += VECTOR_BYTES) v128.store(cell, f32x4.splat(0.5), OFFSETS);
  const span = groupSpan(oddSearch().length);
  for (let group: usize = 0; group < SUPER_BLOCK_SPAN; group += span) searchGroup(group);
}
