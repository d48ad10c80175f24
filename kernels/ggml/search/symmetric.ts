// Searches for value ≈ scale × level, with levels from −reach to reach − 1.
//
// For given levels, the weighted least-squares scale is correlation / energy, and the error falls as
// correlation² / energy grows, where
//
//   correlation = Σ weight × value × level        energy = Σ weight × level²
//
// Both searches read VALUES and WEIGHTS, and write SCALES and LEVELS. The order of every product is llama.cpp's.
import { VECTOR_BYTES, where, zeros } from '../../vectors';
import { nearestLevel, wrappedLevel } from '../rounding';
import { groupSpan, LEVELS, SCALES, SUPER_BLOCK_SPAN, VALUES, WEIGHTS } from '../super-block';

/** A sub-block, or a set of scales, whose magnitudes are all below this counts as zero. */
export const NEGLIGIBLE: f32 = 1e-15;

const STRETCH_STEP: f32 = 0.1;
const STRETCH_STEPS = 9;
const MOST_SWEEPS = 5;

/** In each lane, the first value that lies farthest from zero, with its sign. */
function peakValues(start: usize, end: usize): v128 {
  let peak = zeros();
  let magnitude = zeros();
  for (let at = start; at < end; at += VECTOR_BYTES) {
    const value = v128.load(at, VALUES);
    peak = where(f32x4.gt(f32x4.abs(value), magnitude), value, peak);
    magnitude = f32x4.pmax(magnitude, f32x4.abs(value));
  }
  return peak;
}

function correlationTerm(weight: v128, value: v128, level: v128): v128 {
  return f32x4.mul(f32x4.mul(weight, value), level);
}

function energyTerm(weight: v128, level: v128): v128 {
  return f32x4.mul(f32x4.mul(weight, level), level);
}

/** Gives negligible sub-blocks the scale 0 and the lowest level, whatever their search found. */
function finishGroup(start: usize, length: usize, peak: v128, scale: v128, lowest: v128): void {
  const negligible = f32x4.lt(f32x4.abs(peak), f32x4.splat(NEGLIGIBLE));
  v128.store(start / length, v128.andnot(scale, negligible), SCALES);
  if (!v128.any_true(negligible)) return;
  for (let at = start; at < start + groupSpan(length); at += VECTOR_BYTES) {
    v128.store(at, where(negligible, lowest, v128.load(at, LEVELS)), LEVELS);
  }
}

/** No stretch comes first, then the others from the shortest up. The earliest wins a tie. */
function stretchOfTrial(trial: i32): f32 {
  if (trial === 0) return 0;
  const steps = trial - STRETCH_STEPS;
  return STRETCH_STEP * f32(steps > 0 ? steps : steps - 1);
}

function stretchGroup(start: usize, length: usize, reach: f32): void {
  const end = start + groupSpan(length);
  const lowest = f32x4.splat(-reach);
  const highest = f32x4.splat(reach - 1);
  const peak = peakValues(start, end);
  let bestFactor = zeros();
  let bestScale = zeros();
  let bestGain = zeros();

  for (let trial = 0; trial <= 2 * STRETCH_STEPS; trial++) {
    const factor = f32x4.div(f32x4.splat(-(reach + stretchOfTrial(trial))), peak);
    let correlation = zeros();
    let energy = zeros();
    for (let at = start; at < end; at += VECTOR_BYTES) {
      const value = v128.load(at, VALUES);
      const weight = v128.load(at, WEIGHTS);
      const level = nearestLevel(f32x4.mul(factor, value), lowest, highest);
      correlation = f32x4.add(correlation, correlationTerm(weight, value, level));
      energy = f32x4.add(energy, energyTerm(weight, level));
    }

    const scale = v128.and(f32x4.div(correlation, energy), f32x4.ne(energy, zeros()));
    const gains = f32x4.gt(f32x4.mul(correlation, correlation), f32x4.mul(bestGain, energy));
    const better = trial === 0 ? i32x4.splat(-1) : v128.and(f32x4.gt(energy, zeros()), gains);
    bestFactor = where(better, factor, bestFactor);
    bestScale = where(better, scale, bestScale);
    bestGain = where(better, f32x4.mul(scale, correlation), bestGain);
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

function descendGroup(start: usize, length: usize, reach: f32): void {
  const end = start + groupSpan(length);
  const lowest = f32x4.splat(-reach);
  const highest = f32x4.splat(reach - 1);
  const peak = peakValues(start, end);
  const factor = f32x4.div(lowest, peak);
  let correlation = zeros();
  let energy = zeros();
  for (let at = start; at < end; at += VECTOR_BYTES) {
    const level = nearestLevel(f32x4.mul(factor, v128.load(at, VALUES)), lowest, highest);
    v128.store(at, level, LEVELS);
    correlation = f32x4.add(correlation, correlationTerm(v128.load(at, WEIGHTS), v128.load(at, VALUES), level));
    energy = f32x4.add(energy, energyTerm(v128.load(at, WEIGHTS), level));
  }

  // A lane that has settled stays as it is while the others go on. All have once a whole lap moves nothing.
  let settledAt = end;
  for (let sweep = 0; sweep < MOST_SWEEPS; sweep++) {
    let stop = settledAt;
    settledAt = start;
    for (let at = start; at < stop; at += VECTOR_BYTES) {
      const value = v128.load(at, VALUES);
      const weight = v128.load(at, WEIGHTS);
      const level = v128.load(at, LEVELS);
      const otherCorrelation = f32x4.sub(correlation, correlationTerm(weight, value, level));
      const otherEnergy = f32x4.sub(energy, energyTerm(weight, level));
      const proposal = wrappedLevel(f32x4.div(f32x4.mul(value, otherEnergy), otherCorrelation), lowest, highest);
      const differs = v128.and(f32x4.gt(otherCorrelation, zeros()), f32x4.ne(proposal, level));
      // Moves are rare, and a predicted branch frees the next value from waiting for this division.
      if (!v128.any_true(differs)) continue;

      const newCorrelation = f32x4.add(otherCorrelation, correlationTerm(weight, value, proposal));
      const newEnergy = f32x4.add(otherEnergy, energyTerm(weight, proposal));
      const newGain = f32x4.mul(f32x4.mul(newCorrelation, newCorrelation), energy);
      const oldGain = f32x4.mul(f32x4.mul(correlation, correlation), newEnergy);
      const moves = v128.and(differs, v128.and(f32x4.gt(newEnergy, zeros()), f32x4.gt(newGain, oldGain)));
      if (!v128.any_true(moves)) continue;

      v128.store(at, where(moves, proposal, level), LEVELS);
      correlation = where(moves, newCorrelation, correlation);
      energy = where(moves, newEnergy, energy);
      settledAt = at + VECTOR_BYTES;
      stop = end;
    }
  }
  finishGroup(start, length, peak, v128.and(f32x4.div(correlation, energy), f32x4.gt(energy, zeros())), lowest);
}

/** Starts with each peak on the lowest level, then moves one value at a time to the level that the others suggest. */
export function searchByDescent(length: usize, reach: f32): void {
  for (let group: usize = 0; group < SUPER_BLOCK_SPAN; group += groupSpan(length)) descendGroup(group, length, reach);
}
