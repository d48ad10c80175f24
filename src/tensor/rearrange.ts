// Makes views from views: an architecture's steps, and the slicing and stacking of experts.

import { WeightsmithError } from '../errors.js';
import { valueCount } from './encoding.js';
import { gather, type Selection } from './gathered.js';
import { type Interleaving, interleavedOrder, type Step } from './steps.js';
import { type Extent, extentsWithin, subextent } from './values.js';
import { sourceNames, type View } from './view.js';

function selectionOf({ shape, shuffle, transposed }: View): Selection {
  if (transposed) return { shape, strides: [1, shape[0] ?? 1], start: 0 };
  if (!shuffle) return { shape: [valueCount(shape)], strides: [1], start: 0 };
  const { width, groups, order } = shuffle;
  const length = order.length / groups;
  const period = order.length * width;
  return {
    shape: [valueCount(shape) / period, length, groups, width],
    strides: [period, width, length * width, 1],
    start: 0,
  };
}

/** The same tensor as one run, with nothing left to move. Quantized values that had to move are decoded. */
export function asOneExtent(view: View): View {
  const { shuffle, transposed, ...rest } = view;
  if (!shuffle && !transposed && view.extents.length <= 1) return view;
  return { ...rest, ...gather(view, selectionOf(view)) };
}

/** The same tensor, with its values in the order of its runs. */
export function flattened(view: View): View {
  return view.shuffle || view.transposed ? asOneExtent(view) : view;
}

/** A tensor's values from `start` on, as many as fill `shape`. */
export function sliceOf(view: View, start: number, shape: readonly number[]): View {
  const flat = flattened(view);
  return { ...flat, shape, extents: extentsWithin(flat, start, valueCount(shape)) };
}

function continues(last: Extent, next: Extent, dtype: string): boolean {
  if (last.tensor !== next.tensor || last.file !== next.file) return false;
  const { offset, packed } = subextent(last, dtype, last.values, 0);
  return offset === next.offset && packed?.packing === next.packed?.packing && packed?.first === next.packed?.first;
}

/** The views' runs end to end. Neighbours in one stored tensor are joined, so that they are read together. */
export function joinedExtents(views: readonly View[]): Extent[] {
  const joined: Extent[] = [];
  for (const { dtype, extents } of views) {
    for (const extent of extents) {
      const last = joined.at(-1);
      if (last && continues(last, extent, dtype))
        joined[joined.length - 1] = { ...last, values: last.values + extent.values };
      else joined.push(extent);
    }
  }
  return joined;
}

/** Views of one shape, along a new first axis. */
export function stackOf(members: readonly View[]): View {
  const views = members.map(flattened);
  const first = views[0] as View;
  const odd = views.find(({ dtype }) => dtype !== first.dtype);
  if (odd) {
    const found = `Tensor ${sourceNames(odd).join()} is ${odd.dtype}, but ${sourceNames(first).join()} is ${first.dtype}`;
    const remedy = 'First convert the model to a safetensors folder with --type f32 or bf16.';
    throw new WeightsmithError('unsupported', `${found}, and a layer's experts are stacked in one type. ${remedy}`);
  }
  return { dtype: first.dtype, shape: [views.length, ...first.shape], extents: joinedExtents(views) };
}

function shuffled(view: View, width: number, interleaving: Interleaving): View {
  return {
    ...asOneExtent(view),
    shuffle: { width, order: interleavedOrder(interleaving), groups: interleaving.groups },
  };
}

/** All the heads together are too large to shuffle within a unit, so each becomes a run. */
function withRowHeadsMoved(view: View, size: number, interleaving: Interleaving): View {
  const headValues = size * valueCount(view.shape.slice(1));
  const order = interleavedOrder(interleaving);
  const before = valueCount(view.shape) - order.length * headValues;
  const heads = order.map((head) => sliceOf(view, before + head * headValues, [headValues]));
  return { ...view, extents: joinedExtents(before > 0 ? [sliceOf(view, 0, [before]), ...heads] : heads) };
}

function applyStep(view: View, step: Step): View {
  switch (step.kind) {
    case 'transpose':
      if (view.transposed) return { ...view, shape: view.shape.toReversed(), transposed: false };
      return { ...asOneExtent(view), shape: view.shape.toReversed(), transposed: true };
    case 'interleave':
      return shuffled(view, valueCount(view.shape.slice(1)), step);
    case 'interleave-column-heads':
      return shuffled(view, step.size, step);
    case 'interleave-row-heads':
      return withRowHeadsMoved(flattened(view), step.size, step);
    case 'drop-axis':
      return { ...view, shape: view.shape.toSpliced(step.axis, 1) };
    case 'add-axis':
      return { ...view, shape: view.shape.toSpliced(step.axis, 0, 1) };
    case 'map':
      if (view.map) throw new Error('A view can be mapped only once.');
      return { ...view, map: step.map };
  }
}

export function applySteps(view: View, steps: readonly Step[]): View {
  return steps.reduce(applyStep, view);
}
