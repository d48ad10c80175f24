// Measures the error between two arrays of f32, and beside it the error that their encodings explain.
import type { Kernels, PairSums } from '../encodings/kernels.js';
import { byteLength, LARGEST_BLOCK } from '../encodings/registry.js';
import type { Rounding } from './compare-rounding.js';
import { addSums, emptyTally, type Noise, type Tally } from './compare-task.js';

/** Damage to a few rows vanishes in a large weight's mean, so spans of about this many values are judged too. */
const SPAN_VALUES = 2048;
/** A span has too few blocks for their errors to even out, so it may have this many times its allowance. */
export const LOCAL_SLACK = 2.5;

/** One outlier that was given up can outweigh all of a fine grid's other errors. */
const OUTLIER_SHARE = 1 / 2;

/** Addresses of `count` f32. */
interface Floats {
  readonly a: number;
  readonly b: number;
  readonly count: number;
}

/** Whole rows where they are short or each has one scale, and otherwise whole blocks. */
function spanLength({ grids }: Noise, columns: number): number {
  const hasOddBlocks = grids.some(({ block }) => Number.isFinite(block) && LARGEST_BLOCK % block !== 0);
  return hasOddBlocks || columns < SPAN_VALUES ? Math.ceil(SPAN_VALUES / columns) * columns : SPAN_VALUES;
}

/** Counts the places where a value is not finite, and sets both sides to zero there. */
function setAsideNonFinite(kernels: Kernels, span: Floats, tally: Tally): void {
  const [valuesA, valuesB] = [kernels.floats(span.a, span.count), kernels.floats(span.b, span.count)];
  for (let index = 0; index < span.count; index++) {
    const a = valuesA[index] as number;
    const b = valuesB[index] as number;
    if (Number.isFinite(a) && Number.isFinite(b)) continue;
    if (Object.is(a, b)) tally.sharedNonFinite++;
    else if (Number.isNaN(b)) tally.nanInB++;
    else if (Number.isNaN(a)) tally.nanInA++;
    else if (Number.isFinite(b)) tally.infiniteInA++;
    else tally.infiniteInB++;
    valuesA[index] = 0;
    valuesB[index] = 0;
  }
}

function allowedSquares(kernels: Kernels, span: Floats, sums: PairSums, noise: Noise, rounding: Rounding): number {
  const squares = noise.reference === 'a' ? sums.squaresA : sums.squaresB;
  let allowed = rounding.ofValue ** 2 * squares + rounding.floor ** 2 * span.count;
  for (const { block, isSymmetric, ofRange, ofValue, floor } of noise.grids) {
    const ranges = Number.isFinite(block)
      ? kernels.squaredRanges(span[noise.reference], span.count, block, isSymmetric)
      : 0;
    // However coarse the grid, no sound encoder does worse than writing zeros.
    allowed += Math.min(ofRange ** 2 * ranges + ofValue ** 2 * squares + floor ** 2 * span.count, squares);
  }
  return allowed;
}

export function tallyFloats(
  kernels: Kernels,
  floats: Floats,
  columns: number,
  noise: Noise,
  rounding: Rounding,
): Tally {
  const tally = emptyTally();
  const length = spanLength(noise, columns);
  const givesUpOutliers = noise.grids.some((grid) => grid.givesUpOutliers);
  for (let first = 0; first < floats.count; first += length) {
    const skipped = byteLength('F32', first);
    const span = { a: floats.a + skipped, b: floats.b + skipped, count: Math.min(length, floats.count - first) };
    let sums = kernels.compare(span.a, span.b, span.count);
    if (!Number.isFinite(sums.squaresA + sums.squaresB)) {
      setAsideNonFinite(kernels, span, tally);
      sums = kernels.compare(span.a, span.b, span.count);
    }
    const allowed = allowedSquares(kernels, span, sums, noise, rounding);
    addSums(tally, sums);
    tally.allowedSquares += allowed;
    const excess = sums.errorSquares - LOCAL_SLACK ** 2 * allowed;
    if (excess <= 0) continue;
    const givenUp = givesUpOutliers ? kernels.scan(span[noise.reference], span.count).largest ** 2 : 0;
    // A short last span must not weigh more than the others.
    tally.localExcess = Math.max(tally.localExcess, (excess - givenUp) / length);
  }
  const { largest } = kernels.scan(floats[noise.reference], floats.count);
  for (const { block, ofRange } of noise.grids) {
    if (!Number.isFinite(block)) tally.sharedScaleSquare += (ofRange * 2 * largest) ** 2;
  }
  tally.outlierSquare = givesUpOutliers ? (OUTLIER_SHARE * largest) ** 2 : 0;
  tally.count = floats.count;
  tally.referenceSquares = noise.reference === 'a' ? tally.squaresA : tally.squaresB;
  return tally;
}
