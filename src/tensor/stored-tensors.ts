// From weights to the tensors in which a safetensors file stores them.

import { extended } from '../extended.js';
import { type TypedTensor, typed } from './draft.js';
import { encodingOf, rowLength, valueCount } from './encoding.js';
import type { StoredSubtensor } from './packing.js';
import { asOneExtent } from './rearrange.js';
import { finishingOf, subtensorsOf } from './subtensors.js';
import { prequantizedSubtensors } from './treatment.js';
import { type Place, placesOf } from './values.js';
import type { View } from './view.js';
import type { TensorInfo } from './weight.js';

function asSubtensors(weight: TypedTensor, subtensors: readonly TypedTensor[], encoded: boolean): TypedTensor[] {
  const { name, dtype, shape } = weight;
  return subtensors.map((tensor, index) =>
    extended(tensor, { subtensor: { weight: { name, dtype, shape }, index, encoded } }),
  );
}

/** A part's name follows its weight's. One from further out, such as a KV cache's scale, follows the module they share. */
function followingName(subtensor: string, from: string, to: string): string {
  const stemOf = (name: string): string => name.replace(/weight$/, '');
  const outer = (stem: string): string => stem.replace(/[^.]*\.?$/, '');
  let [oldStem, newStem] = [stemOf(from), stemOf(to)];
  while (!subtensor.startsWith(oldStem)) [oldStem, newStem] = [outer(oldStem), outer(newStem)];
  return newStem + subtensor.slice(oldStem.length);
}

function copiedSubtensors(weight: TypedTensor, subtensors: readonly StoredSubtensor[]): TypedTensor[] {
  const renamed = (name: string): string => followingName(name, weight.view.extents[0]?.tensor ?? '', weight.name);
  const copies = subtensors.map(({ name, ...view }) => typed({ name: renamed(name), view }, view.dtype, weight.reason));
  return asSubtensors(weight, copies, false);
}

function encodedSubtensors(weight: TypedTensor, view: View): TypedTensor[] {
  const subtensors = subtensorsOf(weight).map((stored) => extended(stored, { view, reason: weight.reason }));
  return asSubtensors(weight, subtensors, true);
}

/** Each part gets a view of its own, and is copied or cast. */
function keptCodes(weight: TypedTensor): TypedTensor[] {
  const { name, shape, view, reason } = weight;
  const sourceSubtensors = subtensorsOf({ name, dtype: view.dtype, shape });
  const subtensors = subtensorsOf(weight).map((stored, index) => {
    const extents = view.extents.map((extent) => ({
      tensor: extent.tensor.replace(/weight$/, stored.name.split('.').at(-1) ?? ''),
      ...(placesOf(extent)[index] as Place),
      values: extent.values * (valueCount(stored.shape) / valueCount(shape)),
    }));
    return extended(stored, {
      view: { dtype: (sourceSubtensors[index] as TensorInfo).dtype, shape: stored.shape, extents },
      reason,
    });
  });
  return asSubtensors(weight, subtensors, false);
}

/** Where blocks cross rows, the weight is encoded as one long row, so that units are cut at blocks. */
function inWholeBlocks(view: View, blocks: string): View {
  if (rowLength(view.shape) % encodingOf(blocks).blockValues === 0) return view;
  return { ...asOneExtent(view), shape: [valueCount(view.shape)] };
}

export function storedTensors(weight: TypedTensor): TypedTensor[] {
  const { dtype, view } = weight;
  const published = dtype === view.dtype && prequantizedSubtensors(view);
  if (published) return copiedSubtensors(weight, published);
  const finishing = finishingOf(dtype);
  if (finishing) return encodedSubtensors(weight, inWholeBlocks(view, finishing.blocks));
  if (!encodingOf(dtype).subtensors) return [weight];
  const [from, to] = [encodingOf(view.dtype).affine, encodingOf(dtype).affine];
  const keepsCodes = from !== undefined && from.bits === to?.bits && from.group === to.group;
  return keepsCodes && !view.shuffle && !view.transposed && !view.map
    ? keptCodes(weight)
    : encodedSubtensors(weight, view);
}
