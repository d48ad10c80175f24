import type { Weight } from '../checkpoint/checkpoint.js';
import { encodingOf, valueCount } from '../encodings/registry.js';
import { WeightsmithError } from '../errors.js';
import type { Step } from '../models/architecture.js';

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

/** Arithmetic on every value, in f32. */
export type ValueMap = 'add-one' | 'subtract-one' | 'negate-exp' | 'log-negated';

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

function applyStep(view: View, step: Step): View {
  if (view.shuffle || view.transposed) throw new Error('A view can be rearranged only once.');
  if (step.kind === 'transpose') return { ...view, shape: view.shape.toReversed(), transposed: true };

  const { groups, length } = step;
  const width = valueCount(view.shape.slice(1));
  if (width % encodingOf(view.dtype).blockValues !== 0) {
    const found = `Tensor ${sourceNames(view).join()} is a ${view.dtype} vector, whose values cannot be reordered.`;
    throw new WeightsmithError('unsupported', `${found} Convert the GGUF to f32 first.`);
  }
  const order = Array.from(
    { length: groups * length },
    (_, place) => (place % groups) * length + Math.floor(place / groups),
  );
  return { ...view, shuffle: { width, order } };
}

export function applySteps(view: View, steps: readonly Step[]): View {
  return steps.reduce(applyStep, view);
}
