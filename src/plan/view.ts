import type { Weight } from '../checkpoint/checkpoint.js';
import { partLengths, valueCount } from '../encodings/registry.js';
import type { ValueMap } from '../models/steps.js';

export type { ValueMap };

export interface Place {
  readonly file: string;
  readonly offset: number;
}

/** Values that lie together in a source file. */
export interface Run extends Place {
  /** The stored tensor that they belong to. */
  readonly tensor: string;
  readonly values: number;
  /** Where the encoding's further parts lie for these values. */
  readonly companions?: readonly Place[];
}

/** Within every `order.length` pieces of `width` values, place i takes piece `order[i]`. */
export interface Shuffle {
  readonly width: number;
  readonly order: readonly number[];
}

/** How a tensor's values derive from stored ones: its runs end to end, then shuffled or transposed, then mapped. */
export interface View {
  /** As stored. */
  readonly dtype: string;
  /** After rearranging. */
  readonly shape: readonly number[];
  readonly runs: readonly Run[];
  readonly shuffle?: Shuffle;
  readonly transposed?: boolean;
  readonly map?: ValueMap;
  /** Set where mapped values are rounded to the stored type before anything else is done with them. */
  readonly mapsInStoredType?: boolean;
  /** In place of runs, for an F32 vector that was computed while planning. */
  readonly constant?: readonly number[];
}

/** A tensor on its way to the output, with its type still to be chosen. */
export interface NamedView {
  readonly name: string;
  readonly view: View;
}

export function viewOf(weight: Weight): View {
  const { name, dtype, shape, stride } = weight;
  const slices = stride === undefined ? 1 : (shape[0] ?? 1);
  const runs = Array.from({ length: slices }, (_, slice) => {
    const places = (weight.parts ?? [weight]).map(({ source, offset }) => ({
      file: source.name,
      offset: offset + slice * (stride ?? 0),
    }));
    return runAt(name, places, valueCount(shape) / slices);
  });
  return { dtype, shape, runs };
}

function runAt(tensor: string, [first, ...companions]: readonly Place[], values: number): Run {
  const run = { tensor, ...(first as Place), values };
  return companions.length > 0 ? { ...run, companions } : run;
}

/** One for each part of the encoding. */
export function placesOf({ file, offset, companions = [] }: Run): Place[] {
  return [{ file, offset }, ...companions];
}

/** `values` of a run's values, from `start` on. */
export function subrun(run: Run, dtype: string, start: number, values: number): Run {
  const skipped = partLengths(dtype, start);
  const places = placesOf(run).map(({ file, offset }, part) => ({ file, offset: offset + (skipped[part] ?? 0) }));
  return runAt(run.tensor, places, values);
}

export function constantView(values: readonly number[]): View {
  return { dtype: 'F32', shape: [values.length], runs: [], constant: values };
}

/** The names of the stored tensors that a view reads. */
export function sourceNames(view: View): string[] {
  return [...new Set(view.runs.map((run) => run.tensor))];
}
