// What converting finds in the values, and the errors and warnings that follow from it.
import { type Warning, WeightsmithError } from '../errors.js';
import type { CastCounts, ValueRange } from '../kernels/kernels.js';
import type { Plan } from '../plan/plan.js';
import { encodingOf } from '../tensor/encoding.js';
import { counted } from '../text/phrases.js';

/** Any encoding counts in `overflowed` the finite values that came out infinite or NaN. Only a cast counts the others. */
export interface Findings extends ValueRange, Readonly<CastCounts> {
  /** Sums of squares over the sampled values, and over their errors. */
  readonly sampledSquares: number;
  readonly errorSquares: number;
  /** Blocks that the encoder wrote wrongly, to keep its reference's bytes. */
  readonly scrambled: number;
}

export type Sample = Pick<Findings, 'sampledSquares' | 'errorSquares'>;

export const NO_FINDINGS: Findings = {
  largest: 0,
  nan: 0,
  infinite: 0,
  overflowed: 0,
  exact: 0,
  rounded: 0,
  flushed: 0,
  sampledSquares: 0,
  errorSquares: 0,
  scrambled: 0,
};

/** Written out, since this runs for every chunk and spreading several objects is slow. */
export function findingsOf(
  range: ValueRange,
  counts: CastCounts = NO_FINDINGS,
  sample: Sample = NO_FINDINGS,
  scrambled = 0,
): Findings {
  return {
    largest: range.largest,
    nan: range.nan,
    infinite: range.infinite,
    overflowed: counts.overflowed,
    exact: counts.exact,
    rounded: counts.rounded,
    flushed: counts.flushed,
    sampledSquares: sample.sampledSquares,
    errorSquares: sample.errorSquares,
    scrambled,
  };
}

export function addFindings(a: Findings, b: Findings): Findings {
  return {
    largest: Math.max(a.largest, b.largest),
    nan: a.nan + b.nan,
    infinite: a.infinite + b.infinite,
    overflowed: a.overflowed + b.overflowed,
    exact: a.exact + b.exact,
    rounded: a.rounded + b.rounded,
    flushed: a.flushed + b.flushed,
    sampledSquares: a.sampledSquares + b.sampledSquares,
    errorSquares: a.errorSquares + b.errorSquares,
    scrambled: a.scrambled + b.scrambled,
  };
}

export function relativeError({ sampledSquares, errorSquares }: Findings): number {
  return sampledSquares === 0 ? 0 : Math.sqrt(errorSquares / sampledSquares);
}

export function nonFiniteCount({ nan, infinite }: ValueRange): number {
  return nan + infinite;
}

function describeNonFinite({ nan, infinite }: ValueRange): string {
  const phrases = [nan > 0 && counted(nan, 'NaN value'), infinite > 0 && counted(infinite, 'infinite value')];
  return phrases.filter(Boolean).join(' and ');
}

export function nonFiniteWarning(tensor: string, range: ValueRange): Warning {
  return { code: 'non-finite', message: `Tensor ${tensor} has ${describeNonFinite(range)}.` };
}

export type ValuePolicy = Pick<Plan, 'keepsNonFinite' | 'overflow'>;

/** Stops a run at the first unit that cannot be stored faithfully. `subject` names its file and tensor. */
export function checkFindings(subject: string, dtype: string, findings: Findings, policy: ValuePolicy): void {
  const { keepsNonFinite, overflow } = policy;
  if (nonFiniteCount(findings) > 0 && !keepsNonFinite) {
    const keep = encodingOf(dtype).kind === 'float' ? ' If they are meant, pass --allow-non-finite.' : '';
    const remedy = `The model is probably damaged: download or export it again. \`inspect --stats\` lists every such tensor.${keep}`;
    throw new WeightsmithError('non-finite', `${subject} has at least ${describeNonFinite(findings)}. ${remedy}`);
  }
  if (findings.overflowed > 0 && (overflow ?? 'error') === 'error') {
    const limit = dtype === 'F16' ? 'F16, which ends at 65504' : dtype;
    const wider = dtype === 'BF16' ? 'f32' : 'bf16 or f32';
    const remedy = overflow ? `Keep the model in ${wider}, or pass --overflow clamp.` : `Use --type ${wider}.`;
    const largest = Number(findings.largest.toPrecision(6));
    const message = `${subject} has values as large as ${largest}, which overflow ${limit}. ${remedy}`;
    throw new WeightsmithError('overflow', message);
  }
}
