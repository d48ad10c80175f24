// Importances are read unit by unit: those of a large mixture of experts take a gigabyte.

import { readRange, type Source } from '../io/source.js';
import type { PlannedTensor } from '../plan/plan.js';
import type { Unit } from '../plan/units.js';
import { byteLength, rowLength, valueCount } from '../tensor/encoding.js';

type Weighted = Pick<PlannedTensor, 'importance' | 'shape' | 'view'>;

/** How many of a tensor's values share one row of importances. */
export function importanceSpan({ importance, shape }: Weighted): number {
  return importance ? valueCount(shape) / importance.divisors.length : Infinity;
}

/** Reads the importances of the columns that a unit encodes: a whole row, or its share of a transposed or very long one. */
export function importanceReader(
  file: Source | undefined,
  tensor: Weighted,
  unit: Unit,
): (() => Promise<Float32Array>) | undefined {
  const { importance, shape, view } = tensor;
  if (!file || !importance) return undefined;
  const matrix = Math.floor(unit.start / importanceSpan(tensor));
  const first = matrix * rowLength(shape) + (unit.start % rowLength(shape));
  const count = view.transposed ? unit.rows : unit.columns;
  const divisor = Math.fround(importance.divisors[matrix] ?? 0);
  return async () => {
    const bytes = await readRange(file, importance.offset + byteLength('F32', first), byteLength('F32', count));
    return new Float32Array(bytes.buffer).map((sum) => (divisor > 0 ? sum / divisor : 1));
  };
}
