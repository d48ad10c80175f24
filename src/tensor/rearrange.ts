// Makes views from views: slices, and the steps of steps.ts. No value is read, and quantized values keep their codes
// where whole rows move.

import { WeightsmithError } from '../errors.js';
import { encodingOf, valueCount } from './encoding.js';
import { denseStrides, gather, joinRows, movableType, roundedTo, type Selection } from './gathered.js';
import { listedValues } from './listed.js';
import { multipliedBy } from './multiplied.js';
import { type Interleaving, interleavedOrder, type Step, type TensorStep } from './steps.js';
import { type Extent, extentsWithin, type Packing, subextent, type Values } from './values.js';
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

/** The same tensor as one extent, with nothing left to move. Quantized values that had to move are decoded. */
export function asOneExtent(view: View): View {
  const { shuffle, transposed, ...rest } = view;
  if (!shuffle && !transposed && view.extents.length <= 1) return view;
  return { ...rest, ...gather(view, selectionOf(view)) };
}

/** The same tensor as one packing, whose remote bytes are downloaded once, however often it is read. */
export function asPacked(view: View): View {
  const whole = asOneExtent(view);
  return whole.extents[0]?.packed ? whole : { ...whole, ...gather(whole, selectionOf(whole)) };
}

/** The same tensor, with its values in the order of its extents. */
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

