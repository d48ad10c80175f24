// Cuts, joins and reorders a view along any of its axes. Quantized values keep their codes where whole rows move.
//
// A pick from a transposed tensor would read its values one at a time. So picks are combined into one, and each
// operation is passed down through the joins and casts that lie above a pick.

import { encodingOf, valueCount } from './encoding.js';
import { denseStrides, gather, type Selection } from './gathered.js';
import { joinRows } from './joined.js';
import type { Packing } from './packing.js';
import { joinedExtents, sliceOf } from './rearrange.js';
import { roundedTo } from './rounded.js';
import type { Values } from './values.js';

/** A view with nothing left to move. `join` and `cast` say how it was made, where a pick lies below. */
export interface Shaped extends Values {
  readonly shape: readonly number[];
  readonly join?: { readonly members: readonly Shaped[]; readonly axis: number };
  readonly cast?: { readonly source: Shaped; readonly overflow: string };
}

type Picks = Selection & { readonly source: Values };

/** Enough for a stack of experts. Each stretch becomes a run, and a unit of work. */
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

/** Whether, for each index of the axes before `axis`, its values are best taken as a run. */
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
  movedAxis: (axis: number) => number,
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
export function permuted(view: Shaped, axes: readonly number[]): Shaped {
  if (axes.every((axis, place) => axis === place)) return view;
  const reorder = (numbers: readonly number[]): number[] => axes.map((axis) => numbers[axis] as number);
  const picks = picksOf(view);
  const below = passedDown(
    view,
    (part) => permuted(part, axes),
    (axis) => axes.indexOf(axis),
  );
  return below ?? picked({ ...picks, shape: reorder(view.shape), strides: reorder(picks.strides) });
}

/** With a new axis of length 1. */
export function withAxis(view: Shaped, axis: number): Shaped {
  const shape = view.shape.toSpliced(axis, 0, 1);
  const picks = ownPicks(view);
  if (picks) return picked({ ...picks, shape, strides: picks.strides.toSpliced(axis, 0, 0) });
  return (
    passedDown(
      view,
      (part) => withAxis(part, axis),
      (old) => (old < axis ? old : old + 1),
    ) ?? { ...view, shape }
  );
}

/** Without an axis of length 1. */
export function withoutAxis(view: Shaped, axis: number): Shaped {
  if (view.join?.axis === axis) return withoutAxis(narrowed(view, axis, 0, 1), axis);
  const shape = view.shape.toSpliced(axis, 1);
  const picks = ownPicks(view);
  if (picks) return picked({ ...picks, shape, strides: picks.strides.toSpliced(axis, 1) });
  return (
    passedDown(
      view,
      (part) => withoutAxis(part, axis),
      (old) => (old < axis ? old : old - 1),
    ) ?? { ...view, shape }
  );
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
export function narrowed(view: Shaped, axis: number, first: number, length: number): Shaped {
  const shape = view.shape.with(axis, length);
  if (valueCount(shape) === 0) return { dtype: view.dtype, shape, extents: [] };
  if (view.join?.axis === axis) return narrowedMembers(view.join.members, axis, first, length);
  const below = passedDown(
    view,
    (part) => narrowed(part, axis, first, length),
    (old) => old,
  );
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
export function concatenated(members: readonly Shaped[], axis: number): Shaped {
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
