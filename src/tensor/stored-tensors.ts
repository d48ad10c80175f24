// From weights to the tensors in which a safetensors file stores them.

import { extended } from '../extended.js';
import { prequantizedSubtensors, subtensorsOf, type TypedTensor, typed } from './draft.js';
import { blocksOf, type Encoding, encodingOf, type Finishing, rowLength, valueCount } from './encoding.js';
import { asOneExtent } from './rearrange.js';
import { type Place, placesOf, type StoredSubtensor } from './values.js';
import type { View } from './view.js';
import type { TensorInfo } from './weight.js';

function asSubtensors(weight: TypedTensor, subtensors: readonly TypedTensor[], encoded: boolean): TypedTensor[] {
  const info = { name: weight.name, dtype: weight.dtype, shape: weight.shape };
  return subtensors.map((tensor, index) => extended(tensor, { subtensor: { weight: info, index, encoded } }));
}

/** A subtensor's name follows its weight's. One from further out, such as a KV cache's scale, follows the module they share. */
function followingName(subtensor: string, from: string, to: string): string {
  if (from === to) return subtensor;
  const stemOf = (name: string): string => name.replace(/weight$/, '');
  const outer = (stem: string): string => stem.replace(/[^.]*\.?$/, '');
  let [oldStem, newStem] = [stemOf(from), stemOf(to)];
  while (!subtensor.startsWith(oldStem)) [oldStem, newStem] = [outer(oldStem), outer(newStem)];
  return newStem + subtensor.slice(oldStem.length);
}

function copiedSubtensors(weight: TypedTensor, subtensors: readonly StoredSubtensor[]): TypedTensor[] {
  const renamed = (name: string): string => followingName(name, weight.view.extents[0]?.tensor ?? '', weight.name);
  const copies = subtensors.map(({ name, shape, dtype, extents }) =>
    typed({ name: renamed(name), view: { shape, dtype, extents } }, dtype, weight.reason),
  );
  return asSubtensors(weight, copies, false);
}

function encodedSubtensors(weight: TypedTensor, view: View): TypedTensor[] {
  const { reason, importance, isRefined, peers } = weight;
  const shared = { view, reason, ...(isRefined && { importance, isRefined }), ...(peers && { peers }) };
  const subtensors = subtensorsOf(weight).map((stored) => extended(stored, shared));
  return asSubtensors(weight, subtensors, true);
}

/** Each subtensor gets a view of its own, and is copied or cast. */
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

/** Gives a view rows at which units can be cut: each is one block, or where blocks cross rows, all the weight. */
function inWholeBlocks(weight: TypedTensor, { blockRows }: Finishing): View {
  const { view } = weight;
  const { blockValues } = encodingOf(blocksOf(weight));
  const values = valueCount(view.shape);
  if (blockRows) return { ...asOneExtent(view), shape: [values / blockValues, blockValues], keepsRows: true };
  return rowLength(view.shape) % blockValues === 0 ? view : { ...asOneExtent(view), shape: [values] };
}

/** Whether the subtensors of two encodings differ at most in their float types. */
function haveSameCodes(from: Encoding, to: Encoding): boolean {
  const layoutOf = ({ blockValues, subtensors = [] }: Encoding): string =>
    `${blockValues} ${subtensors.length} ${subtensors[0]?.blockBytes}`;
  return layoutOf(from) === layoutOf(to);
}

export function storedTensors(weight: TypedTensor): TypedTensor[] {
  const { dtype, view } = weight;
  const prequantized = dtype === view.dtype && prequantizedSubtensors(view);
  if (prequantized) return copiedSubtensors(weight, prequantized);
  const encoding = encodingOf(dtype);
  if (encoding.finishing) return encodedSubtensors(weight, inWholeBlocks(weight, encoding.finishing));
  if (!encoding.subtensors) return [weight];
  const keepsCodes = haveSameCodes(encodingOf(view.dtype), encoding) && !view.shuffle && !view.transposed && !view.map;
  return keepsCodes ? keptCodes(weight) : encodedSubtensors(weight, view);
}