/** The views' extents end to end. Neighbours in one stored tensor are joined, so that they are read together. */
function joinedExtents(views: readonly View[]): Extent[] {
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

// Along any axis. A pick from a transposed tensor would read its values one at a time. So picks are combined into one,
// and each operation is passed down through the joins and casts that lie above a pick.

/** A view with nothing left to move. `join` and `cast` say how it was made, where a pick lies below. */
export interface Shaped extends Values {
  readonly shape: readonly number[];
  readonly join?: { readonly members: readonly Shaped[]; readonly axis: number };
  readonly cast?: { readonly source: Shaped; readonly overflow: string };
}

type Picks = Selection & { readonly source: Values };

/** Enough for a stack of experts. Each stretch becomes an extent, and a unit of work. */
const MOST_STRETCHES = 4096;

/** Set for a view that is all of one pick. */
function ownPicks({ extents, shape }: Shaped): Picks | undefined {
  const packing = extents.length === 1 ? extents[0]?.packed?.packing : undefined;
  if (packing?.kind !== 'gathered' || packing.stored) return undefined;
  const picks = packing as Packing & Selection;
  return picks.shape.join() === shape.join() ? { ...picks, source: picks.operands.source as Values } : undefined;
}

function picksOf(view: Shaped): Picks {
  return ownPicks(view) ?? { source: view, shape: view.shape, strides: denseStrides(view.shape), start: 0 };
}

function picked({ source, shape, strides, start }: Picks): Shaped {
  return { ...gather(source, { shape, strides, start }), shape };
}

const hasPicks = (view: Shaped): boolean => (view.join ?? view.cast ?? ownPicks(view)) !== undefined;

/** Whether, for each index of the axes before `axis`, its values are best taken as an extent. */
function movesAsExtents({ dtype, shape }: Shaped, axis: number, lengths: readonly number[]): boolean {
  const { kind, blockValues } = encodingOf(dtype);
  const stretches = valueCount(shape.slice(0, axis));
  const step = valueCount(shape.slice(axis + 1));
  if (lengths.some((length) => (length * step) % blockValues !== 0)) return false;
  return stretches === 1 || (kind === 'quantized' && axis < shape.length - 1 && stretches <= MOST_STRETCHES);
}

/** Applies an operation to what a view was made of. `movedAxis` says where it leaves the axis of a join. */
function passedDown(
  { dtype, join, cast }: Shaped,
  operation: (view: Shaped) => Shaped,
  movedAxis = (axis: number): number => axis,
): Shaped | undefined {
  if (cast) return rounded(operation(cast.source), dtype, cast.overflow);
  return join && concatenated(join.members.map(operation), movedAxis(join.axis));
}

/** `overflow` is the message for a value that the float type cannot hold. */
export function rounded(view: Shaped, dtype: string, overflow: string): Shaped {
  const cast = hasPicks(view) ? { source: view, overflow } : undefined;
  return { ...roundedTo(dtype, view, overflow), shape: view.shape, cast };
}

/** Axis `i` of the result is the view's `axes[i]`. */
function permuted(view: Shaped, axes: readonly number[]): Shaped {
  if (axes.every((axis, place) => axis === place)) return view;
  const reorder = (numbers: readonly number[]): number[] => axes.map((axis) => numbers[axis] as number);
  const picks = picksOf(view);
  const movedAxis = (old: number): number => axes.indexOf(old);
  const below = passedDown(view, (member) => permuted(member, axes), movedAxis);
  return below ?? picked({ ...picks, shape: reorder(view.shape), strides: reorder(picks.strides) });
}

/** With a new axis of length 1. */
function withAxis(view: Shaped, axis: number): Shaped {
  const shape = view.shape.toSpliced(axis, 0, 1);
  const picks = ownPicks(view);
  if (picks) return picked({ ...picks, shape, strides: picks.strides.toSpliced(axis, 0, 0) });
  const movedAxis = (old: number): number => (old < axis ? old : old + 1);
  return passedDown(view, (member) => withAxis(member, axis), movedAxis) ?? { ...view, shape };
}

/** Without an axis of length 1. */
function withoutAxis(view: Shaped, axis: number): Shaped {
  if (view.join?.axis === axis) return withoutAxis(narrowed(view, axis, 0, 1), axis);
  const shape = view.shape.toSpliced(axis, 1);
  const picks = ownPicks(view);
  if (picks) return picked({ ...picks, shape, strides: picks.strides.toSpliced(axis, 1) });
  const movedAxis = (old: number): number => (old < axis ? old : old - 1);
  return passedDown(view, (member) => withoutAxis(member, axis), movedAxis) ?? { ...view, shape };
}

function narrowedMembers(members: readonly Shaped[], axis: number, first: number, length: number): Shaped {
  const overlaps: Shaped[] = [];
  let start = 0;
  for (const member of members) {
    const end = start + (member.shape[axis] as number);
    const [from, to] = [Math.max(first, start), Math.min(first + length, end)];
    if (from < to) overlaps.push(narrowed(member, axis, from - start, to - from));
    start = end;
  }
  return overlaps.length === 1 ? (overlaps[0] as Shaped) : concatenated(overlaps, axis);
}

/** `length` indices of an axis, from `first` on. */
function narrowed(view: Shaped, axis: number, first: number, length: number): Shaped {
  const shape = view.shape.with(axis, length);
  if (valueCount(shape) === 0) return { dtype: view.dtype, shape, extents: [] };
  if (view.join?.axis === axis) return narrowedMembers(view.join.members, axis, first, length);
  const below = passedDown(view, (member) => narrowed(member, axis, first, length));
  if (below) return below;
  const whole = view.shape[axis] as number;
  if (ownPicks(view) || !movesAsExtents(view, axis, [first, length, whole])) {
    const picks = picksOf(view);
    return picked({ ...picks, shape, start: picks.start + first * (picks.strides[axis] as number) });
  }
  const step = valueCount(shape.slice(axis + 1));
  const stretches = Array.from({ length: valueCount(shape.slice(0, axis)) }, (_, outer) =>
    sliceOf(view, (outer * whole + first) * step, [length * step]),
  );
  return { dtype: view.dtype, shape, extents: joinedExtents(stretches) };
}

/** Views of one type, whose shapes differ along `axis` alone. */
function concatenated(members: readonly Shaped[], axis: number): Shaped {
  const first = members[0] as Shaped;
  const lengths = members.map(({ shape }) => shape[axis] as number);
  const total = lengths.reduce((sum, length) => sum + length, 0);
  const shape = first.shape.with(axis, total);
  const rows = valueCount(shape.slice(0, axis));
  const join = members.some(hasPicks) ? { members, axis } : undefined;
  if (!movesAsExtents(first, axis, lengths)) return { ...joinRows(members, rows), shape, join };
  const stretches = Array.from({ length: rows }, (_, row) =>
    members.map((member) => {
      const width = valueCount(member.shape.slice(axis));
      return sliceOf(member, row * width, [width]);
    }),
  );
  return { dtype: first.dtype, shape, extents: joinedExtents(stretches.flat()), join };
}

// Steps.

function shuffled(view: View, width: number, step: Interleaving): View {
  return { ...asOneExtent(view), shuffle: { width, order: interleavedOrder(step), groups: step.groups } };
}

/** All the heads together are too large to shuffle within a unit, so each becomes an extent. */
function withRowHeadsMoved(view: View, size: number, interleaving: Interleaving): View {
  const headValues = size * valueCount(view.shape.slice(1));
  const order = interleavedOrder(interleaving);
  const before = valueCount(view.shape) - order.length * headValues;
  const heads = order.map((head) => sliceOf(view, before + head * headValues, [headValues]));
  return { ...view, extents: joinedExtents(before > 0 ? [sliceOf(view, 0, [before]), ...heads] : heads) };
}

/** `removed` rows from `at` on give way to `added` rows of zeros. */
function withRowsSpliced(view: View, at: number, removed: number, added: number): View {
  const [rows = 0, ...row] = view.shape;
  const [before, , after] = split(view, 0, [at, removed, rows - at - removed]) as [View, View, View];
  const { tensor, file, offset } = view.extents[0] as Extent;
  const values = listedValues({ tensor, file, offset }, new Float32Array(added * valueCount(row)));
  const zeros = { ...values, shape: [added, ...row] };
  const pieces = [before, zeros, after].filter(({ shape }) => shape[0] !== 0);
  return concatenated(inOneType(pieces), 0);
}

function afterTensorStep(view: View, step: TensorStep): View {
  const { shape } = view;
  switch (step.kind) {
    case 'transpose':
      if (view.transposed) return { ...view, shape: shape.toReversed(), transposed: false };
      return { ...asOneExtent(view), shape: shape.toReversed(), transposed: true };
    case 'permute':
      return stillMapped(permuted(flattened(view), step.axes), view);
    case 'interleave':
      return shuffled(view, valueCount(shape.slice(1)), step);
    case 'interleave-column-heads':
      return shuffled(view, step.size, step);
    case 'interleave-row-heads':
      return withRowHeadsMoved(flattened(view), step.size, step);
    case 'drop-axis':
      return { ...view, shape: shape.toSpliced(step.axis, 1) };
    case 'add-axis':
      return { ...view, shape: shape.toSpliced(step.axis, 0, 1) };
    case 'drop-rows':
      return withRowsSpliced(view, step.at, step.count, 0);
    case 'add-rows':
      return withRowsSpliced(view, step.at, 0, step.count);
    case 'unflatten': {
      const inner = (shape[step.axis] as number) / step.count;
      return { ...flattened(view), shape: shape.toSpliced(step.axis, 1, step.count, inner) };
    }
    case 'flatten':
      return {
        ...flattened(view),
        shape: shape.toSpliced(step.axis, 2, step.count * (shape[step.axis + 1] as number)),
      };
    case 'scale':
      if (view.map) throw new Error('A view is scaled before it is mapped.');
      return multipliedBy(flattened(view), step.factors, step.rows);
    case 'map':
      if (view.map) throw new Error('A view can be mapped only once.');
      return { ...view, map: step.map };
  }
}

/** Arithmetic is done last, however the values have moved. */
function stillMapped(moved: Shaped, { map }: View): View {
  return map ? { ...moved, map } : moved;
}

function split(view: View, axis: number, sizes: readonly number[]): View[] {
  const whole = flattened(view);
  let end = 0;
  return sizes.map((size) => {
    end += size;
    return stillMapped(narrowed(whole, axis, end - size, size), view);
  });
}

/** Views that are to be joined. Where their types differ, all are read as f32, and still count as decoded if one was. */
function inOneType(views: readonly View[]): Shaped[] {
  const [first] = views;
  if (views.some(({ map }) => map !== first?.map)) throw new Error('Views that are joined must be mapped alike.');
  if (views.every(({ dtype }) => dtype === first?.dtype)) return views.map(flattened);
  const quantized = views.find(({ dtype }) => encodingOf(dtype).kind === 'quantized');
  const dtype = quantized ? movableType(quantized.dtype) : 'F32';
  const overflow = (view: View): string => `Tensor ${sourceNames(view).join()} has a value beyond F32.`;
  return views.map((view) => ({ ...roundedTo('F32', flattened(view), overflow(view)), dtype, shape: view.shape }));
}

/** The results may say how they were made, which lets a further step along an axis combine with this one. */
export function applyStep(views: readonly View[], step: Step): View[] {
  const first = views[0] as View;
  switch (step.kind) {
    case 'split':
      return split(first, step.axis, step.sizes);
    case 'unstack': {
      const slices = split(first, step.axis, new Array<number>(first.shape[step.axis] as number).fill(1));
      return slices.map((slice) => stillMapped(withoutAxis(slice, step.axis), first));
    }
    case 'concatenate':
      return [stillMapped(concatenated(inOneType(views), step.axis), first)];
    case 'stack': {
      const slices = inOneType(views).map((view) => withAxis(view, step.axis));
      return [stillMapped(concatenated(slices, step.axis), first)];
    }
    default:
      return views.map((view, place) => ((step.only ?? place) === place ? afterTensorStep(view, step) : view));
  }
}

/** A step that is not along an axis would make the record of a join untrue. */
function withoutHistory(view: View & Shaped): View {
  const { join, cast, ...plain } = view;
  return join || cast ? plain : view;
}

/** From the tensors of one layout to those of another, which may be more or fewer. */
export function applyStepsToAll(views: readonly View[], steps: readonly Step[]): readonly View[] {
  return steps.reduce((before, step) => applyStep(before, step).map(withoutHistory), views);
}

/** For steps that leave one tensor. */
export function applySteps(view: View, steps: readonly Step[]): View {
  return applyStepsToAll([view], steps)[0] as View;
}

export function shapesAfter(shapes: readonly (readonly number[])[], steps: readonly Step[]): (readonly number[])[] {
  const standIns = shapes.map((shape) => {
    const extent = { tensor: '', file: '', offset: 0, values: valueCount(shape) };
    return { dtype: 'F32', shape, extents: [extent] };
  });
  return applyStepsToAll(standIns, steps).map(({ shape }) => shape);
}
