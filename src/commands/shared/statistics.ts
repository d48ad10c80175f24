// The statistics of weights' values, for `inspect --stats` and `verify`.

import { type FeedOptions, feedWorkers, spillsFor, unitWork, type Work } from '../../engine/feed.js';
import type { StoredUnit } from '../../engine/load-unit.js';
import { hasRemote, type ResourceLimits, resourcesFor } from '../../engine/resources.js';
import type { Sources } from '../../engine/spills.js';
import type { ValueStatistics } from '../../kernels/kernels.js';
import { unitsOf } from '../../plan/units.js';
import { viewOf } from '../../tensor/view.js';
import type { Weight } from '../../tensor/weight.js';

function addStatistics(a: ValueStatistics, b: ValueStatistics): ValueStatistics {
  return {
    largest: Math.max(a.largest, b.largest),
    min: Math.min(a.min, b.min),
    max: Math.max(a.max, b.max),
    nan: a.nan + b.nan,
    infinite: a.infinite + b.infinite,
    zeros: a.zeros + b.zeros,
    sum: a.sum + b.sum,
    sumOfSquares: a.sumOfSquares + b.sumOfSquares,
  };
}

/** Reads every value of these weights. A weight without values gets no entry. */
export async function measureWeights(
  weights: readonly Weight[],
  sources: Sources,
  options: FeedOptions & ResourceLimits,
): Promise<Map<string, ValueStatistics>> {
  const views = weights.map(viewOf);
  const totals = new Map<string, ValueStatistics>();

  function* work(): Generator<Work<StoredUnit, ValueStatistics>> {
    for (const weight of weights) {
      const { name, dtype } = weight;
      const finish = (statistics: ValueStatistics): void => {
        const before = totals.get(name);
        totals.set(name, before ? addStatistics(before, statistics) : statistics);
      };
      for (const unit of unitsOf(viewOf(weight)))
        yield unitWork(sources, dtype, unit, { task: (stored) => stored, finish });
    }
  }

  const workerModule = new URL('./statistics-worker.js', import.meta.url);
  const resources = resourcesFor(views, hasRemote(sources), options);
  await feedWorkers({ workerModule, work: work(), spills: spillsFor(sources, views) }, resources, options);
  return totals;
}
