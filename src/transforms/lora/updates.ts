// Adds an adapter's products to the base, in the base's own layout.
import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { valueCount } from '../../tensor/encoding.js';
import { lowRankSum } from '../../tensor/low-rank.js';
import { applySteps, flattened } from '../../tensor/rearrange.js';
import type { Step } from '../../tensor/steps.js';
import type { View } from '../../tensor/view.js';
import { formatShape } from '../../text/phrases.js';
import { type Adapter, badTensor, type Factors, type Update } from './adapter.js';
import { mergedType, type Patch, stretchOf, withPatches } from './patches.js';
import { perExpert, type Slot, Slots, shapeOf } from './slots.js';

type Sides = Factors & { readonly scaled: Update['arithmetic']['scaled'] };

const OTHER_SIDE = { left: 'right', right: 'left', product: 'product' } as const;

/** Whatever moves a product's rows or columns moves the rows of one factor. */
function afterStep(sides: Sides, step: Step): Sides {
  const { left, scaled } = sides;
  const right = sides.right as View;
  switch (step.kind) {
    case 'transpose':
      return { left: right, right: left, scaled: OTHER_SIDE[scaled] };
    case 'interleave':
    case 'interleave-row-heads':
      return { ...sides, left: applySteps(left, [step]) };
    case 'interleave-column-heads':
      return { ...sides, right: applySteps(right, [{ ...step, kind: 'interleave-row-heads' }]) };
    case 'drop-axis':
    case 'add-axis':
      return sides;
    default:
      throw new Error(`A product's factors cannot take the step ${step.kind}.`);
  }
}

function productShape({ left, right }: Factors): number[] {
  return [left, ...(right ? [right] : [])].map(({ shape }) => shape[0] ?? 0);
}

/** PEFT goes by the layer's class, which a table knows. The config's flag is one for all layers, a linear head too. */
function isConv1d({ name, factors, fanInFanOut }: Update, { architecture }: Slots, slot: Slot): boolean {
  if (fanInFanOut === undefined) return false;
  if (architecture) return architecture.conv1d?.test(name) ?? false;
  return fanInFanOut && slot.shape[0] === factors[0]?.right?.shape[0];
}

function patchesOf(update: Update, finder: Slots): Patch[] {
  const { factors, arithmetic, tensors } = update;
  const slots = perExpert(finder.find(update));
  const transposes = isConv1d(update, finder, slots[0] as Slot);
  const shapes = factors.map(productShape).map((shape) => ({ shape: transposes ? shape.toReversed() : shape }));
  if (shapeOf(shapes).join() !== shapeOf(slots).join()) {
    const found = `gives a change of shape ${formatShape(shapeOf(shapes))}, but ${update.name} has ${formatShape(shapeOf(slots))}`;
    throw badTensor(tensors[0], `${found}. Check that the adapter was trained on this model.`);
  }
  return slots.map((slot, index) => {
    const steps: readonly Step[] = transposes ? [{ kind: 'transpose' }, ...slot.steps] : slot.steps;
    const { left, right, scaled } = steps.reduce(afterStep, { ...(factors[index] as Factors), ...arithmetic });
    const values = lowRankSum(stretchOf(slot.weight, slot.start, valueCount(slot.shape)), mergedType(slot.weight), {
      ...arithmetic,
      scaled,
      left: flattened(left),
      right: right && flattened(right),
      rank: left.shape[1] ?? 1,
      columns: right?.shape[0] ?? 1,
    });
    return { change: update, slot, values };
  });
}

export function withUpdates(base: Checkpoint, { dialect, updates }: Adapter): Checkpoint {
  const slots = new Slots(base, dialect);
  return withPatches(
    base,
    updates.flatMap((update) => patchesOf(update, slots)),
  );
}
