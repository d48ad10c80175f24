// Sums the error between two arrays of f32, and beside it the error that their encodings explain.
import type { Kernels, PairSums } from '../../kernels/kernels.js';
import { byteLength, LARGEST_BLOCK } from '../../tensor/encoding.js';
import type { GridNoise, Noise, Rounding } from './noise.js';

/** It has no methods, since it passes between threads. */
export class Tally implements PairSums {
  squaresA = 0;
  squaresB = 0;
  products = 0;
  errors = 0;
  errorSquares = 0;
  largestError = 0;

  count = 0;
  /** The sum of squared errors that the noise explains. */
  allowedSquares = 0;
  /** The sum of squares of the side from which that was worked out. */
  referenceSquares = 0;
  /** The mean squared error that is allowed besides, for scales that rows share. */
  sharedScaleSquare = 0;
  /** The squared error that is allowed besides, for an outlier that was given up. */
  outlierSquare = 0;
  /** The most by which the mean squared error of a short span passes what is allowed there. */
  localExcess = 0;
  /** Rows that have scales of their own, and that no sound encoder would have made of the other side's. */
  spoiledRows = 0;
  /** Places where the sides disagree and one holds such a value. They are in no sum. */
  nanInA = 0;
  nanInB = 0;
  infiniteInA = 0;
  infiniteInB = 0;
  /** Places where both hold the same value, and it is not finite. */
  sharedNonFinite = 0;
  /** Counted only where both sides have one type, and it is not decoded or loses bits as f32. */
  unequalUnits = 0;
}

function addSums(total: PairSums, more: PairSums): void {
  total.squaresA += more.squaresA;
  total.squaresB += more.squaresB;
  total.products += more.products;
  total.errors += more.errors;
  total.errorSquares += more.errorSquares;
  total.largestError = Math.max(total.largestError, more.largestError);
}

/** Of these the largest counts. The others add up. */
const MAXIMA: ReadonlySet<keyof Tally> = new Set(['largestError', 'sharedScaleSquare', 'outlierSquare', 'localExcess']);
const FIELDS = Object.keys(new Tally()) as (keyof Tally)[];

export function addTally(total: Tally, more: Tally): void {
  for (const key of FIELDS) total[key] = MAXIMA.has(key) ? Math.max(total[key], more[key]) : total[key] + more[key];
}

/** Adds what follows from a whole weight's range, which is known only after its last unit. */
export function settle(tally: Tally): Tally {
  const { allowedSquares, referenceSquares, sharedScaleSquare, outlierSquare, count } = tally;
  const room = Math.max(0, referenceSquares - allowedSquares);
  return { ...tally, allowedSquares: allowedSquares + Math.min(sharedScaleSquare * count + outlierSquare, room) };
}

/** Damage to a few rows vanishes in a large weight's mean, so spans of about this many values are judged too. */
const SPAN_VALUES = 2048;
/** A span has too few blocks for their errors to even out, so it may have this many times its allowance. */
export const LOCAL_SLACK = 2.5;

/** Shorter rows say too little to be judged alone. */
const SHORTEST_ROW = 32;
/** Sound rows of GPT-2 keep a cosine above 0.48, or 0.14 on three levels or fewer, and a gain below 1.2. */
const LEAST_COSINE = 0.3;
const LEAST_TERNARY_COSINE = 0.05;
const LARGEST_ROW_GAIN = 1.7;
const TERNARY_NOISE = 1 / 4;
/** Below this, an encoding's scales may underflow to zero. */
export const SMALLEST_WEIGHT = 1e-4;

/** One outlier that was given up can outweigh all of a fine grid's other errors. */
const OUTLIER_SHARE = 1 / 2;

/** Addresses of `count` f32. */
interface Floats {
  readonly a: number;
  readonly b: number;
  readonly count: number;
}

/** Whether every span lies within a row: where a side is quantized, and no block runs from one row into the next. */
function judgesRows({ grids }: Noise, columns: number): boolean {
  const endsWithRow = ({ block }: GridNoise): boolean => !Number.isFinite(block) || columns % block === 0;
  return grids.length > 0 && columns >= SHORTEST_ROW && grids.every(endsWithRow);
}

/** Whole rows where they are short or each has one scale, and otherwise whole blocks. A long row holds a whole span. */
function spanLength(noise: Noise, columns: number): number {
  const hasOddBlocks = noise.grids.some(({ block }) => Number.isFinite(block) && LARGEST_BLOCK % block !== 0);
  if (judgesRows(noise, columns) && (hasOddBlocks || columns < 2 * SPAN_VALUES)) return columns;
  return hasOddBlocks || columns < SPAN_VALUES ? Math.ceil(SPAN_VALUES / columns) * columns : SPAN_VALUES;
}

/** The coarsest grids are allowed as much error as zeros have, so a row must also resemble its counterpart. */
function isUnlike(kernels: Kernels, row: Floats, sums: PairSums, { grids, reference }: Noise): boolean {
  const { squaresA, squaresB, products } = sums;
  const [smaller, larger] = [Math.min(squaresA, squaresB), Math.max(squaresA, squaresB)];
  const cosine = grids.some(({ ofRange }) => ofRange >= TERNARY_NOISE) ? LEAST_TERNARY_COSINE : LEAST_COSINE;
  if (products > cosine * Math.sqrt(smaller * larger) && products <= LARGEST_ROW_GAIN * smaller) return false;
  const faintest = Math.max(SMALLEST_WEIGHT, ...grids.map(({ floor }) => 2 * floor));
  if (larger < faintest ** 2 * row.count) return false;
  if (smaller === 0 || !grids.some((grid) => grid.givesUpOutliers)) return true;
  // Where one value is most of a row, giving it up leaves little likeness.
  return kernels.scan(row[reference], row.count).largest ** 2 < larger / 2;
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

export function tallyOf(kernels: Kernels, floats: Floats, columns: number, noise: Noise, rounding: Rounding): Tally {
  const tally = new Tally();
  const length = spanLength(noise, columns);
  const givesUpOutliers = noise.grids.some((grid) => grid.givesUpOutliers);
  const hasOwnScales = judgesRows(noise, columns) && !noise.grids.some((grid) => grid.sharesScales);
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
    const isWholeRow = hasOwnScales && span.count === length;
    if (isWholeRow && isUnlike(kernels, span, sums, noise)) tally.spoiledRows++;
    if (excess <= 0) continue;
    const givenUp = givesUpOutliers ? kernels.scan(span[noise.reference], span.count).largest ** 2 : 0;
    if (isWholeRow && excess - givenUp > SMALLEST_WEIGHT ** 2 * length) tally.spoiledRows++;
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
