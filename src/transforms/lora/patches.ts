// Puts new values in place of stretches of a checkpoint's weights.
import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { WeightsmithError } from '../../errors.js';
import { groupBy } from '../../group-by.js';
import { packedType } from '../../quant/shared/packed-types.js';
import { byteLength, encodingOf, valueCount } from '../../tensor/encoding.js';
import { lowRankSum } from '../../tensor/low-rank.js';
import { type Extent, extentsWithin, type Values } from '../../tensor/values.js';
import { valuesOfWeight, type Weight } from '../../tensor/weight.js';
import { badTensor, type Change } from './adapter.js';
import type { Slot } from './slots.js';

export interface Patch {
  readonly change: Change;
  readonly slot: Slot;
  /** Of the weight's `mergedType`, or of the same type in all of its patches. */
  readonly values: Values;
}

/** The type of a weight once it has been changed. */
export function mergedType({ name, dtype, source }: Weight): string {
  const { kind, decodes, encodes, floatType = 'F32', loadedAs } = encodingOf(dtype);
  if (kind === 'float' && encodes) return dtype;
  // A config describes all packed weights at once, so the planners must see that these were among them.
  if (kind === 'quantized' && decodes) return loadedAs ? packedType('DECODED', floatType) : floatType;
  const found = `${source.location}: tensor ${name} is ${dtype}, into which nothing can be merged.`;
  throw new WeightsmithError('unsupported', `${found} Start from a version of the model in F32, F16 or BF16.`);
}

export function stretchOf(weight: Weight, start: number, count: number): Values {
  return { dtype: weight.dtype, extents: extentsWithin(valuesOfWeight(weight), start, count) };
}

export function weightWith({ name, source, offset }: Weight, shape: readonly number[], values: Values): Weight {
  const { dtype, extents } = values;
  return { name, source, offset, shape, dtype, extents, bytes: byteLength(dtype, valueCount(shape)) };
}

function patchedWeight(patches: readonly [Patch, ...Patch[]]): Weight {
  const { weight } = patches[0].slot;
  const { dtype } = patches[0].values;
  const extents: Extent[] = [];
  let done = 0;
  const keepUntil = (end: number): void => {
    if (end === done) return;
    const kept = stretchOf(weight, done, end - done);
    extents.push(...(kept.dtype === dtype ? kept : lowRankSum(kept, dtype)).extents);
  };
  for (const { change, slot, values } of patches.toSorted((a, b) => a.slot.start - b.slot.start)) {
    if (slot.start < done) {
      throw badTensor(change.tensors[0], `changes ${weight.name}, as another does. Keep one adapter in a file.`);
    }
    keepUntil(slot.start);
    extents.push(...values.extents);
    done = slot.start + valueCount(slot.shape);
  }
  keepUntil(valueCount(weight.shape));
  return weightWith(weight, weight.shape, { dtype, extents });
}

export function withWeights<Kind extends Checkpoint>(base: Kind, changed: readonly Weight[]): Kind {
  return { ...base, weights: new Map([...base.weights, ...changed.map((weight) => [weight.name, weight] as const)]) };
}

export function withPatches(base: Checkpoint, patches: readonly Patch[]): Checkpoint {
  return withWeights(base, [...groupBy(patches, ({ slot }) => slot.weight.name).values()].map(patchedWeight));
}
