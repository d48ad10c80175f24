import { rowLength, valueCount } from '../encodings/registry.js';
import type { Source } from '../io/source.js';
import type { Importance } from '../plan/plan.js';
import { samplesOf } from '../plan/samples.js';
import type { Shuffle, View } from '../plan/view.js';
import { type FeedOptions, feedWorkers, type Work } from './feed.js';
import { importanceReader, importanceSpan } from './importance.js';
import { type ResourceLimits, resourcesFor } from './resources.js';
import type { Sources } from './spills.js';
import type { Task } from './task.js';
import type { TrialSums } from './trial.js';
import { unitWork, unitWorkload } from './unit-work.js';

export interface TensorTrial {
  readonly view: View;
  readonly importance?: Importance;
  readonly dtypes: readonly string[];
}

/** The order of whole rows changes no error. */
function shuffleWithinRows({ shuffle, shape }: View): Shuffle | undefined {
  return shuffle && rowLength(shape) % (shuffle.width * shuffle.order.length) === 0 ? shuffle : undefined;
}

function scaledTotal({ view, dtypes }: TensorTrial, parts: readonly TrialSums[]): TrialSums {
  const sumOf = (pick: (part: TrialSums) => number): number => parts.reduce((sum, part) => sum + pick(part), 0);
  const values = valueCount(view.shape);
  const scale = values / sumOf((part) => part.values);
  return {
    values,
    valueSquares: scale * sumOf((part) => part.valueSquares),
    errorSquares: dtypes.map((_, type) => scale * sumOf((part) => part.errorSquares[type] as number)),
  };
}

/** Tries each tensor's types on a sample of its rows, and scales the sums to the whole tensor. None may be empty. */
export async function runTrials(
  trials: readonly TensorTrial[],
  { sources, importanceFile }: { readonly sources: Sources; readonly importanceFile: Source | undefined },
  options: FeedOptions & ResourceLimits,
): Promise<TrialSums[]> {
  const jobs = trials.map((trial) => {
    const tensor = { ...trial, shape: trial.view.shape };
    return { tensor, samples: samplesOf(trial.view, importanceSpan(tensor)), parts: [] as TrialSums[] };
  });

  function* work(): Generator<Work<Task, TrialSums>> {
    for (const { tensor, samples, parts } of jobs) {
      const { view, dtypes } = tensor;
      for (const sample of samples) {
        yield unitWork<TrialSums>(sources, view.dtype, sample, {
          trial: { dtypes, shuffle: shuffleWithinRows(view), takenColumns: sample.takenColumns },
          readImportance: importanceReader(importanceFile, tensor, sample),
          finish: (sums) => void parts.push(sums),
        });
      }
    }
  }

  const views = jobs.map(({ tensor, samples }) => ({ ...tensor.view, runs: samples.map(({ run }) => run) }));
  const isRemote = [...sources.values()].some((source) => source.descriptor === undefined);
  await feedWorkers(unitWorkload(sources, views, work()), resourcesFor(views, isRemote, options), options);
  return jobs.map(({ tensor, parts }) => scaledTotal(tensor, parts));
}
