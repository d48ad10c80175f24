// The causes that show in the sums over a weight.

import { counted } from '../../text/phrases.js';
import type { Tally } from './compare-task.js';
import { cosineOf, hasLocalDamage, noiseShare } from './verdict.js';

/** Codes are a contract: add, never rename. */
export type CauseCode =
  | 'shape'
  | 'type'
  | 'bytes'
  | 'nan'
  | 'infinite'
  | 'all-zeros'
  | 'constant-offset'
  | 'constant-factor'
  | 'transposed'
  | 'permuted-heads'
  | 'swapped-gate-up'
  | 'swapped-weights'
  | 'reordered-experts'
  | 'local-damage';

export interface Cause {
  readonly cause: CauseCode;
  /** For people. */
  readonly explanation: string;
}

/** What is left of the squared error once a cause is undone: a trace, or noise and clearly less than before. */
const TRACE = 0.05 ** 2;
const CLEARLY_LESS = 0.65 ** 2;
/** An offset widens a quantized block's range, and so adds noise in proportion. */
const OFFSET_NOISE = 0.15 ** 2;
/** Unrelated weights also fit a factor, of zero. */
const LEAST_COSINE = 0.4;
/** A few values fit an offset or a factor by chance. */
const FEWEST_VALUES = 3;

/** All three are sums of squares. */
export function isExplained(residual: number, error: number, allowed: number): boolean {
  return error > 0 && (residual <= TRACE * error || (residual <= allowed && residual <= CLEARLY_LESS * error));
}

const rounded = (value: number): number => Number(value.toPrecision(3));

function nonFinite({ nanInA, nanInB, infiniteInA, infiniteInB }: Tally): Cause | undefined {
  const found = (inA: number, inB: number, what: string): string => {
    const [side, other, count] = inB > 0 ? ['B', 'A', inB] : ['A', 'B', inA];
    return `${side} is ${what} in ${counted(count, 'place')} where ${other} is not.`;
  };
  if (nanInA + nanInB > 0) return { cause: 'nan', explanation: found(nanInA, nanInB, 'NaN') };
  if (infiniteInA + infiniteInB === 0) return undefined;
  return {
    cause: 'infinite',
    explanation: `${found(infiniteInA, infiniteInB, 'infinite')} A cast may have overflowed.`,
  };
}

function offsetCause(offset: number): Cause {
  const shown = rounded(Math.abs(offset));
  const hint = Math.abs(shown - 1) < 0.02 ? ', as when a norm is shifted twice or never' : '';
  return { cause: 'constant-offset', explanation: `B is A ${offset > 0 ? 'plus' : 'minus'} ${shown}${hint}.` };
}

function offsetOrFactor(tally: Tally): Cause | undefined {
  const { count, errors, errorSquares, allowedSquares, squaresA, squaresB, products } = tally;
  if (count < FEWEST_VALUES) return undefined;
  const afterOffset = errorSquares - errors ** 2 / count;
  const afterFactor = squaresB - products ** 2 / squaresA;
  // Norms lie near one, where adding one and doubling look alike. The better fit wins.
  if (
    afterOffset <= afterFactor &&
    isExplained(afterOffset, errorSquares, allowedSquares + OFFSET_NOISE * errorSquares)
  )
    return offsetCause(errors / count);
  const fits =
    Math.abs(cosineOf(tally)) >= LEAST_COSINE && afterFactor <= Math.max(TRACE, noiseShare(tally)) * squaresB;
  if (!fits || afterFactor > CLEARLY_LESS * errorSquares) return undefined;
  const explanation = `B is A times ${rounded(products / squaresA)}, as when a scale is lost or applied twice.`;
  return { cause: 'constant-factor', explanation };
}

/** For a piece that is different. */
export function causeInSums(tally: Tally): Cause | undefined {
  const { count, squaresA, squaresB } = tally;
  if (count === 0) return { cause: 'bytes', explanation: 'The bytes differ. This type is not compared as numbers.' };
  const found = nonFinite(tally);
  if (found) return found;
  if (squaresA > 0 && squaresB > 0) return offsetOrFactor(tally);
  return { cause: 'all-zeros', explanation: `${squaresB === 0 ? 'B' : 'A'} is all zeros.` };
}

/** The last resort, for a piece whose mean error would pass. */
export function localDamage(tally: Tally): Cause | undefined {
  if (tally.errorSquares > tally.allowedSquares || !hasLocalDamage(tally)) return undefined;
  return { cause: 'local-damage', explanation: 'Most of it is close, but some rows are far off.' };
}
