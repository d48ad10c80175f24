import type { Source } from '../io/source.js';
import { sourceBytes, type Unit } from '../plan/units.js';
import { spansOf } from '../tensor/values.js';
import type { View } from '../tensor/view.js';
import type { Work, Workload } from './feed.js';
import { type Sources, Spills } from './spills.js';
import type { Conversion, Task, Trial } from './task.js';

interface UnitJob<Result> extends Pick<Work<Task, Result>, 'finish'> {
  readonly conversion?: Conversion;
  readonly trial?: Trial;
  readonly readImportance?: () => Promise<Float32Array>;
}

export function unitWork<Result>(
  sources: Sources,
  dtype: string,
  { extent, rows, columns }: Unit,
  { conversion, trial, readImportance, finish }: UnitJob<Result>,
): Work<Task, Result> {
  const spans = extent.packed ? [] : spansOf(extent, dtype);
  return {
    reads: spans.map(({ file, offset, bytes }) => ({ source: sources.get(file) as Source, offset, bytes })),
    loaded: extent.packed ? [{ extent, dtype }] : [],
    bytes: sourceBytes(extent, dtype),
    task: async (inputs, reachable) => {
      const importance = await readImportance?.();
      return { inputs, extent, reachable, dtype, rows, columns, conversion, trial, importance };
    },
    finish,
  };
}

/** `work` is made of the units of `views`. */
export function unitWorkload<Result>(
  sources: Sources,
  views: readonly View[],
  work: Iterable<Work<Task, Result>>,
): Workload<Task, Result> {
  const packed = views.flatMap(({ dtype, extents }) =>
    extents.filter((extent) => extent.packed).map((extent) => ({ extent, dtype })),
  );
  return { workerModule: new URL('./worker.js', import.meta.url), work, spills: new Spills(sources, packed) };
}
