// In a worker: encodes some rows in several types, to see what each would lose.
import type { Kernels } from '../kernels/kernels.js';
import { byteLength, encodingOf } from '../tensor/encoding.js';
import { BEYOND_EVERY_SCALE, type Chunk } from './chunk.js';
import { nonFiniteCount } from './findings.js';

/** Each square is weighted by its column's importance. */
export interface TrialSums {
  readonly values: number;
  /** Not finite if a value is not. */
  readonly valueSquares: number;
  /** One for each type. Not finite for a type that cannot hold the values. */
  readonly errorSquares: readonly number[];
}

type Rows = Pick<Chunk, 'rows' | 'columns' | 'floats' | 'importance'>;

function weightedDistance(kernels: Kernels, { rows, columns, floats, importance }: Rows, other: number): number {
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

export function tryTypes(kernels: Kernels, chunk: Rows, dtypes: readonly string[]): TrialSums {
  const { rows, columns, floats, importance } = chunk;
  const values = rows * columns;
  const encoded = kernels.borrow(byteLength('F32', values));
  const decoded = kernels.borrow(byteLength('F32', values));
  const range = kernels.scan(floats, values);
  const fitsScales = nonFiniteCount(range) === 0 && range.largest < BEYOND_EVERY_SCALE;

  kernels.floats(decoded, values).fill(0);
  const valueSquares = weightedDistance(kernels, chunk, decoded);
  const errorSquares = dtypes.map((dtype) => {
    if (encodingOf(dtype).kind === 'quantized' && !fitsScales) return Infinity;
    kernels.encode(encodingOf(dtype), floats, encoded, rows, columns, importance);
    kernels.decode(encodingOf(dtype), encoded, decoded, values);
    return weightedDistance(kernels, chunk, decoded);
  });
  return { values, valueSquares, errorSquares };
}
