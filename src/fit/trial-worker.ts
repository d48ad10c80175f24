// A worker thread that encodes some rows in several types, to see what each would lose.

import { BEYOND_EVERY_SCALE, type Chunk } from '../engine/chunk.js';
import { nonFiniteCount } from '../engine/findings.js';
import { floatBytes, loadUnit, type StoredUnit, shuffled } from '../engine/load-unit.js';
import { Kernels } from '../kernels/kernels.js';
import { codecOf, encodingOf } from '../tensor/encoding.js';
import { asFloats } from '../tensor/load-values.js';
import type { Shuffle } from '../tensor/view.js';
import { serve } from '../threads/serve.js';

export interface TrialTask {
  readonly unit: StoredUnit;
  readonly dtypes: readonly string[];
  readonly isRefined: boolean;
  readonly shuffle?: Shuffle;
  /** Of a transposed unit: this many of its columns, evenly spaced, are the rows to try. */
  readonly takenColumns?: number;
}

/** Each square is weighted by its column's importance. */
export interface TrialSums {
  readonly values: number;
  /** Not finite if a value is not. */
  readonly valueSquares: number;
  /** One for each type. Not finite for a type that cannot hold the values. */
  readonly errorSquares: readonly number[];
}

const kernels = new Kernels();

type Rows = Pick<Chunk, 'rows' | 'columns' | 'floats' | 'importance'>;

function weightedDistance({ rows, columns, floats, importance }: Rows, other: number): number {
  const before = kernels.floats(floats, rows * columns);
  const after = kernels.floats(other, rows * columns);
  const weights = importance === 0 ? undefined : kernels.floats(importance, columns);
  let sum = 0;
  for (let start = 0; start < before.length; start += columns) {
    for (let column = 0; column < columns; column++) {
      const error = (after[start + column] as number) - (before[start + column] as number);
      sum += (weights?.[column] ?? 1) * error * error;
    }
  }
  return sum;
}

function tryTypes(chunk: Rows, { dtypes, isRefined }: TrialTask): TrialSums {
  const { rows, columns, floats, importance } = chunk;
  const values = rows * columns;
  const encoded = kernels.borrow(floatBytes(values));
  const decoded = kernels.borrow(floatBytes(values));
  const range = kernels.scan(floats, values);
  const fitsScales = nonFiniteCount(range) === 0 && range.largest < BEYOND_EVERY_SCALE;

  kernels.floats(decoded, values).fill(0);
  const valueSquares = weightedDistance(chunk, decoded);
  const errorSquares = dtypes.map((dtype) => {
    const encoding = encodingOf(dtype);
    if (encoding.kind === 'quantized' && !fitsScales) return Infinity;
    const codec = codecOf(encoding, isRefined && encoding.refines !== undefined);
    kernels.encode(codec, floats, encoded, rows, columns, importance);
    kernels.decode(encoding, encoded, decoded, values);
    return weightedDistance(chunk, decoded);
  });
  return { values, valueSquares, errorSquares };
}

export default serve((task: TrialTask): TrialSums => {
  const { unit, shuffle, takenColumns } = task;
  const { dtype, rows, columns } = unit;
  const count = rows * columns;
  const at = loadUnit(kernels, unit, {
    floats: floatBytes(count),
    arranged: floatBytes(rows * (takenColumns ?? columns)),
  });
  const stored = asFloats(kernels, dtype, at.loaded, count, at.floats);
  if (takenColumns === undefined) {
    const floats = shuffle ? shuffled(kernels, 'F32', count, shuffle, stored, at.arranged) : stored;
    return tryTypes({ floats, rows, columns, importance: at.importance }, task);
  }
  for (let taken = 0; taken < takenColumns; taken++) {
    const column = Math.floor((taken * columns) / takenColumns);
    kernels.transpose(stored + floatBytes(column), columns, at.arranged + floatBytes(taken * rows), rows, 1);
  }
  return tryTypes({ floats: at.arranged, rows: takenColumns, columns: rows, importance: at.importance }, task);
});
