import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import type { Dropped } from '../../checkpoint/model.js';
import type { TensorInfo } from '../../containers/stored-tensor.js';
import { encodingOf } from '../../encodings/registry.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { groupBy } from '../../group-by.js';
import { type NamedView, sourceNames, viewOf } from '../../plan/view.js';
import { sortNaturally } from '../../text/order.js';
import { counted, listSome } from '../../text/phrases.js';

/** A tensor with its output type, but no place in a file yet. */
export interface TypedTensor extends NamedView, TensorInfo {
  readonly reason: string;
}

/** A model in its output dialect. */
export interface Draft {
  readonly tensors: readonly TypedTensor[];
  readonly dropped: readonly Dropped[];
  readonly warnings: readonly Warning[];
}

export function typed({ name, view }: NamedView, dtype: string, reason: string): TypedTensor {
  return { name, view, shape: view.shape, dtype, reason };
}

export const kept = (tensor: NamedView): TypedTensor => typed(tensor, tensor.view.dtype, 'kept');

/** A checkpoint's tensors as they are. */
export function unchangedDraft({ weights }: Checkpoint): Draft {
  const tensors = [...weights.values()].map((weight) => kept({ name: weight.name, view: viewOf(weight) }));
  return { tensors, dropped: [], warnings: [] };
}

/** "3 tensors (a, b and c)". */
export function describeTensors(tensors: readonly { readonly name: string }[]): string {
  const names = tensors.map(({ name }) => name);
  return `${counted(tensors.length, 'tensor')} (${listSome(sortNaturally(names, (name) => name))})`;
}

export function droppedWarnings(dropped: readonly Dropped[]): Warning[] {
  return [...groupBy(dropped, ({ reason }) => reason)].map(([reason, tensors]) => ({
    code: 'dropped-tensors',
    message: `Left out ${describeTensors(tensors)}: ${reason}.`,
  }));
}

/** Refuses, while planning, a tensor whose values are needed but cannot be read. */
export function checkDecodable(tensors: readonly TypedTensor[]): void {
  for (const { view, dtype } of tensors) {
    const needsValues = dtype !== view.dtype || view.transposed || view.map;
    if (!needsValues || encodingOf(view.dtype).decodes) continue;
    const found = `Tensor ${sourceNames(view).join(', ')} is ${view.dtype}, which can be copied but not converted to ${dtype}.`;
    throw new WeightsmithError('unsupported', `${found} Start from a float version of the model.`);
  }
}
