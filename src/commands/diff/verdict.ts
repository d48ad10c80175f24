// What the sums over a piece show: whether it is identical, close or different, and some causes of a difference.
import { counted } from '../../text/phrases.js';
import type { Noise } from './noise.js';
import { LOCAL_SLACK, SMALLEST_WEIGHT, type Tally } from './tally.js';

export type Verdict = 'identical' | 'close' | 'different';

export interface WeightComparison {
  /** As A stores it, or B if only B does. */
  readonly name: string;
  readonly status: Verdict | 'only-in-a' | 'only-in-b';
  /** The RMS of B − A over that of A, of the finite values. Null where no numbers were compared. */
  readonly relativeError: number | null;
  readonly largestError?: number;
  readonly cosine?: number;
  /** The relative error up to which it is close. */
  readonly allowedError?: number;
  readonly nameInB?: string;
  readonly dtypeA?: string;
  readonly dtypeB?: string;
  readonly cause?: CauseCode;
  /** The cause, for people. */
  readonly explanation?: string;
  /** Set where only one side has it, and that is no fault. It says why. */
  readonly leftOut?: string;
}

export function isMismatch({ status, leftOut }: WeightComparison): boolean {
  return status !== 'identical' && status !== 'close' && leftOut === undefined;
}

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

/** Some scales are shared far beyond a span, so each may also have the error that the average span is allowed. */
function hasLocalDamage({ spoiledRows, localExcess, allowedSquares, count }: Tally): boolean {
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
  if (nonFinite(tally) || (isBytes && unequalUnits > 0)) return 'different';
  if (errorSquares === 0 && unequalUnits === 0) return 'identical';
  if (tolerance !== undefined) return tolerance > 0 && relativeError(tally) <= tolerance ? 'close' : 'different';
  const isDamaged = errorSquares > allowedSquares || hasLocalDamage(tally) || (grids.length > 0 && hasShrunk(tally));
  return isDamaged ? 'different' : 'close';
}

/** Codes are a contract: add, never rename. */
type CauseCode =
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
  const explanation = `${found(infiniteInA, infiniteInB, 'infinite')} A cast may have overflowed.`;
  return { cause: 'infinite', explanation };
}

function offsetOrFactor(tally: Tally): Cause | undefined {
  const { count, errors, errorSquares, allowedSquares, squaresA, squaresB, products } = tally;
  if (count < FEWEST_VALUES) return undefined;
  const afterOffset = errorSquares - errors ** 2 / count;
  const afterFactor = squaresB - products ** 2 / squaresA;
  // Norms lie near one, where adding one and doubling look alike. The better fit wins.
  const allowed = allowedSquares + OFFSET_NOISE * errorSquares;
  if (afterOffset <= afterFactor && isExplained(afterOffset, errorSquares, allowed)) {
    const offset = rounded(Math.abs(errors / count));
    const hint = Math.abs(offset - 1) < 0.02 ? ', as when a norm is shifted twice or never' : '';
    return { cause: 'constant-offset', explanation: `B is A ${errors > 0 ? 'plus' : 'minus'} ${offset}${hint}.` };
  }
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
