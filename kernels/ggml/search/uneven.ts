// A symmetric search on the uneven grid. Its products are in another order than those of the even grids.
import { VECTOR_BYTES, zeros } from '../../vectors';
import { BLOCK_VALUES } from '../block-scales';
import { storeScaled } from '../codes';
import { groupSpan, LEVELS, SCALES, SUPER_BLOCK_SPAN, VALUES, WEIGHTS } from '../super-block';
import { GRID, LOWEST_LEVEL, nearestCodes } from '../uneven-grid';
import { isNegligible, peakValues } from './symmetric';
import { bestTrial, Trial } from './trials';

const STRETCH_STEPS = 7;
const TRIALS = 2 * STRETCH_STEPS + 2;
const LOOKUP_SPAN: usize = 4 * VECTOR_BYTES;

function sumTrial(trial: Trial, start: usize, end: usize): void {
  const factor = trial.factor;
  for (let at = start; at < end; at += LOOKUP_SPAN) {
    const levels = i8x16.swizzle(v128.load(GRID), inline.always(nearestCodes(VALUES + at, factor)));
    inline.always(storeScaled(LEVELS + at, levels, f32x4.splat(1)));
  }
  let correlation = zeros();
  let energy = zeros();
  for (let at = start; at < end; at += VECTOR_BYTES) {
    const level = v128.load(at, LEVELS);
    const weighted = f32x4.mul(v128.load(at, WEIGHTS), level);
    correlation = f32x4.add(correlation, f32x4.mul(weighted, v128.load(at, VALUES)));
    energy = f32x4.add(energy, f32x4.mul(weighted, level));
  }
  trial.correlation = correlation;
  trial.energy = energy;
}

function searchGroup(start: usize, end: usize): v128 {
  const peak = peakValues(start, end);
  Trial.at(0).factor = f32x4.div(f32x4.splat(1), f32x4.div(peak, f32x4.splat(-LOWEST_LEVEL)));
  for (let index = 1; index < TRIALS; index++) {
    Trial.at(index).factor = f32x4.div(f32x4.splat(LOWEST_LEVEL + f32(index - 1 - STRETCH_STEPS)), peak);
  }
  for (let index = 0; index < TRIALS; index++) sumTrial(Trial.at(index), start, end);
  return v128.andnot(bestTrial(TRIALS, f32x4.gt(Trial.at(0).energy, zeros())).scale, isNegligible(peak));
}

/** Fills SCALES for sub-blocks of 32. It tries each peak at +127, then at every whole number from −134 to −120. */
export function searchUneven(): void {
  for (let group: usize = 0; group < SUPER_BLOCK_SPAN; group += groupSpan(BLOCK_VALUES)) {
    v128.store(group / BLOCK_VALUES, searchGroup(group, group + groupSpan(BLOCK_VALUES)), SCALES);
  }
}
