import { spansOf } from '../encodings/values.js';
import type { Source } from '../io/source.js';
import { sourceBytes, type Unit } from '../plan/units.js';
import type { View } from '../plan/view.js';
import type { Work, Workload } from './feed.js';
import { type Sources, Spills } from './spills.js';
import type { Destination, Task, Trial } from './task.js';

interface UnitJob<Result> extends Pick<Work<Task, Result>, 'finish'> {
  readonly destination?: Destination;
  readonly trial?: Trial;
  readonly readImportance?: () => Promise<Float32Array>;
}

export function unitWork<Result>(
  sources: Sources,
  dtype: string,
  { run, rows, columns }: Unit,
  { destination, trial, readImportance, finish }: UnitJob<Result>,
): Work<Task, Result> {
  const spans = run.packed ? [] : spansOf(run, dtype);
  return {
    reads: spans.map(({ file, offset, bytes }) => ({ source: sources.get(file) as Source, offset, bytes })),
    loaded: run.packed ? [{ run, dtype }] : [],
    bytes: sourceBytes(run, dtype),
    task: async (inputs, reachable) => {
      const importance = await readImportance?.();
      return { inputs, run, reachable, dtype, rows, columns, destination, trial, importance };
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
  const packed = views.flatMap(({ dtype, runs }) => runs.filter((run) => run.packed).map((run) => ({ run, dtype })));
  return { workerModule: new URL('./worker.js', import.meta.url), work, spills: new Spills(sources, packed) };
}
