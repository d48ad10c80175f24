// Candidate grids for a symmetric search, and the choice among them. See symmetric.ts for the terms.
import { where, zeros } from '../../vectors';

/** One grid, tried on a group: a value's level is the one nearest to value × factor. */
@unmanaged
export class Trial {
  factor: v128;
  correlation: v128;
  energy: v128;
  /** Set only by `bestTrial`. */
  scale: v128;

  static at(index: i32): Trial {
    return changetype<Trial>(TRIALS + index * offsetof<Trial>());
  }
}

const MOST_TRIALS = 20;
const TRIALS = memory.data(MOST_TRIALS * offsetof<Trial>(), 16);
const BEST = memory.data(offsetof<Trial>(), 16);

/**
 * The factor and scale of the trial with the least error in each lane. The earliest wins a tie.
 * The first trial has the scale 0 outside the lanes of `firstFits`.
 */
export function bestTrial(count: i32, firstFits: v128): Trial {
  const first = Trial.at(0);
  let bestFactor = first.factor;
  let bestScale = v128.and(f32x4.div(first.correlation, first.energy), firstFits);
  let bestGain = f32x4.mul(bestScale, first.correlation);
  for (let index = 1; index < count; index++) {
    const trial = Trial.at(index);
    const scale = f32x4.div(trial.correlation, trial.energy);
    const gains = f32x4.gt(f32x4.mul(trial.correlation, trial.correlation), f32x4.mul(bestGain, trial.energy));
    const better = v128.and(f32x4.gt(trial.energy, zeros()), gains);
    bestFactor = where(better, trial.factor, bestFactor);
    bestScale = where(better, scale, bestScale);
    bestGain = where(better, f32x4.mul(scale, trial.correlation), bestGain);
  }
  const best = changetype<Trial>(BEST);
  best.factor = bestFactor;
  best.scale = bestScale;
  return best;
}
