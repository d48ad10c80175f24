// Learns what each type would lose of each tensor, by encoding a sample of its rows.

import { type FeedOptions, feedWorkers, importanceReader, spillsFor, unitWork, type Work } from '../engine/feed.js';
import { hasRemote, type ResourceLimits, resourcesFor } from '../engine/resources.js';
import type { Sources } from '../engine/spills.js';
import type { Source } from '../io/source.js';
import { importanceSpan, refinesUnit, type Unit, unitsOf } from '../plan/units.js';
import type { Importance } from '../tensor/draft.js';
import { encodingOf, rowLength, valueCount } from '../tensor/encoding.js';
import { subextent } from '../tensor/values.js';
import type { Shuffle, View } from '../tensor/view.js';
import type { TrialSums, TrialTask } from './trial-worker.js';

export interface TensorTrial {
  readonly view: View;
  readonly importance?: Importance;
  /** Whether the types that have a refined search are tried with it. */
  readonly isRefined?: boolean;
  readonly dtypes: readonly string[];
}

/** Some whole rows of a view. */
interface Sample extends Unit {
  /** Of a transposed unit, which is read whole: how many of its columns to take, as they are the output's rows. */
  readonly takenColumns?: number;
}

/** Many places, since experts and heads differ, and each a read that is worth a request. */
const PLACES = 32;
const VALUES_PER_PLACE = 4096;
/** Its multiples spread evenly, so the places favour neither the first row nor any row of a head. */
const GOLDEN_RATIO = 0.618_033_988_75;

function samplesAt(view: View, unit: Unit, offsets: readonly number[]): Sample[] {
  if (offsets.length === 0) return [];
  const { extent, start, columns } = unit;
  const wantedRows = Math.ceil(VALUES_PER_PLACE / rowLength(view.shape));
  if (view.transposed) return [{ ...unit, takenColumns: Math.min(columns, offsets.length * wantedRows) }];
  const canBeCut = columns % encodingOf(view.dtype).blockValues === 0;
  if (!canBeCut || offsets.length * wantedRows >= unit.rows) return [unit];
  return offsets.map((offset) => {
    const first = Math.min(Math.floor(offset / columns), unit.rows - wantedRows) * columns;
    const values = wantedRows * columns;
    return { extent: subextent(extent, view.dtype, first, values), start: start + first, rows: wantedRows, columns };
  });
}

/** Rows from all over a view, and the same ones on every run. `boundary` is as for `unitsOf`. */
function samplesOf(view: View, boundary: number): Sample[] {
  const stride = valueCount(view.shape) / PLACES;
  const places = Array.from({ length: PLACES }, (_, place) => stride * (place + (((place + 1) * GOLDEN_RATIO) % 1)));
  const samples: Sample[] = [];
  let passed = 0;
  for (const unit of unitsOf(view, boundary)) {
    const offsets = places
      .map((place) => place - passed)
      .filter((offset) => offset >= 0 && offset < unit.extent.values);
    samples.push(...samplesAt(view, unit, offsets));
    passed += unit.extent.values;
  }
  return samples;
}

/** The order of whole rows changes no error. */
function shuffleWithinRows({ shuffle, shape }: View): Shuffle | undefined {
  return shuffle && rowLength(shape) % (shuffle.width * shuffle.order.length) === 0 ? shuffle : undefined;
}

function scaledTotal({ view, dtypes }: TensorTrial, sampled: readonly TrialSums[]): TrialSums {
  const sumOf = (pick: (sums: TrialSums) => number): number => sampled.reduce((sum, sums) => sum + pick(sums), 0);
  const values = valueCount(view.shape);
  const scale = values / sumOf((sums) => sums.values);
  return {
    values,
    valueSquares: scale * sumOf((sums) => sums.valueSquares),
    errorSquares: dtypes.map((_, type) => scale * sumOf((sums) => sums.errorSquares[type] as number)),
  };
}

/** Tries each tensor's types on a sample of its rows, and scales the sums to the whole tensor. None may be empty. */
export async function runTrials(
  trials: readonly TensorTrial[],
  { sources, importanceFile }: { readonly sources: Sources; readonly importanceFile: Source | undefined },
  options: FeedOptions & ResourceLimits,
): Promise<TrialSums[]> {
  const jobs = trials.map((tensor) => ({
    tensor,
    samples: samplesOf(tensor.view, importanceSpan(tensor)),
    sampled: [] as TrialSums[],
  }));

  function* work(): Generator<Work<TrialTask, TrialSums>> {
    for (const { tensor, samples, sampled } of jobs) {
      const { view, dtypes } = tensor;
      const shuffle = shuffleWithinRows(view);
      for (const sample of samples) {
        const isRefined = refinesUnit(tensor, sample);
        yield unitWork<TrialTask, TrialSums>(sources, view.dtype, sample, {
          task: (unit) => ({ unit, dtypes, shuffle, isRefined, takenColumns: sample.takenColumns }),
          readImportance: importanceReader(importanceFile, tensor, sample),
          finish: (sums) => void sampled.push(sums),
        });
      }
    }
  }

  const views = jobs.map(({ tensor, samples }) => ({ ...tensor.view, extents: samples.map(({ extent }) => extent) }));
  const workerModule = new URL('./trial-worker.js', import.meta.url);
  const resources = resourcesFor(views, hasRemote(sources), options);
  await feedWorkers({ workerModule, work: work(), spills: spillsFor(sources, views) }, resources, options);
  return jobs.map(({ tensor, sampled }) => scaledTotal(tensor, sampled));
}
