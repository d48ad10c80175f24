// A symmetric search that tries grids of slightly different pitch.
import { FLOAT_BYTES, VECTOR_BYTES, zeros } from '../../vectors';
import { groupSpan, LEVELS, SCALES, SUPER_BLOCK_SPAN, VALUES, WEIGHTS } from '../super-block';
import { correlationTerm, energyTerm, finishGroup, nearestLevel, peakValues } from './symmetric';
import { bestTrial, Trial } from './trials';

const STRETCH_STEP: f32 = 0.1;
const STRETCH_STEPS = 9;
const STRETCH_TRIALS = 2 * STRETCH_STEPS + 1;
/** The first trials stretch by less than half a level, so that nothing rounds past the lowest. */
const SHORT_TRIALS = STRETCH_STEPS + 5;

/** No stretch comes first, then the others from the shortest up. */
function stretchOfTrial(trial: i32): f32 {
  if (trial === 0) return 0;
  const steps = trial - STRETCH_STEPS;
  return STRETCH_STEP * f32(steps > 0 ? steps : steps - 1);
}

const STRETCHES = memory.data(STRETCH_TRIALS * i32(FLOAT_BYTES), 16);
for (let trial = 0; trial < STRETCH_TRIALS; trial++) {
  store<f32>(usize(trial) * FLOAT_BYTES, stretchOfTrial(trial), STRETCHES);
}

/** NaN gets the level 0. */
function anyLevel(exact: v128, lowest: v128, highest: v128): v128 {
  return nearestLevel(v128.and(exact, f32x4.eq(exact, exact)), lowest, highest);
}

function sumOne(trial: Trial, start: usize, end: usize, lowest: v128, highest: v128): void {
  const factor = trial.factor;
  let correlation = zeros();
  let energy = zeros();
  for (let at = start; at < end; at += VECTOR_BYTES) {
    const value = v128.load(at, VALUES);
    const weight = v128.load(at, WEIGHTS);
    const level = anyLevel(f32x4.mul(factor, value), lowest, highest);
    correlation = f32x4.add(correlation, correlationTerm(weight, value, level));
    energy = f32x4.add(energy, energyTerm(weight, level));
  }
  trial.correlation = correlation;
  trial.energy = energy;
}

/** `isShort` is a constant once inlined, so that short trials do not pay for a clamp that they cannot reach. */
function finiteLevel(exact: v128, lowest: v128, highest: v128, isShort: bool): v128 {
  return isShort ? i32x4.min_s(f32x4.nearest(exact), highest) : nearestLevel(exact, lowest, highest);
}

/** For finite values. Two trials share their loads and a product, and each fills the other's waits. */
function sumPair(index: i32, start: usize, end: usize, lowest: v128, highest: v128, isShort: bool): void {
  const first = Trial.at(index);
  const second = Trial.at(index + 1);
  const firstFactor = first.factor;
  const secondFactor = second.factor;
  let firstCorrelation = zeros();
  let secondCorrelation = zeros();
  let firstEnergy = zeros();
  let secondEnergy = zeros();
  for (let at = start; at < end; at += VECTOR_BYTES) {
    const value = v128.load(at, VALUES);
    const weight = v128.load(at, WEIGHTS);
    const firstLevel = inline.always(finiteLevel(f32x4.mul(firstFactor, value), lowest, highest, isShort));
    const secondLevel = inline.always(finiteLevel(f32x4.mul(secondFactor, value), lowest, highest, isShort));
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

/** Scales are searched too, and where their own sums overflowed they are not finite. */
function areFinite(start: usize, end: usize): bool {
  let differences = zeros();
  for (let at = start; at < end; at += VECTOR_BYTES) {
    differences = v128.or(differences, f32x4.sub(v128.load(at, VALUES), v128.load(at, VALUES)));
  }
  return !v128.any_true(differences);
}

/** Fills a group's LEVELS, and gives its scales. Values that are not finite get the level 0. */
function stretchGroup(start: usize, end: usize, reach: f32): v128 {
  const lowest = f32x4.splat(-reach);
  const highest = f32x4.splat(reach - 1);
  const peak = peakValues(start, end);
  for (let index = 0; index < STRETCH_TRIALS; index++) {
    const stretch = v128.load32_splat(usize(index) * FLOAT_BYTES, STRETCHES);
    Trial.at(index).factor = f32x4.div(f32x4.sub(lowest, stretch), peak);
  }
  let index = 0;
  if (areFinite(start, end)) {
    for (; index < SHORT_TRIALS; index += 2) inline.always(sumPair(index, start, end, lowest, highest, true));
    for (; index + 1 < STRETCH_TRIALS; index += 2) inline.always(sumPair(index, start, end, lowest, highest, false));
  }
  for (; index < STRETCH_TRIALS; index++) sumOne(Trial.at(index), start, end, lowest, highest);

  const best = bestTrial(STRETCH_TRIALS, f32x4.ne(Trial.at(0).energy, zeros()));
  const factor = best.factor;
  for (let at = start; at < end; at += VECTOR_BYTES) {
    v128.store(at, anyLevel(f32x4.mul(factor, v128.load(at, VALUES)), lowest, highest), LEVELS);
  }
  return finishGroup(start, end, peak, best.scale, lowest);
}

/** Tries 19 grids, which put each sub-block's peak from 0.9 short of the lowest level to 0.9 past it. */
export function searchByStretching(length: usize, reach: f32): void {
  for (let group: usize = 0; group < SUPER_BLOCK_SPAN; group += groupSpan(length)) {
    const scales = inline.always(stretchGroup(group, group + groupSpan(length), reach));
    v128.store(group / length, scales, SCALES);
  }
}
