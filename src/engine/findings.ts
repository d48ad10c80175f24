import type { ValueRange } from '../encodings/kernels.js';
import { encodingOf } from '../encodings/registry.js';
import { type Warning, WeightsmithError } from '../errors.js';
import { counted } from '../text/phrases.js';

/** What converting some values found in them. */
export interface Findings extends ValueRange {
  /** Finite values that came out infinite or NaN. */
  readonly overflowed: number;
  /** Sums of squares over the sampled values, and over their errors. */
  readonly sampledSquares: number;
  readonly errorSquares: number;
}

export const NO_FINDINGS: Findings = {
  largest: 0,
  nan: 0,
  infinite: 0,
  overflowed: 0,
  sampledSquares: 0,
  errorSquares: 0,
};

export function addFindings(a: Findings, b: Findings): Findings {
  return {
    largest: Math.max(a.largest, b.largest),
    nan: a.nan + b.nan,
    infinite: a.infinite + b.infinite,
    overflowed: a.overflowed + b.overflowed,
    sampledSquares: a.sampledSquares + b.sampledSquares,
    errorSquares: a.errorSquares + b.errorSquares,
  };
}

export function relativeError({ sampledSquares, errorSquares }: Findings): number {
  return sampledSquares === 0 ? 0 : Math.sqrt(errorSquares / sampledSquares);
}

export function nonFiniteCount({ nan, infinite }: ValueRange): number {
  return nan + infinite;
}

function describeNonFinite({ nan, infinite }: ValueRange): string {
  const parts = [nan > 0 && counted(nan, 'NaN value'), infinite > 0 && counted(infinite, 'infinite value')];
  return parts.filter(Boolean).join(' and ');
}

export function nonFiniteWarning(tensor: string, range: ValueRange): Warning {
  return { code: 'non-finite', message: `Tensor ${tensor} has ${describeNonFinite(range)}.` };
}

/** Stops a run at the first unit that cannot be stored faithfully. `subject` names its file and tensor. */
export function checkFindings(subject: string, dtype: string, findings: Findings, keepsNonFinite: boolean): void {
  if (nonFiniteCount(findings) > 0 && !keepsNonFinite) {
    const keep = encodingOf(dtype).kind === 'float' ? ' If they are meant, pass --allow-non-finite.' : '';
    const remedy = `The model is probably damaged: download or export it again. \`inspect --stats\` lists every such tensor.${keep}`;
    throw new WeightsmithError('non-finite', `${subject} has at least ${describeNonFinite(findings)}. ${remedy}`);
  }
  if (findings.overflowed > 0) {
    const limit = dtype === 'F16' ? 'F16, which ends at 65504' : dtype;
    const remedy = dtype === 'BF16' ? 'Use --type f32.' : 'Use --type bf16 or f32.';
    const largest = Number(findings.largest.toPrecision(6));
    throw new WeightsmithError(
      'overflow',
      `${subject} has values as large as ${largest}, which overflow ${limit}. ${remedy}`,
    );
  }
}
