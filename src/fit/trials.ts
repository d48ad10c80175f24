import { type FeedOptions, feedWorkers, type Work } from '../engine/feed.js';
import { importanceReader, importanceSpan } from '../engine/importance.js';
import { type ResourceLimits, resourcesFor } from '../engine/resources.js';
import type { Sources } from '../engine/spills.js';
import type { Task } from '../engine/task.js';
import type { TrialSums } from '../engine/trial.js';
import { unitWork, unitWorkload } from '../engine/unit-work.js';
import type { Source } from '../io/source.js';
import { samplesOf } from '../plan/samples.js';
import type { Importance } from '../tensor/draft.js';
import { rowLength, valueCount } from '../tensor/encoding.js';
import type { Shuffle, View } from '../tensor/view.js';

export interface TensorTrial {
  readonly view: View;
  readonly importance?: Importance;
  readonly dtypes: readonly string[];
}

/** The order of whole rows changes no error. */
function shuffleWithinRows({ shuffle, shape }: View): Shuffle | undefined {
  return shuffle && rowLength(shape) % (shuffle.width * shuffle.order.length) === 0 ? shuffle : undefined;
}

function scaledTotal({ view, dtypes }: TensorTrial, subtensors: readonly TrialSums[]): TrialSums {
  const sumOf = (pick: (subtensor: TrialSums) => number): number =>
    subtensors.reduce((sum, subtensor) => sum + pick(subtensor), 0);
  const values = valueCount(view.shape);
  const scale = values / sumOf((subtensor) => subtensor.values);
  return {
    values,
    valueSquares: scale * sumOf((subtensor) => subtensor.valueSquares),
    errorSquares: dtypes.map((_, type) => scale * sumOf((subtensor) => subtensor.errorSquares[type] as number)),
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
    return { tensor, samples: samplesOf(trial.view, importanceSpan(tensor)), subtensors: [] as TrialSums[] };
  });

  function* work(): Generator<Work<Task, TrialSums>> {
    for (const { tensor, samples, subtensors } of jobs) {
      const { view, dtypes } = tensor;
      for (const sample of samples) {
        yield unitWork<TrialSums>(sources, view.dtype, sample, {
          trial: { dtypes, shuffle: shuffleWithinRows(view), takenColumns: sample.takenColumns },
          readImportance: importanceReader(importanceFile, tensor, sample),
          finish: (sums) => void subtensors.push(sums),
        });
      }
    }
  }

  const views = jobs.map(({ tensor, samples }) => ({ ...tensor.view, extents: samples.map(({ extent }) => extent) }));
  const isRemote = [...sources.values()].some((source) => source.descriptor === undefined);
  await feedWorkers(unitWorkload(sources, views, work()), resourcesFor(views, isRemote, options), options);
  return jobs.map(({ tensor, subtensors }) => scaledTotal(tensor, subtensors));
}
