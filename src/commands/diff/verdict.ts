import { LOCAL_SLACK, SMALLEST_WEIGHT } from './compare-spans.js';
import type { Noise, Tally } from './compare-task.js';

export type Verdict = 'identical' | 'close' | 'different';

/** The factor that best fits a sound quantization to its original is near one, or below. */
const LARGEST_GAIN = 1.5;

/** Errors are relative to A, or to B where A is all zeros. */
function relative(squares: number, { squaresA, squaresB }: Tally): number {
  const whole = squaresA || squaresB;
  return whole === 0 ? 0 : Math.sqrt(squares / whole);
}

export const relativeError = (tally: Tally): number => relative(tally.errorSquares, tally);
export const allowedError = (tally: Tally): number => relative(tally.allowedSquares, tally);

/** The allowed error's square, as a share of the values from which it was worked out. */
export const noiseShare = ({ allowedSquares, referenceSquares }: Tally): number => allowedSquares / referenceSquares;

export function cosineOf({ squaresA, squaresB, products, errorSquares }: Tally): number {
  if (errorSquares === 0) return 1;
  const cosine = products === 0 ? 0 : products / (Math.sqrt(squaresA) * Math.sqrt(squaresB));
  return Math.max(-1, Math.min(1, cosine));
}

function nonFiniteMismatches({ nanInA, nanInB, infiniteInA, infiniteInB }: Tally): number {
  return nanInA + nanInB + infiniteInA + infiniteInB;
}

/** Some scales are shared far beyond a span, so each may also have the error that the average span is allowed. */
export function hasLocalDamage({ spoiledRows, localExcess, allowedSquares, count }: Tally): boolean {
  return spoiledRows > 0 || localExcess > (LOCAL_SLACK ** 2 * allowedSquares) / count;
}

/** The coarsest grids are allowed as much error as zeros have, so values that have shrunk need a test of their own. */
function hasShrunk({ squaresA, squaresB, products, largestError }: Tally): boolean {
  const smaller = Math.min(squaresA, squaresB);
  return largestError > SMALLEST_WEIGHT && (smaller === 0 || products > LARGEST_GAIN * smaller);
}

export function verdictOf(tally: Tally, { grids }: Noise, tolerance: number | undefined): Verdict {
  const { count, errorSquares, allowedSquares, unequalUnits } = tally;
  const isBytes = count === 0;
  if (nonFiniteMismatches(tally) > 0 || (isBytes && unequalUnits > 0)) return 'different';
  if (errorSquares === 0 && unequalUnits === 0) return 'identical';
  if (tolerance !== undefined) return tolerance > 0 && relativeError(tally) <= tolerance ? 'close' : 'different';
  const isDamaged = errorSquares > allowedSquares || hasLocalDamage(tally) || (grids.length > 0 && hasShrunk(tally));
  return isDamaged ? 'different' : 'close';
}
