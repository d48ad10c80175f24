// A symmetric search by coordinate descent, for grids of few levels.
import { VECTOR_BYTES, where, zeros } from '../../vectors';
import { clampSigned, wrappedNearest } from '../rounding';
import { groupSpan, LEVELS, SCALES, SUPER_BLOCK_SPAN, VALUES, WEIGHTS } from '../super-block';
import {
  correlationTerm,
  energyTerm,
  finishGroup,
  improvesFit,
  MOST_SWEEPS,
  nearestLevel,
  peakValues,
} from './symmetric';

function descendGroup(start: usize, end: usize, reach: f32): v128 {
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

  // A lane that has settled stays as it is while the others go on. So all can stop one lap after the last move.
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
      const suggested = f32x4.div(f32x4.mul(value, otherEnergy), otherCorrelation);
      const proposal = clampSigned(wrappedNearest(suggested), lowest, highest);
      const differs = v128.and(f32x4.gt(otherCorrelation, zeros()), f32x4.ne(proposal, level));
      // Moves are rare, and a predicted branch frees the next value from waiting for this division.
      if (!v128.any_true(differs)) continue;

      const newCorrelation = f32x4.add(otherCorrelation, correlationTerm(weight, value, proposal));
      const newEnergy = f32x4.add(otherEnergy, energyTerm(weight, proposal));
      const improves = improvesFit(newCorrelation, newEnergy, correlation, energy);
      const moves = v128.and(differs, v128.and(f32x4.gt(newEnergy, zeros()), improves));
      if (!v128.any_true(moves)) continue;

      v128.store(at, where(moves, proposal, level), LEVELS);
      correlation = where(moves, newCorrelation, correlation);
      energy = where(moves, newEnergy, energy);
      settledAt = at + VECTOR_BYTES;
      stop = end;
    }
  }
  const scale = v128.and(f32x4.div(correlation, energy), f32x4.gt(energy, zeros()));
  return finishGroup(start, end, peak, scale, lowest);
}

/** Starts with each peak on the lowest level, then moves one value at a time to the level that the others suggest. */
export function searchByDescent(length: usize, reach: f32): void {
  for (let group: usize = 0; group < SUPER_BLOCK_SPAN; group += groupSpan(length)) {
    v128.store(group / length, descendGroup(group, group + groupSpan(length), reach), SCALES);
  }
}
