// Puts the weights that an adapter holds in full in place of the base's.
import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { WeightsmithError } from '../../errors.js';
import { encodingOf, valueCount } from '../../tensor/encoding.js';
import { lowRankSum } from '../../tensor/low-rank.js';
import { applySteps, flattened, sliceOf } from '../../tensor/rearrange.js';
import type { Values } from '../../tensor/values.js';
import { type View, viewOf } from '../../tensor/view.js';
import type { Weight } from '../../tensor/weight.js';
import { formatShape } from '../../text/phrases.js';
import { type Adapter, badTensor, type Saved } from './adapter.js';
import { mergedType, type Patch, weightWith, withPatches, withWeights } from './patches.js';
import { type Slot, Slots, shapeOf } from './slots.js';
import { type Vocabulary, withVocabularySize } from './vocabulary.js';

/** In the base's layout and float type, as loading it into the model would leave it. */
function asStored(tensor: Weight, view: View, { weight, steps }: Slot): Values {
  const refusal = (found: string): WeightsmithError =>
    new WeightsmithError(
      'unsupported',
      `${tensor.source.location}: tensor ${tensor.name} replaces ${weight.name}, ${found}. Merge the adapter into the float model that it was trained on.`,
    );
  if (steps.some(({ kind }) => kind === 'map')) throw refusal('whose values this dialect stores shifted or mapped');
  if (encodingOf(weight.dtype).loadedAs) throw refusal("which the model's config says is quantized");
  const moved = flattened(applySteps(view, steps));
  if (moved.dtype === weight.dtype || moved.extents.length === 0) return moved;
  if (encodingOf(tensor.dtype).kind !== 'float') {
    throw badTensor(tensor, `is ${tensor.dtype}, but ${weight.name} is ${weight.dtype}. Save it as floats.`);
  }
  return lowRankSum(moved, mergedType(weight));
}

function patchesOf(change: Saved, slots: readonly Slot[]): Patch[] {
  const [tensor] = change.tensors;
  if (tensor.shape.join() !== shapeOf(slots).join()) {
    const found = `has shape ${formatShape(tensor.shape)}, but ${change.name} has ${formatShape(shapeOf(slots))}`;
    throw badTensor(tensor, `${found}. Check that the adapter was trained on this model.`);
  }
  return slots.map((slot, index) => {
    const view = sliceOf(viewOf(tensor), index * valueCount(slot.shape), slot.shape);
    return { change, slot, values: asStored(tensor, view, slot) };
  });
}

function resizes({ tensors: [{ shape }] }: Saved, slot: Slot, vocabulary: Vocabulary | undefined): boolean {
  const [rows = 0, ...rest] = shape;
  const differsInRows = rows > 0 && rows !== slot.shape[0] && rest.join() === slot.shape.slice(1).join();
  return differsInRows && (vocabulary?.weightNames.includes(slot.weight.name) ?? false);
}

export function withSaved(base: Checkpoint, { dialect, saved }: Adapter, vocabulary?: Vocabulary): Checkpoint {
  const finder = new Slots(base, dialect);
  const patches: Patch[] = [];
  const resized: Weight[] = [];
  let resizer: Weight | undefined;
  for (const change of saved) {
    const slots = finder.find(change);
    const [slot, tensor] = [slots[0] as Slot, change.tensors[0]];
    if (resizes(change, slot, vocabulary)) {
      resized.push(weightWith(slot.weight, tensor.shape, asStored(tensor, viewOf(tensor), slot)));
      resizer = tensor;
    } else {
      patches.push(...patchesOf(change, slots));
    }
  }
  const changed = withWeights(withPatches(base, patches), resized);
  return resizer && vocabulary ? withVocabularySize(changed, vocabulary, resizer) : changed;
}
