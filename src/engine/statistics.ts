import type { ValueStatistics } from '../kernels/kernels.js';
import { unitsOf } from '../plan/units.js';
import { viewOf } from '../tensor/view.js';
import type { Weight } from '../tensor/weight.js';
import { type FeedOptions, feedWorkers, type Work } from './feed.js';
import { type ResourceLimits, resourcesFor } from './resources.js';
import type { Sources } from './spills.js';
import type { Task } from './task.js';
import { unitWork, unitWorkload } from './unit-work.js';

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

  function* work(): Generator<Work<Task, ValueStatistics>> {
    for (const weight of weights) {
      const { name, dtype } = weight;
      const finish = (statistics: ValueStatistics): void => {
        const before = totals.get(name);
        totals.set(name, before ? addStatistics(before, statistics) : statistics);
      };
      for (const unit of unitsOf(viewOf(weight))) yield unitWork(sources, dtype, unit, { finish });
    }
  }

  const isRemote = [...sources.values()].some((source) => source.descriptor === undefined);
  await feedWorkers(unitWorkload(sources, views, work()), resourcesFor(views, isRemote, options), options);
  return totals;
}
