// The search of the IQ2 and IQ3 types.
//
// It tries a row of scales, each of which puts the peak near the top level. At each it moves every cell to the grid,
// and keeps the points that fit best; then it rounds once more, at their own least-squares scale.
import { lattice as searchNatively } from '../../native';
import { FLOAT_BYTES, VECTOR_BYTES, zeros } from '../../vectors';
import { searchUnsigned } from '../search/unsigned';
import {
  groupSpan,
  SCALES,
  SUPER_BLOCK_SPAN,
  SUPER_BLOCK_VALUES,
  subBlockStart,
  VALUES,
  WEIGHTS,
} from '../super-block';
import { keepPoint, NEIGHBOUR_WEIGHTS } from './cells';
import { cellValues, directory, LISTS, listEveryPoint, POINT_BYTES } from './neighbours';
import {
  CORRELATIONS,
  ENERGIES,
  FACTORS,
  isStray,
  moveCell,
  pointOf,
  roundCell,
  setPoint,
  sumTrials,
  TRIAL_SCALES,
  topLevel,
} from './odd-trials';
import { clearSigns, invertSigns, takeSigns } from './signs';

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
  steps: usize;
  step: f32;
  hasEvenSigns: bool;
  /** Whether the peak is the top of a fit to whole numbers up to 4, rather than the largest magnitude. */
  fitsPeak: bool;
  refit: Refit;
  /** A sub-block whose largest magnitude is below this is blank: its scale, indices and signs are zero. */
  negligible: f32;
}

/** native/request.h declares the same fields in the same order. Each is the setting or the address of that name. */
@unmanaged
class LatticeRequest {
  length: usize;
  steps: usize;
  step: f32;
  refit: Refit;
  cellValues: usize;
  values: usize;
  weights: usize;
  neighbourWeights: usize;
  peaks: usize;
  blanks: usize;
  directory: usize;
  lists: usize;
  scales: usize;
  points: usize;
}

const REQUEST = memory.data(offsetof<LatticeRequest>(), 16);
/** One u16 for each cell of the super-block. */
const FOUND_POINTS = memory.data(128, 16);
const SEARCH = memory.data(offsetof<OddSearch>(), 16);
// For each sub-block: what the trials put near the top level, and a mask of whether it is blank.
const PEAKS = memory.data(64, 16);
const BLANKS = memory.data(64, 16);

const NO_TRIAL = -1;

/** The settings that `searchOddLevels` follows. Set every one. */
export function oddSearch(): OddSearch {
  return changetype<OddSearch>(SEARCH);
}

export function isBlank(subBlock: usize): bool {
  return load<i32>(subBlock * FLOAT_BYTES, BLANKS) !== 0;
}

/** Fills a group's PEAKS and BLANKS, and its SCALES with those that stay if no trial fits at all. */
function prepareGroup(group: usize): void {
  const search = oddSearch();
  let peak = takeSigns(group, search.length, search.hasEvenSigns);
  let blank = f32x4.lt(peak, f32x4.splat(search.negligible));
  let scale = f32x4.div(peak, f32x4.splat(topLevel()));
  if (search.fitsPeak) {
    scale = searchUnsigned(group, group + groupSpan(search.length), 4);
    peak = f32x4.mul(scale, f32x4.splat(3));
    blank = v128.or(blank, f32x4.le(peak, zeros()));
  }
  v128.store(group / search.length, peak, PEAKS);
  v128.store(group / search.length, blank, BLANKS);
  v128.store(group / search.length, scale, SCALES);
}

function runTrials(start: usize, cells: usize, peak: f32, end: usize): void {
  const search = oddSearch();
  let steps = f32x4.sub(f32x4(0, 1, 2, 3), f32x4.splat(f32(search.steps)));
  for (let trial: usize = 0; trial < end; trial += VECTOR_BYTES) {
    const peakLevels = f32x4.add(f32x4.splat(topLevel()), f32x4.mul(steps, f32x4.splat(search.step)));
    const factors = f32x4.div(peakLevels, f32x4.splat(peak));
    v128.store(trial, factors, FACTORS);
    v128.store(trial, f32x4.div(f32x4.splat(1), factors), TRIAL_SCALES);
    steps = f32x4.add(steps, f32x4.splat(4));
  }
  for (let cell: usize = 0; cell < cells; cell++) roundCell(start, cell, end);
  for (let cell: usize = 0; cell < cells; cell++) moveCell(start, cell, end);
  sumTrials(start, search.length, end);
}

function fittedScale(trial: usize): f32 {
  return load<f32>(trial, CORRELATIONS) / load<f32>(trial, ENERGIES);
}

/** The earliest wins a tie. */
function bestTrial(end: usize): i32 {
  let best = NO_TRIAL;
  let bestGain: f32 = 0;
  for (let trial: usize = 0; trial < end; trial += FLOAT_BYTES) {
    const correlation = load<f32>(trial, CORRELATIONS);
    const energy = load<f32>(trial, ENERGIES);
    if (energy > 0 && correlation * correlation > bestGain * energy) {
      best = i32(trial);
      bestGain = fittedScale(trial) * correlation;
    }
  }
  return best;
}

