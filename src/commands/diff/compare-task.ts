// What passes between a comparison and its workers.
import type { PairSums } from '../../kernels/kernels.js';
import type { Reachable } from '../../tensor/load-values.js';
import type { Values } from '../../tensor/values.js';
import type { ValueMap } from '../../tensor/view.js';

/** Values in the order in which they are compared. */
export interface Operand extends Values {
  readonly map?: ValueMap;
  readonly constant?: readonly number[];
}

/** The error that a quantized encoding may have, as an RMS. Its three terms add as squares. */
export interface GridNoise {
  /** How many values of a row share a scale. Infinity where rows share it too: the whole weight then counts as a block. */
  readonly block: number;
  readonly isSymmetric: boolean;
  /** As a share of each block's range. */
  readonly ofRange: number;
  /** As a share of each value. */
  readonly ofValue: number;
  /** Whatever the values: where scales are too small for their type. */
  readonly floor: number;
  /** Set where an importance matrix can make the encoder give up a block's largest value for the sake of others. */
  readonly givesUpOutliers: boolean;
  /** Set where a block's scale hangs on other rows' values, so that a faint row may honestly be lost. */
  readonly sharesScales: boolean;
}

/** Arithmetic that lies between two dialects, and that either may have done in its own float type. */
export type Arithmetic = 'shift' | 'exponential';

/** All that may part two sound copies of one weight. */
export interface Noise {
  readonly grids: readonly GridNoise[];
  /** The finer side, whose values stand in for the original's. */
  readonly reference: 'a' | 'b';
  readonly arithmetic?: Arithmetic;
}

export interface Tally extends PairSums {
  count: number;
  /** The sum of squared errors that the noise explains. */
  allowedSquares: number;
  /** The sum of squares of the side from which that was worked out. */
  referenceSquares: number;
  /** The mean squared error that is allowed besides, for scales that rows share. */
  sharedScaleSquare: number;
  /** The squared error that is allowed besides, for an outlier that was given up. */
  outlierSquare: number;
  /** The most by which the mean squared error of a short span passes what is allowed there. */
  localExcess: number;
  /** Rows that have scales of their own, and that no sound encoder would have made of the other side's. */
  spoiledRows: number;
  /** Places where the sides disagree and one holds such a value. They are in no sum. */
  nanInA: number;
  nanInB: number;
  infiniteInA: number;
  infiniteInB: number;
  /** Places where both hold the same value, and it is not finite. */
  sharedNonFinite: number;
  /** Counted only where both sides have one type, and it is not decoded or loses bits as f32. */
  unequalUnits: number;
}

/** `count` values, from `first` on, of operands that hold little else. */
export interface Stretch {
  readonly a: Operand;
  readonly b: Operand;
  readonly first: number;
  readonly count: number;
}

export type Request =
  | { readonly kind: 'tally'; readonly noise: Noise; readonly columns: number }
  /** Asks for the first `width` of every `columns` values. */
  | { readonly kind: 'sample'; readonly columns: number; readonly width: number };

export interface CompareTask extends Stretch {
  readonly request: Request;
  readonly reachable: readonly Reachable[];
}

export interface Sampled {
  readonly a: Float32Array;
  readonly b: Float32Array;
}

export function emptyTally(): Tally {
  return {
    squaresA: 0,
    squaresB: 0,
    products: 0,
    errors: 0,
    errorSquares: 0,
    largestError: 0,
    count: 0,
    allowedSquares: 0,
    referenceSquares: 0,
    sharedScaleSquare: 0,
    outlierSquare: 0,
    localExcess: 0,
    spoiledRows: 0,
    nanInA: 0,
    nanInB: 0,
    infiniteInA: 0,
    infiniteInB: 0,
    sharedNonFinite: 0,
    unequalUnits: 0,
  };
}

export function addSums(total: PairSums, more: PairSums): void {
  total.squaresA += more.squaresA;
  total.squaresB += more.squaresB;
  total.products += more.products;
  total.errors += more.errors;
  total.errorSquares += more.errorSquares;
  total.largestError = Math.max(total.largestError, more.largestError);
}

const COUNTS = [
  'count',
  'allowedSquares',
  'referenceSquares',
  'spoiledRows',
  'nanInA',
  'nanInB',
  'infiniteInA',
  'infiniteInB',
  'sharedNonFinite',
  'unequalUnits',
] as const;

export function addTally(total: Tally, more: Tally): void {
  addSums(total, more);
  for (const key of COUNTS) total[key] += more[key];
  total.sharedScaleSquare = Math.max(total.sharedScaleSquare, more.sharedScaleSquare);
  total.outlierSquare = Math.max(total.outlierSquare, more.outlierSquare);
  total.localExcess = Math.max(total.localExcess, more.localExcess);
}

/** Adds what follows from a whole weight's range, which is known only after its last unit. */
export function settle(tally: Tally): Tally {
  const { allowedSquares, referenceSquares, sharedScaleSquare, outlierSquare, count } = tally;
  const room = Math.max(0, referenceSquares - allowedSquares);
  return { ...tally, allowedSquares: allowedSquares + Math.min(sharedScaleSquare * count + outlierSquare, room) };
}
