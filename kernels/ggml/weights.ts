// The ways to weigh a batch's values. All favour large ones. With an importance matrix, which has a float for each column:
//
//   weight = importance × √(variance + value²)
//
// The variance keeps small values from counting for nothing. It is a mean square, or twice that, of the block, the
// super-block or the whole row, depending on the type.
import { FLOAT_BYTES, transposeWords, VECTOR_BYTES, zeros } from '../vectors';
import { BATCH_VALUES, BATCH_WEIGHTS, Batch } from './batch';
import { SUPER_BLOCK_VALUES } from './super-block';

const SHORTEST_RUN: usize = 16;
/** One float for each run of values. */
const SUMS = memory.data(i32((BATCH_VALUES / SHORTEST_RUN) * FLOAT_BYTES), 64);
const COLUMNS = memory.data(i32(VECTOR_BYTES * 4), 64);

function sumTerm(column: usize, squares: bool): v128 {
  const floats = v128.load(column * VECTOR_BYTES, COLUMNS);
  return squares ? f32x4.mul(floats, floats) : floats;
}

/** Fills SUMS. Rounding depends on the order of the additions, so each of four lanes adds up a run of its own. */
function sumRuns(floats: usize, count: usize, length: usize, squares: bool): void {
  const runSpan = length * FLOAT_BYTES;
  for (let run: usize = 0; run < count / length; run += 4) {
    let sums = zeros();
    for (let at = floats + run * runSpan, end = at + runSpan; at < end; at += VECTOR_BYTES) {
      inline.always(transposeWords(at, runSpan, COLUMNS, VECTOR_BYTES));
      sums = f32x4.add(f32x4.add(sums, sumTerm(0, squares)), sumTerm(1, squares));
      sums = f32x4.add(f32x4.add(sums, sumTerm(2, squares)), sumTerm(3, squares));
    }
    v128.store(run * FLOAT_BYTES, sums, SUMS);
  }
}

function sumSquares(batch: Batch, length: usize): void {
  sumRuns(batch.values, batch.paddedCount, length, true);
}

function sumOfRun(first: usize, length: usize): f32 {
  return load<f32>((first / length) * FLOAT_BYTES, SUMS);
}

/** Gives the address of one float for each sub-block: the sum of its weights. */
export function sumWeights(batch: Batch, length: usize): usize {
  sumRuns(BATCH_WEIGHTS, batch.paddedCount, length, false);
  return SUMS;
}

/** Turns the importances of `length` values, from index `first`, into their weights. */
export function weighRun(batch: Batch, first: usize, length: usize, variance: f32): void {
  const values = batch.values;
  const variances = f32x4.splat(variance);
  for (let at = first * FLOAT_BYTES, end = at + length * FLOAT_BYTES; at < end; at += VECTOR_BYTES) {
    const value = v128.load(values + at);
    const size = f32x4.sqrt(f32x4.add(variances, f32x4.mul(value, value)));
    v128.store(at, f32x4.mul(v128.load(at, BATCH_WEIGHTS), size), BATCH_WEIGHTS);
  }
}

/** Each run's variance is (boost × its sum of squares) × share. The two steps overflow where llama.cpp's do. */
export function weighRuns(batch: Batch, length: usize, boost: f32, share: f32): void {
  sumSquares(batch, length);
  for (let first: usize = 0; first < batch.paddedCount; first += length) {
    weighRun(batch, first, length, boost * sumOfRun(first, length) * share);
  }
}

/** The variance is the mean square of the super-block, times `boost`. */
export function weighSuperBlocks(batch: Batch, boost: f32): void {
  weighRuns(batch, SUPER_BLOCK_VALUES, boost, 1 / f32(SUPER_BLOCK_VALUES));
}

/** Without an importance matrix, each value is left to weigh its square. */
export function weighByAnyImportance(batch: Batch): void {
  if (batch.importance) weighSuperBlocks(batch, 2);
}

/** A value's square plus a quarter of twice the mean square of its super-block. */
export function weighBySquareAndSpread(batch: Batch): void {
  sumSquares(batch, SUPER_BLOCK_VALUES);
  for (let index: usize = 0; index < batch.paddedCount; index += 4) {
    const floor: f32 = 0.25 * ((2 * sumOfRun(index, SUPER_BLOCK_VALUES)) / f32(SUPER_BLOCK_VALUES));
    const value = v128.load(batch.values + index * FLOAT_BYTES);
    v128.store(index * FLOAT_BYTES, f32x4.add(f32x4.splat(floor), f32x4.mul(value, value)), BATCH_WEIGHTS);
  }
  batch.weights = BATCH_WEIGHTS;
}
