// Patches a base's weights: with those that an adapter holds in full, and with its products, in the base's own layout.
import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { viewsIn } from '../../checkpoint/translate.js';
import { WeightsmithError } from '../../errors.js';
import { groupBy } from '../../group-by.js';
import { encodingOf, packedType, valueCount } from '../../tensor/encoding.js';
import { lowRankSum } from '../../tensor/low-rank.js';
import { normalized } from '../../tensor/normalized.js';
import { applySteps, flattened, sliceOf } from '../../tensor/rearrange.js';
import type { Step } from '../../tensor/steps.js';
import { type Extent, extentsWithin, type Values } from '../../tensor/values.js';
import { type View, viewOf } from '../../tensor/view.js';
import { valuesOfWeight, type Weight } from '../../tensor/weight.js';
import { formatShape } from '../../text/phrases.js';
import {
  type Adapter,
  badTensor,
  type Change,
  type Factors,
  type Saved,
  type TokenRows,
  type Update,
} from './adapter.js';
import { type Vocabulary, withVocabularySize, withWeights } from './base.js';
import { perExpert, type Slot, Slots, type StandIn, shapeOf, weightWith } from './slots.js';

interface Patch {
  readonly change: Change;
  readonly slot: Slot;
  /** Of the weight's `mergedType`, or of the same type in all of its patches. */
  readonly values: Values;
}

/** The type of a weight once it has been changed. */
function mergedType({ name, dtype, source }: Weight): string {
  const { kind, decodes, encodes, floatType = 'F32', loadedAs } = encodingOf(dtype);
  if (kind === 'float' && encodes) return dtype;
  // A config describes all packed weights at once, so the planners must see that these were among them.
  if (kind === 'quantized' && decodes) return loadedAs ? packedType('DECODED', floatType) : floatType;
  const found = `${source.location}: tensor ${name} is ${dtype}, into which nothing can be merged.`;
  throw new WeightsmithError('unsupported', `${found} Start from a version of the model in F32, F16 or BF16.`);
}

function valuesWithin(weight: Weight, start: number, count: number): Values {
  return { dtype: weight.dtype, extents: extentsWithin(valuesOfWeight(weight), start, count) };
}

function patchedWeight(patches: readonly [Patch, ...Patch[]]): Weight {
  const { weight } = patches[0].slot;
  const { dtype } = patches[0].values;
  const extents: Extent[] = [];
  let done = 0;
  const keepUntil = (end: number): void => {
    if (end === done) return;
    const kept = valuesWithin(weight, done, end - done);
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

/** The base's own weights, made again from stand-ins of which some have changed. */
function restored({ adapted, stored }: StandIn, changed: ReadonlyMap<string, Weight>): Weight[] {
  const weights = adapted.weights.map((weight) => changed.get(weight.name) ?? weight);
  return viewsIn(stored.form, { ...adapted, weights }).map((view, place) => {
    const weight = stored.weights[place] as Weight;
    const values = flattened(view);
    const typed = values.dtype === weight.dtype ? values : lowRankSum(values, mergedType(weight));
    return weightWith(weight, view.shape, typed);
  });
}

function withPatches(base: Checkpoint, patches: readonly Patch[]): Checkpoint {
  const weights = [...groupBy(patches, ({ slot }) => slot.weight.name).values()].map(patchedWeight);
  const changed = new Map(weights.map((weight) => [weight.name, weight]));
  const standIns = new Set(patches.flatMap(({ slot }) => slot.standIn ?? []));
  return withWeights(base, [
    ...weights.filter(({ name }) => base.weights.has(name)),
    ...[...standIns].flatMap((standIn) => restored(standIn, changed)),
  ]);
}

/** In the base's layout and float type, as loading it into the model would leave it. */
function asStored(tensor: Weight, view: View, { weight, steps }: Slot): Values {
  const found = `${tensor.source.location}: tensor ${tensor.name} replaces ${weight.name}`;
  const remedy = 'Merge the adapter into the float model that it was trained on.';
  const refusal = (cause: string): Error => new WeightsmithError('unsupported', `${found}, ${cause}. ${remedy}`);
  if (steps.some(({ kind }) => kind === 'map')) throw refusal('whose values this dialect stores shifted or mapped');
  if (encodingOf(weight.dtype).loadedAs) throw refusal("which the model's config says is quantized");
  const moved = flattened(applySteps(view, steps));
  if (moved.dtype === weight.dtype || moved.extents.length === 0) return moved;
  if (encodingOf(tensor.dtype).kind !== 'float') {
    throw badTensor(tensor, `is ${tensor.dtype}, but ${weight.name} is ${weight.dtype}. Save it as floats.`);
  }
  return lowRankSum(moved, mergedType(weight));
}

function savedPatches(change: Saved, slots: readonly Slot[]): Patch[] {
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

/** Puts the weights that the adapter holds in full in place of the base's. */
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
      patches.push(...savedPatches(change, slots));
    }
  }
  const changed = withWeights(withPatches(base, patches), resized);
  return resizer && vocabulary ? withVocabularySize(changed, vocabulary, resizer) : changed;
}

