// From weights to the tensors in which a safetensors file stores them.

import type { TensorInfo } from '../containers/stored-tensor.js';
import { finishingOf } from '../encodings/finishing.js';
import type { StoredPart } from '../encodings/packings/packing.js';
import { partsOf } from '../encodings/parts.js';
import { encodingOf, rowLength, valueCount } from '../encodings/registry.js';
import { type Place, placesOf } from '../encodings/values.js';
import { extended } from '../extended.js';
import { asOneRun } from '../plan/rearrange.js';
import { publishedParts } from '../plan/treatment.js';
import type { View } from '../plan/view.js';
import { type TypedTensor, typed } from './draft.js';

function asParts(weight: TypedTensor, parts: readonly TypedTensor[], encoded: boolean): TypedTensor[] {
  const { name, dtype, shape } = weight;
  return parts.map((tensor, index) => extended(tensor, { part: { weight: { name, dtype, shape }, index, encoded } }));
}

/** A part's name follows its weight's. One from further out, such as a KV cache's scale, follows the module they share. */
function followingName(part: string, from: string, to: string): string {
  const stemOf = (name: string): string => name.replace(/weight$/, '');
  const outer = (stem: string): string => stem.replace(/[^.]*\.?$/, '');
  let [oldStem, newStem] = [stemOf(from), stemOf(to)];
  while (!part.startsWith(oldStem)) [oldStem, newStem] = [outer(oldStem), outer(newStem)];
  return newStem + part.slice(oldStem.length);
}

function copiedParts(weight: TypedTensor, parts: readonly StoredPart[]): TypedTensor[] {
  const renamed = (name: string): string => followingName(name, weight.view.runs[0]?.tensor ?? '', weight.name);
  const copies = parts.map(({ name, ...view }) => typed({ name: renamed(name), view }, view.dtype, weight.reason));
  return asParts(weight, copies, false);
}

function encodedParts(weight: TypedTensor, view: View): TypedTensor[] {
  const parts = partsOf(weight).map((stored) => extended(stored, { view, reason: weight.reason }));
  return asParts(weight, parts, true);
}

/** Each part gets a view of its own, and is copied or cast. */
function keptCodes(weight: TypedTensor): TypedTensor[] {
  const { name, shape, view, reason } = weight;
  const sourceParts = partsOf({ name, dtype: view.dtype, shape });
  const parts = partsOf(weight).map((stored, index) => {
    const runs = view.runs.map((run) => ({
      tensor: run.tensor.replace(/weight$/, stored.name.split('.').at(-1) ?? ''),
      ...(placesOf(run)[index] as Place),
      values: run.values * (valueCount(stored.shape) / valueCount(shape)),
    }));
    return extended(stored, {
      view: { dtype: (sourceParts[index] as TensorInfo).dtype, shape: stored.shape, runs },
      reason,
    });
  });
  return asParts(weight, parts, false);
}

/** Where blocks cross rows, the weight is encoded as one long row, so that units are cut at blocks. */
function inWholeBlocks(view: View, blocks: string): View {
  if (rowLength(view.shape) % encodingOf(blocks).blockValues === 0) return view;
  return { ...asOneRun(view), shape: [valueCount(view.shape)] };
}

export function storedTensors(weight: TypedTensor): TypedTensor[] {
  const { dtype, view } = weight;
  const published = dtype === view.dtype && publishedParts(view);
  if (published) return copiedParts(weight, published);
  const finishing = finishingOf(dtype);
  if (finishing) return encodedParts(weight, inWholeBlocks(view, finishing.blocks));
  if (!encodingOf(dtype).parts) return [weight];
  const [from, to] = [encodingOf(view.dtype).affine, encodingOf(dtype).affine];
  const keepsCodes = from !== undefined && from.bits === to?.bits && from.group === to.group;
  return keepsCodes && !view.shuffle && !view.transposed && !view.map ? keptCodes(weight) : encodedParts(weight, view);
}
