// The types with a scale search are encoded in batches of values, in three steps:
//
//   weigh    weights.ts says how much each value's error counts, or leaves that to the search
//   search   found.ts finds a scale for every sub-block of the batch, natively if it can
//   pack     each type's own file turns what was found into its blocks
//
// A batch runs on past the end of a row, which keeps every lane busy however short the rows are.
import { FLOAT_BYTES } from '../vectors';
import { gather, SUPER_BLOCK_VALUES, VALUES, WEIGHTS, Weighing, weighByValues } from './super-block';

export const BATCH_SUPER_BLOCKS: usize = 32;
export const BATCH_VALUES: usize = BATCH_SUPER_BLOCKS * SUPER_BLOCK_VALUES;
/** The widest search takes 32 sub-blocks of 32 values at once. */
const GRANULE_VALUES: usize = 1024;

/** One float for each value, in the source's order. */
export const BATCH_WEIGHTS = memory.data(i32(BATCH_VALUES * FLOAT_BYTES), 64);
const PADDED_VALUES = memory.data(i32(BATCH_VALUES * FLOAT_BYTES), 64);

@unmanaged
export class Batch {
  // The whole matrix. `importance` is 0 if there is none.
  source: usize;
  total: usize;
  columns: usize;
  importance: usize;

  /** How many of the matrix's values come before this batch. */
  start: usize;
  /** 0 once the matrix has ended. */
  count: usize;
  /** Zeros follow the values up to this count, so that no step needs a case for a short end. */
  paddedCount: usize;
  values: usize;
  /** BATCH_WEIGHTS, or 0 to go by `weighing`. They begin as the importances of the values' columns. */
  weights: usize;
  /** By the square, unless the type says otherwise. */
  weighing: Weighing;
}

const BATCH = memory.data(offsetof<Batch>(), 16);

function repeatImportance(batch: Batch): void {
  let column = batch.start % batch.columns;
  for (let filled: usize = 0; filled < batch.paddedCount; column = 0) {
    const count = min(batch.columns - column, batch.paddedCount - filled);
    memory.copy(BATCH_WEIGHTS + filled * FLOAT_BYTES, batch.importance + column * FLOAT_BYTES, count * FLOAT_BYTES);
    filled += count;
  }
}

export function advance(batch: Batch): void {
  batch.start += batch.count;
  batch.count = min(BATCH_VALUES, batch.total - batch.start);
  batch.paddedCount = ((batch.count + GRANULE_VALUES - 1) / GRANULE_VALUES) * GRANULE_VALUES;
  batch.values = batch.source + batch.start * FLOAT_BYTES;
  if (batch.paddedCount > batch.count) {
    const span = batch.count * FLOAT_BYTES;
    memory.copy(PADDED_VALUES, batch.values, span);
    memory.fill(PADDED_VALUES + span, 0, batch.paddedCount * FLOAT_BYTES - span);
    batch.values = PADDED_VALUES;
  }
  batch.weights = batch.importance ? BATCH_WEIGHTS : 0;
  if (batch.importance) repeatImportance(batch);
}

export function firstBatch(source: usize, rows: usize, columns: usize, importance: usize): Batch {
  const batch = changetype<Batch>(BATCH);
  batch.source = source;
  batch.total = rows * columns;
  batch.columns = columns;
  batch.importance = importance;
  batch.weighing = Weighing.Square;
  batch.start = 0;
  batch.count = 0;
  if (batch.total > 0) advance(batch);
  return batch;
}

/** Fills VALUES and WEIGHTS from the 256 floats at index `first`. `weights` and `weighing` are as in a batch. */
export function gatherSuperBlock(
  values: usize,
  weights: usize,
  first: usize,
  length: usize,
  weighing: Weighing = Weighing.Square,
): void {
  gather(VALUES, values + first * FLOAT_BYTES, length);
  if (weights) gather(WEIGHTS, weights + first * FLOAT_BYTES, length);
  else weighByValues(weighing, length);
}

/** Calls `prepare` for each batch, and then `pack` for each of its super-blocks, with the index of its first value. */
export function encodeSuperBlocks(
  batch: Batch,
  blocks: usize,
  blockBytes: usize,
  prepare: (batch: Batch) => void,
  pack: (batch: Batch, first: usize, block: usize) => void,
): void {
  for (; batch.count > 0; advance(batch)) {
    prepare(batch);
    for (let first: usize = 0; first < batch.count; first += SUPER_BLOCK_VALUES, blocks += blockBytes) {
      pack(batch, first, blocks);
    }
  }
}
