import { subtensorLengths } from './encoding.js';
import type { Packing } from './packing.js';

export interface Place {
  readonly file: string;
  readonly offset: number;
}

/** Some bytes of a source file. */
export interface Span extends Place {
  readonly bytes: number;
}

/** Values that lie together in a source file, or that follow each other in a packing. */
export interface Extent extends Place {
  /** The stored tensor that they belong to. */
  readonly tensor: string;
  readonly values: number;
  /** Where the encoding's further parts lie for these values. */
  readonly companions?: readonly Place[];
  /** If set, the place only says where the weight begins. */
  readonly packed?: { readonly packing: Packing; readonly first: number };
}

/** A sequence of values of one type: its runs, end to end. */
export interface Values {
  readonly dtype: string;
  readonly extents: readonly Extent[];
}

export function extentAt(tensor: string, [first, ...companions]: readonly Place[], values: number): Extent {
  const extent = { tensor, ...(first as Place), values };
  return companions.length > 0 ? { ...extent, companions } : extent;
}

/** One for each part of the encoding. */
export function placesOf({ file, offset, companions = [] }: Extent): Place[] {
  return [{ file, offset }, ...companions];
}

/** `values` of a run's values, from `start` on. */
export function subextent(extent: Extent, dtype: string, start: number, values: number): Extent {
  const { packed } = extent;
  if (packed) return { ...extent, values, packed: { packing: packed.packing, first: packed.first + start } };
  const skipped = subtensorLengths(dtype, start);
  const places = placesOf(extent).map(({ file, offset }, subtensor) => ({
    file,
    offset: offset + (skipped[subtensor] ?? 0),
  }));
  return extentAt(extent.tensor, places, values);
}

/** The runs that hold `count` values from `first` on. */
export function extentsWithin({ dtype, extents }: Values, first: number, count: number): Extent[] {
  const within: Extent[] = [];
  let extentStart = 0;
  for (const extent of extents) {
    if (extentStart >= first + count) break;
    const from = Math.max(first, extentStart);
    const to = Math.min(first + count, extentStart + extent.values);
    if (from < to) within.push(subextent(extent, dtype, from - extentStart, to - from));
    extentStart += extent.values;
  }
  return within;
}

/** The bytes that a run is made from: one span for each part, or for a packed run all that its packing reads. */
export function spansOf(extent: Extent, dtype: string): Span[] {
  if (extent.packed) {
    const operands = Object.values(extent.packed.packing.operands);
    return operands.flatMap((operand) => operand.extents.flatMap((each) => spansOf(each, operand.dtype)));
  }
  const lengths = subtensorLengths(dtype, extent.values);
  return placesOf(extent).map(({ file, offset }, subtensor) => ({ file, offset, bytes: lengths[subtensor] ?? 0 }));
}
