import type { Weight } from '../checkpoint/checkpoint.js';
import { valueCount } from '../encodings/registry.js';
import type { ValueMap } from '../models/steps.js';

export type { ValueMap };

/** Values that lie together in one source file. */
export interface Run {
  /** The stored tensor that they belong to. */
  readonly tensor: string;
  readonly file: string;
  readonly offset: number;
  readonly values: number;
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
  /** In place of runs, for an F32 vector that was computed while planning. */
  readonly constant?: readonly number[];
}

/** A tensor on its way to the output, with its type still to be chosen. */
export interface NamedView {
  readonly name: string;
  readonly view: View;
}

export function viewOf({ name, dtype, shape, source, offset }: Weight): View {
  return { dtype, shape, runs: [{ tensor: name, file: source.name, offset, values: valueCount(shape) }] };
}

export function constantView(values: readonly number[]): View {
  return { dtype: 'F32', shape: [values.length], runs: [], constant: values };
}

/** The names of the stored tensors that a view reads. */
export function sourceNames(view: View): string[] {
  return [...new Set(view.runs.map((run) => run.tensor))];
}
