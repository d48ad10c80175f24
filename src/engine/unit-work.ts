// Turns units into work for the scheduler, whichever worker is to load them.

import { readRange, type Source } from '../io/source.js';
import { importanceSpan, sourceBytes, type Unit, type Weighted } from '../plan/units.js';
import { byteLength, rowLength } from '../tensor/encoding.js';
import { spansOf } from '../tensor/values.js';
import type { View } from '../tensor/view.js';
import type { Work } from './feed.js';
import type { StoredUnit } from './load-unit.js';
import { type Sources, Spills } from './spills.js';

interface UnitJob<Task, Result> extends Pick<Work<Task, Result>, 'finish'> {
  readonly readImportance?: () => Promise<Float32Array>;
  task(unit: StoredUnit): Task;
}

/**
 * Reads the importances of the columns that a unit encodes: a whole row, or its share of a transposed or very long one.
 * They are read unit by unit, since those of a large mixture of experts take a gigabyte.
 */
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

export function unitWork<Task, Result>(
  sources: Sources,
  dtype: string,
  { extent, rows, columns }: Unit,
  { readImportance, task, finish }: UnitJob<Task, Result>,
): Work<Task, Result> {
  const spans = extent.packed ? [] : spansOf(extent, dtype);
  return {
    reads: spans.map(({ file, offset, bytes }) => ({ source: sources.get(file) as Source, offset, bytes })),
    loaded: extent.packed ? [{ extent, dtype }] : [],
    bytes: sourceBytes(extent, dtype),
    task: async (inputs, reachable) =>
      task({ inputs, extent, reachable, dtype, rows, columns, importance: await readImportance?.() }),
    finish,
  };
}

/** For work that is made of the units of `views`. */
export function spillsFor(sources: Sources, views: readonly View[]): Spills {
  const packed = views.flatMap(({ dtype, extents }) =>
    extents.filter((extent) => extent.packed).map((extent) => ({ extent, dtype })),
  );
  return new Spills(sources, packed);
}
