// A symmetric search that tries grids of slightly different pitch.
import { VECTOR_BYTES, where, zeros } from '../../vectors';
import { groupSpan, LEVELS, SUPER_BLOCK_SPAN, VALUES, WEIGHTS } from '../super-block';
import { correlationTerm, energyTerm, finishGroup, nearestLevel, peakValues } from './symmetric';

const STRETCH_STEP: f32 = 0.1;
const STRETCH_STEPS = 9;
const STRETCH_TRIALS = 2 * STRETCH_STEPS + 1;

/** One stretch of the grid, tried on a group. */
@unmanaged
class Trial {
  factor: v128;
  correlation: v128;
  energy: v128;
}

/** Trials are summed in pairs, so there is a spare one. */
const TRIALS = memory.data((STRETCH_TRIALS + 1) * offsetof<Trial>(), 16);

/** No stretch comes first, then the others from the shortest up. The earliest wins a tie. */
function stretchOfTrial(trial: i32): f32 {
  if (trial === 0) return 0;
  const steps = trial - STRETCH_STEPS;
  return STRETCH_STEP * f32(steps > 0 ? steps : steps - 1);
}

function trialAt(index: i32): Trial {
  return changetype<Trial>(TRIALS + index * offsetof<Trial>());
}

/** Two trials share their loads and a product, and each fills the other's waits. */
function sumPair(first: Trial, second: Trial, start: usize, end: usize, lowest: v128, highest: v128): void {
  const firstFactor = first.factor;
  const secondFactor = second.factor;
  let firstCorrelation = zeros();
  let secondCorrelation = zeros();
  let firstEnergy = zeros();
  let secondEnergy = zeros();
  for (let at = start; at < end; at += VECTOR_BYTES) {
    const value = v128.load(at, VALUES);
    const weight = v128.load(at, WEIGHTS);
    const firstLevel = nearestLevel(f32x4.mul(firstFactor, value), lowest, highest);
    const secondLevel = nearestLevel(f32x4.mul(secondFactor, value), lowest, highest);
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

function scaleOf(trial: Trial): v128 {
  return v128.and(f32x4.div(trial.correlation, trial.energy), f32x4.ne(trial.energy, zeros()));
}

function stretchGroup(start: usize, length: usize, reach: f32): void {
  const end = start + groupSpan(length);
  const lowest = f32x4.splat(-reach);
  const highest = f32x4.splat(reach - 1);
  const peak = peakValues(start, end);
  for (let index = 0; index < STRETCH_TRIALS; index++) {
    trialAt(index).factor = f32x4.div(f32x4.splat(-(reach + stretchOfTrial(index))), peak);
  }
  for (let index = 0; index < STRETCH_TRIALS; index += 2) {
    sumPair(trialAt(index), trialAt(index + 1), start, end, lowest, highest);
  }

  let bestFactor = trialAt(0).factor;
  let bestScale = scaleOf(trialAt(0));
  let bestGain = f32x4.mul(bestScale, trialAt(0).correlation);
  for (let index = 1; index < STRETCH_TRIALS; index++) {
    const trial = trialAt(index);
    const scale = scaleOf(trial);
    const gains = f32x4.gt(f32x4.mul(trial.correlation, trial.correlation), f32x4.mul(bestGain, trial.energy));
    const better = v128.and(f32x4.gt(trial.energy, zeros()), gains);
    bestFactor = where(better, trial.factor, bestFactor);
    bestScale = where(better, scale, bestScale);
    bestGain = where(better, f32x4.mul(scale, trial.correlation), bestGain);
  }

  for (let at = start; at < end; at += VECTOR_BYTES) {
    v128.store(at, nearestLevel(f32x4.mul(bestFactor, v128.load(at, VALUES)), lowest, highest), LEVELS);
  }
  finishGroup(start, length, peak, bestScale, lowest);
}

/** Tries 19 grids, which put each sub-block's peak from 0.9 short of the lowest level to 0.9 past it. */
export function searchByStretching(length: usize, reach: f32): void {
  for (let group: usize = 0; group < SUPER_BLOCK_SPAN; group += groupSpan(length)) stretchGroup(group, length, reach);
}
