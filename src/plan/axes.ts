// Cuts, joins and reorders a view along any of its axes. Quantized values keep their codes where whole rows move.
import { denseStrides, gather, type Selection } from '../encodings/packings/gathered.js';
import { joinRows } from '../encodings/packings/joined.js';
import type { Packing } from '../encodings/packings/packing.js';
import { encodingOf, valueCount } from '../encodings/registry.js';
import type { Values } from '../encodings/values.js';
import { flattened, joinedRuns, sliceOf } from './rearrange.js';
import type { View } from './view.js';

/** Enough for a stack of experts. Each stretch becomes a run, and a unit of work. */
const MOST_STRETCHES = 4096;

/** The values under a view, and how it picks from them. A pick of a pick would read them one at a time. */
function picksOf(view: View): Selection & { readonly source: Values } {
  const flat = flattened(view);
  const packing = flat.runs.length === 1 ? flat.runs[0]?.packed?.packing : undefined;
  if (packing?.kind === 'gathered' && !packing.stored) {
    const { shape, strides, start, operands } = packing as Packing & Selection;
    const source = operands.source as Values;
    if (shape.join() === view.shape.join()) return { shape, strides, start, source };
  }
  return { source: flat, shape: view.shape, strides: denseStrides(view.shape), start: 0 };
}

/** Whether, for each index of the axes before `axis`, its values are best taken as a run. */
function movesAsRuns({ dtype, shape }: View, axis: number, lengths: readonly number[]): boolean {
  const { kind, blockValues } = encodingOf(dtype);
  const stretches = valueCount(shape.slice(0, axis));
  const step = valueCount(shape.slice(axis + 1));
  if (lengths.some((length) => (length * step) % blockValues !== 0)) return false;
  return stretches === 1 || (kind === 'quantized' && axis < shape.length - 1 && stretches <= MOST_STRETCHES);
}

/** Axis `i` of the result is the view's `axes[i]`. */
export function permuted(view: View, axes: readonly number[]): View {
  const reorder = (numbers: readonly number[]): number[] => axes.map((axis) => numbers[axis] as number);
  const shape = reorder(view.shape);
  const long = axes.filter((axis) => view.shape[axis] !== 1);
  const keepsOrder = long.every((axis, place) => axis > (long[place - 1] ?? -1));
  const keepsBlocks = encodingOf(view.dtype).kind !== 'quantized' || axes.every((axis, place) => axis === place);
  if (keepsOrder && keepsBlocks) return { ...flattened(view), shape };
  const { source, strides, start } = picksOf(view);
  return { ...gather(source, { shape, strides: reorder(strides), start }), shape };
}

/** `length` indices of an axis, from `first` on. */
export function narrowed(view: View, axis: number, first: number, length: number): View {
  const shape = view.shape.with(axis, length);
  const whole = view.shape[axis] as number;
  const { source, strides, start } = picksOf(view);
  const isPicked = source !== view;
  if (isPicked || !movesAsRuns(view, axis, [first, length, whole])) {
    return { ...gather(source, { shape, strides, start: start + first * (strides[axis] as number) }), shape };
  }
  const step = valueCount(shape.slice(axis + 1));
  const stretches = Array.from({ length: valueCount(shape.slice(0, axis)) }, (_, outer) =>
    sliceOf(view, (outer * whole + first) * step, [length * step]),
  );
  return { dtype: view.dtype, shape, runs: joinedRuns(stretches) };
}

/** Views of one type, whose shapes differ along `axis` alone. */
export function concatenated(members: readonly View[], axis: number): View {
  const views = members.map(flattened);
  const first = views[0] as View;
  const lengths = views.map(({ shape }) => shape[axis] as number);
  const total = lengths.reduce((sum, length) => sum + length, 0);
  const shape = first.shape.with(axis, total);
  const rows = valueCount(shape.slice(0, axis));
  if (!movesAsRuns(first, axis, lengths)) return { ...joinRows(views, rows), shape };
  const stretches = Array.from({ length: rows }, (_, row) =>
    views.map((view) => {
      const width = valueCount(view.shape.slice(axis));
      return sliceOf(view, row * width, [width]);
    }),
  );
  return { dtype: first.dtype, shape, runs: joinedRuns(stretches.flat()) };
}