/** One for each run of consecutive tokens. */
function tokenPatches(change: TokenRows, slot: Slot): Patch[] {
  const { ids, name } = change;
  const [tensor] = change.tensors;
  const [rows = 0, columns = 0] = slot.shape;
  if (tensor.shape[1] !== columns) {
    const found = `has shape ${formatShape(tensor.shape)}, but ${name} has ${formatShape(slot.shape)}`;
    throw badTensor(tensor, `${found}. Check that the adapter was trained on this model.`);
  }
  const beyond = ids.find((id) => id >= rows);
  if (beyond !== undefined) {
    const remedy = 'Merge it into the resized model, or save the adapter with save_embedding_layers=True.';
    throw badTensor(tensor, `holds token ${beyond}, but ${name} has only ${rows} rows. ${remedy}`);
  }
  const starts = [...ids.keys()].filter((place) => ids[place - 1] !== (ids[place] as number) - 1);
  return starts.map((place, run) => {
    const shape = [(starts[run + 1] ?? ids.length) - place, columns];
    const own = { ...slot, start: slot.start + (ids[place] as number) * columns, shape };
    return { change, slot: own, values: asStored(tensor, sliceOf(viewOf(tensor), place * columns, shape), own) };
  });
}

/** Puts the rows of trainable tokens in place of the base's. */
export function withTokens(base: Checkpoint, { dialect, tokens }: Adapter): Checkpoint {
  const slots = new Slots(base, dialect);
  const patches = tokens.flatMap((change) => tokenPatches(change, slots.find(change)[0] as Slot));
  return withPatches(base, patches);
}

type Sides = Factors & Pick<Update, 'magnitudes'> & { readonly scaled: Update['arithmetic']['scaled'] };

const OTHER_SIDE = { left: 'right', right: 'left', product: 'product' } as const;

/** DoRA's magnitudes go with the rows of their factor. */
function withRowsMoved(sides: Sides, side: keyof Factors, step: Step): Sides {
  const { magnitudes } = sides;
  const moved = magnitudes?.side === side ? { side, view: applySteps(magnitudes.view, [step]) } : magnitudes;
  return { ...sides, [side]: applySteps(sides[side] as View, [step]), magnitudes: moved };
}

/** Whatever moves a product's rows or columns moves the rows of one factor. */
function afterStep(sides: Sides, step: Step): Sides {
  const { left, right, scaled, magnitudes } = sides;
  switch (step.kind) {
    case 'transpose':
      return {
        left: right as View,
        right: left,
        scaled: OTHER_SIDE[scaled],
        magnitudes: magnitudes && { ...magnitudes, side: OTHER_SIDE[magnitudes.side] },
      };
    case 'interleave':
    case 'interleave-row-heads':
      return withRowsMoved(sides, 'left', step);
    case 'interleave-column-heads':
      return withRowsMoved(sides, 'right', { ...step, kind: 'interleave-row-heads' });
    case 'drop-axis':
    case 'add-axis':
      return sides;
    default:
      throw new Error(`A product's factors cannot take the step ${step.kind}.`);
  }
}

/** PEFT goes by the layer's class, which a tensor map knows. The config's flag is one for all layers, a linear head too. */
function isConv1d({ name, factors, fanInFanOut }: Update, { architecture }: Slots, slot: Slot): boolean {
  if (fanInFanOut === undefined) return false;
  if (architecture) return architecture.text.inputsFirst?.test(name) ?? false;
  return fanInFanOut && slot.shape[0] === factors[0]?.right?.shape[0];
}

function mergedValues({ weight, start, shape }: Slot, sides: Sides, { arithmetic }: Update): Values {
  const { left, right, scaled, magnitudes } = sides;
  const dtype = mergedType(weight);
  const columns = right?.shape[0] ?? 1;
  // DoRA rounds only once it has scaled the sum.
  const sum = lowRankSum(valuesWithin(weight, start, valueCount(shape)), magnitudes ? 'F32' : dtype, {
    ...arithmetic,
    scaled,
    left: flattened(left),
    right: right && flattened(right),
    rank: left.shape[1] ?? 1,
    columns,
  });
  if (!magnitudes) return sum;
  const each = magnitudes.side === 'left' ? 'row' : 'column';
  return normalized({ matrix: sum, lengths: flattened(magnitudes.view) }, dtype, { columns, each });
}

function updatePatches(update: Update, finder: Slots): Patch[] {
  const { factors, arithmetic, magnitudes, tensors } = update;
  const slots = perExpert(finder.find(update));
  const transposes = isConv1d(update, finder, slots[0] as Slot);
  const shapes = factors.map(({ left, right }) => {
    const shape = (right ? [left, right] : [left]).map((factor) => factor.shape[0] ?? 0);
    return { shape: transposes ? shape.toReversed() : shape };
  });
  if (shapeOf(shapes).join() !== shapeOf(slots).join()) {
    const found = `gives a change of shape ${formatShape(shapeOf(shapes))}, but ${update.name} has ${formatShape(shapeOf(slots))}`;
    throw badTensor(tensors[0], `${found}. Check that the adapter was trained on this model.`);
  }
  return slots.map((slot, index) => {
    const steps: readonly Step[] = transposes ? [{ kind: 'transpose' }, ...slot.steps] : slot.steps;
    const sides = steps.reduce(afterStep, { ...(factors[index] as Factors), scaled: arithmetic.scaled, magnitudes });
    return { change: update, slot, values: mergedValues(slot, sides, update) };
  });
}

export function withUpdates(base: Checkpoint, { dialect, updates }: Adapter): Checkpoint {
  const slots = new Slots(base, dialect);
  const patches = updates.flatMap((update) => updatePatches(update, slots));
  return withPatches(base, patches);
}
