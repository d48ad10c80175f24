// Searches for value ≈ unit × multiple, with multiples from 0 to `highest`.
//
// It picks the best of nine grids, then moves one multiple at a time, as descent.ts does with levels. The two differ
// in what they allow: a value can be negative, and llama.cpp then keeps its multiple as a wrapped byte.
import { VECTOR_BYTES, where, zeros } from '../../vectors';
import { roundIntoLowBits, wrappedNearest } from '../rounding';
import { LEVELS, VALUES, WEIGHTS } from '../super-block';
import { correlationTerm, energyTerm, finishGroup, improvesFit, MOST_SWEEPS } from './symmetric';

const STRETCH_STEP: f32 = 0.1;
const STRETCH_STEPS = 4;

function cappedMultiple(exact: v128, highest: v128): v128 {
  return f32x4.pmin(wrappedNearest(exact), highest);
}

/** The nearest whole numbers, modulo 256. */
function asByte(multiple: v128): v128 {
  return f32x4.convert_i32x4_s(v128.and(roundIntoLowBits(multiple), i32x4.splat(0xff)));
}

function gridError(start: usize, end: usize, factor: v128, highest: v128, wraps: bool): v128 {
  const unit = f32x4.div(f32x4.splat(1), factor);
  let error = zeros();
  for (let at = start; at < end; at += VECTOR_BYTES) {
    const value = v128.load(at, VALUES);
    const exact = f32x4.mul(factor, value);
    const multiple = wraps ? asByte(exact) : cappedMultiple(exact, highest);
    error = f32x4.add(error, energyTerm(v128.load(at, WEIGHTS), f32x4.sub(value, f32x4.mul(unit, multiple))));
  }
  return error;
}

/** The grids put the largest value from 0.4 short of the highest multiple to 0.4 past it. */
function bestFactor(start: usize, end: usize, largest: v128, highest: v128): v128 {
  let best = f32x4.div(highest, largest);
  let bestError = gridError(start, end, best, highest, true);
  for (let steps = -STRETCH_STEPS; steps <= STRETCH_STEPS; steps++) {
    if (steps === 0) continue;
    const factor = f32x4.div(f32x4.add(f32x4.splat(STRETCH_STEP * f32(steps)), highest), largest);
    const error = gridError(start, end, factor, highest, false);
    best = where(f32x4.lt(error, bestError), factor, best);
    bestError = f32x4.pmin(bestError, error);
  }
  return best;
}

/** Starts from the grid of `factor`, leaves the multiples in LEVELS, and gives the units. */
function refineMultiples(start: usize, end: usize, factor: v128, highest: v128): v128 {
  let correlation = zeros();
  let energy = zeros();
  for (let at = start; at < end; at += VECTOR_BYTES) {
    const value = v128.load(at, VALUES);
    const multiple = cappedMultiple(f32x4.mul(factor, value), highest);
    correlation = f32x4.add(correlation, correlationTerm(v128.load(at, WEIGHTS), value, multiple));
    energy = f32x4.add(energy, energyTerm(v128.load(at, WEIGHTS), multiple));
    v128.store(at, asByte(multiple), LEVELS);
  }

  for (let sweep = 0, moved = true; moved && sweep < MOST_SWEEPS; sweep++) {
    moved = false;
    for (let at = start; at < end; at += VECTOR_BYTES) {
      const value = v128.load(at, VALUES);
      const weight = v128.load(at, WEIGHTS);
      const multiple = v128.load(at, LEVELS);
      // The sums without this value suggest a multiple for it.
      const restCorrelation = f32x4.sub(correlation, correlationTerm(weight, value, multiple));
      const restEnergy = f32x4.sub(energy, energyTerm(weight, multiple));
      const restFits = v128.and(f32x4.gt(restCorrelation, zeros()), f32x4.gt(restEnergy, zeros()));
      const proposal = cappedMultiple(f32x4.div(f32x4.mul(value, restEnergy), restCorrelation), highest);
      const newCorrelation = f32x4.add(restCorrelation, correlationTerm(weight, value, proposal));
      const newEnergy = f32x4.add(restEnergy, energyTerm(weight, proposal));
      const improves = improvesFit(newCorrelation, newEnergy, correlation, energy);
      const moves = v128.and(v128.and(restFits, f32x4.ne(proposal, multiple)), improves);
      if (!v128.any_true(moves)) continue;

      moved = true;
      energy = where(moves, newEnergy, energy);
      correlation = where(moves, newCorrelation, correlation);
      v128.store(at, where(moves, asByte(proposal), multiple), LEVELS);
    }
  }
  return v128.and(f32x4.div(correlation, energy), f32x4.gt(energy, zeros()));
}

/** Gives a group's units, and leaves its multiples in LEVELS. */
export function searchUnsigned(start: usize, end: usize, highestMultiple: f32): v128 {
  const highest = f32x4.splat(highestMultiple);
  let largest = zeros();
  for (let at = start; at < end; at += VECTOR_BYTES) largest = f32x4.pmax(largest, v128.load(at, VALUES));

  const refined = refineMultiples(start, end, bestFactor(start, end, largest, highest), highest);
  return finishGroup(start, end, largest, refined, zeros());
}