/** A bit for each cell that is to be rounded again. */
function cellsToRefit(cells: usize, best: i32): i32 {
  const refit = oddSearch().refit;
  if (refit === Refit.Every) return -1;
  if (best === NO_TRIAL) return refit === Refit.Strays ? 0 : -1;
  let strays = 0;
  for (let cell: usize = 0; cell < cells; cell++) strays |= i32(isStray(cell, best)) << i32(cell);
  return refit === Refit.Strays || strays === 0 ? strays : -1;
}

/** Rounds some cells of the first trial again, at `scale`, and gives the scale that fits then. */
function refitCells(start: usize, cells: usize, chosen: i32, scale: f32): f32 {
  v128.store(FACTORS, f32x4.splat(1 / scale));
  v128.store(TRIAL_SCALES, f32x4.splat(scale));
  for (let cell: usize = 0; cell < cells; cell++) {
    if (((chosen >> i32(cell)) & 1) === 0) continue;
    roundCell(start, cell, FLOAT_BYTES);
    moveCell(start, cell, FLOAT_BYTES);
  }
  sumTrials(start, oddSearch().length, FLOAT_BYTES);
  return load<f32>(ENERGIES) > 0 ? fittedScale(0) : scale;
}

/** Gives the scale, which can be negative, and leaves the points as those of the first trial. */
function searchSubBlock(subBlock: usize, cells: usize): f32 {
  const start = subBlockStart(subBlock, oddSearch().length);
  const end = (oddSearch().steps * 2 + 1) * FLOAT_BYTES;
  runTrials(start, cells, load<f32>(subBlock * FLOAT_BYTES, PEAKS), end);
  const best = bestTrial(end);
  const scale = best === NO_TRIAL ? load<f32>(subBlock * FLOAT_BYTES, SCALES) : fittedScale(best);
  const chosen = cellsToRefit(cells, best);
  for (let cell: usize = 0; cell < cells; cell++) setPoint(cell, 0, best === NO_TRIAL ? 0 : pointOf(cell, best));
  return chosen !== 0 && scale > 0 ? refitCells(start, cells, chosen, scale) : scale;
}

/** Fills SCALES and FOUND_POINTS for the sub-blocks that are not blank. */
function searchSubBlocks(subBlocks: usize, cells: usize): void {
  for (let subBlock: usize = 0; subBlock < subBlocks; subBlock++) {
    if (isBlank(subBlock)) continue;
    store<f32>(subBlock * FLOAT_BYTES, searchSubBlock(subBlock, cells), SCALES);
    for (let cell: usize = 0; cell < cells; cell++) {
      store<u16>((subBlock * cells + cell) * POINT_BYTES, pointOf(cell, 0), FOUND_POINTS);
    }
  }
}

/** Gives the address of a request to do what `searchSubBlocks` does. */
function latticeRequest(): usize {
  const search = oddSearch();
  const request = changetype<LatticeRequest>(REQUEST);
  request.length = search.length;
  request.steps = search.steps;
  request.step = search.step;
  request.refit = search.refit;
  request.cellValues = cellValues;
  request.values = VALUES;
  request.weights = WEIGHTS;
  request.neighbourWeights = NEIGHBOUR_WEIGHTS;
  request.peaks = PEAKS;
  request.blanks = BLANKS;
  request.directory = directory;
  request.lists = LISTS;
  request.scales = SCALES;
  request.points = FOUND_POINTS;
  return REQUEST;
}

/** Reads VALUES and WEIGHTS. Fills SCALES and SIGNS, and keeps each cell's point. */
export function searchOddLevels(): void {
  const length = oddSearch().length;
  const cells = length / cellValues;
  for (let at: usize = 0; at < SUPER_BLOCK_SPAN; at += VECTOR_BYTES) {
    v128.store(at, f32x4.sqrt(v128.load(at, WEIGHTS)), NEIGHBOUR_WEIGHTS);
  }
  for (let group: usize = 0; group < SUPER_BLOCK_SPAN; group += groupSpan(length)) prepareGroup(group);

  const subBlocks = SUPER_BLOCK_VALUES / length;
  listEveryPoint();
  if (!searchNatively(latticeRequest())) searchSubBlocks(subBlocks, cells);

  for (let subBlock: usize = 0; subBlock < subBlocks; subBlock++) {
    const blank = isBlank(subBlock);
    const scale: f32 = blank ? 0 : load<f32>(subBlock * FLOAT_BYTES, SCALES);
    if (blank) clearSigns(subBlock, length);
    if (scale < 0) invertSigns(subBlock, length);
    store<f32>(subBlock * FLOAT_BYTES, abs(scale), SCALES);
    for (let cell = subBlock * cells; cell < (subBlock + 1) * cells; cell++) {
      // Every grid starts with the point 0.
      keepPoint(cell, blank ? 0 : load<u16>(cell * POINT_BYTES, FOUND_POINTS));
    }
  }
}
