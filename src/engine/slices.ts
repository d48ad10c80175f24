// A worker reads and writes a unit in slices, which stay in the cache and keep its memory small.
import type { Unit } from '../plan/units.js';
import { LARGEST_BLOCK, subtensorLengths } from '../tensor/encoding.js';
import { subextent } from '../tensor/values.js';
import type { Shuffle } from '../tensor/view.js';
import type { Input, StoredUnit } from './load-unit.js';

/** Rows go through the kernels about this many values at a time, so that their floats stay in the cache. */
export const CHUNK_VALUES = 2 ** 15;
/** Smaller ones were no quicker, and a network disk is slow with small reads. */
const SLICE_VALUES = 2 ** 19;

/** A slice has whole chunks, blocks and shuffled groups, so the bytes and findings are those of the unit in one piece. */
export function rowsPerSlice({ extent, rows, columns }: Omit<Unit, 'start'>, shuffle: Shuffle | undefined): number {
  if (extent.packed) return rows;
  const group = shuffle ? shuffle.width * shuffle.order.length : 1;
  const chunkRows = Math.ceil(CHUNK_VALUES / columns);
  for (let count = chunkRows; count < rows; count += chunkRows) {
    const values = count * columns;
    if (values >= SLICE_VALUES && values % LARGEST_BLOCK === 0 && values % group === 0) return count;
  }
  return rows;
}

/** Some rows of a unit that is not packed. They begin at a block. */
export function sliceOf(unit: StoredUnit, firstRow: number, rows: number): StoredUnit {
  const { dtype, columns, reachable, importance } = unit;
  const skipped = subtensorLengths(dtype, firstRow * columns);
  const inputs = unit.inputs.map((input, subtensor): Input => {
    const bytes = skipped[subtensor] ?? 0;
    if (input.kind === 'file') return { kind: 'file', file: input.file, offset: input.offset + bytes };
    return { kind: 'fetched', fetched: input.fetched.subarray(bytes) };
  });
  const extent = subextent(unit.extent, dtype, firstRow * columns, rows * columns);
  return { inputs, extent, reachable, dtype, rows, columns, importance };
}
