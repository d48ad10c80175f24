// A symmetric search that tries grids of slightly different pitch.
import { VECTOR_BYTES, zeros } from '../../vectors';
import { groupSpan, LEVELS, SCALES, SUPER_BLOCK_SPAN, VALUES, WEIGHTS } from '../super-block';
import { correlationTerm, energyTerm, finishGroup, nearestLevel, peakValues } from './symmetric';
import { bestTrial, Trial } from './trials';

const STRETCH_STEP: f32 = 0.1;
const STRETCH_STEPS = 9;
const STRETCH_TRIALS = 2 * STRETCH_STEPS + 1;

/** No stretch comes first, then the others from the shortest up. */
function stretchOfTrial(trial: i32): f32 {
  if (trial === 0) return 0;
  const steps = trial - STRETCH_STEPS;
  return STRETCH_STEP * f32(steps > 0 ? steps : steps - 1);
}

/** `mayBeNaN` is a constant once inlined, so that finite values do not pay for the test. */
function levelOf(exact: v128, lowest: v128, highest: v128, mayBeNaN: bool): v128 {
  return nearestLevel(mayBeNaN ? v128.and(exact, f32x4.eq(exact, exact)) : exact, lowest, highest);
}

/** Two trials share their loads and a product, and each fills the other's waits. */
function sumPair(
  first: Trial,
  second: Trial,
  start: usize,
  end: usize,
  lowest: v128,
  highest: v128,
  mayBeNaN: bool,
): void {
  const firstFactor = first.factor;
  const secondFactor = second.factor;
  let firstCorrelation = zeros();
  let secondCorrelation = zeros();
  let firstEnergy = zeros();
  let secondEnergy = zeros();
  for (let at = start; at < end; at += VECTOR_BYTES) {
    const value = v128.load(at, VALUES);
    const weight = v128.load(at, WEIGHTS);
    const firstLevel = levelOf(f32x4.mul(firstFactor, value), lowest, highest, mayBeNaN);
    const secondLevel = levelOf(f32x4.mul(secondFactor, value), lowest, highest, mayBeNaN);
    firstCorrelation = f32x4.add(firstCorrelation, correlationTerm(weight, value, firstLevel));
    secondCorrelation = f32x4.add(secondCorrelation, correlationTerm(weight, value, secondLevel));
    firstEnergy = f32x4.add(firstEnergy, energyTerm(weight, firstLevel));
    secondEnergy = f32x4.add(secondEnergy, energyTerm(weight, secondLevel));
  }
  first.correlation = firstCorrelation;
  first.energy = firstEnergy;
  second.correlation = secondCorrelation;
  second.energy = secondEnergy;
}

/** Fills a group's LEVELS, and gives its scales. Values that are not finite need `mayBeNaN`, and get the level 0. */
export function stretchGroup(start: usize, end: usize, reach: f32, mayBeNaN: bool): v128 {
  const lowest = f32x4.splat(-reach);
  const highest = f32x4.splat(reach - 1);
  const peak = peakValues(start, end);
  for (let index = 0; index < STRETCH_TRIALS; index++) {
    Trial.at(index).factor = f32x4.div(f32x4.splat(-(reach + stretchOfTrial(index))), peak);
  }
  // The count is odd, so the last pair has a spare trial, which is never read.
  for (let index = 0; index < STRETCH_TRIALS; index += 2) {
    inline.always(sumPair(Trial.at(index), Trial.at(index + 1), start, end, lowest, highest, mayBeNaN));
  }

  const best = bestTrial(STRETCH_TRIALS, f32x4.ne(Trial.at(0).energy, zeros()));
  const factor = best.factor;
  for (let at = start; at < end; at += VECTOR_BYTES) {
    v128.store(at, levelOf(f32x4.mul(factor, v128.load(at, VALUES)), lowest, highest, mayBeNaN), LEVELS);
  }
  return finishGroup(start, end, peak, best.scale, lowest);
}

/** Tries 19 grids, which put each sub-block's peak from 0.9 short of the lowest level to 0.9 past it. */
export function searchByStretching(length: usize, reach: f32): void {
  for (let group: usize = 0; group < SUPER_BLOCK_SPAN; group += groupSpan(length)) {
    const scales = inline.always(stretchGroup(group, group + groupSpan(length), reach, false));
    v128.store(group / length, scales, SCALES);
  }
}
