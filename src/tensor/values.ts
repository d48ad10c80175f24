// Where a tensor's values come from: extents of source files, or packings that make them from other values.

import type { Kernels } from '../kernels/kernels.js';
import { type IntegerGrid, subtensorLengths } from './encoding.js';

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
  /** Where the encoding's further subtensors lie for these values. */
  readonly companions?: readonly Place[];
  /** If set, the place only says where the weight begins. */
  readonly packed?: { readonly packing: Packing; readonly first: number };
}

/** A sequence of values of one type: its extents, end to end. */
export interface Values {
  readonly dtype: string;
  readonly extents: readonly Extent[];
}

export function extentAt(tensor: string, places: readonly Place[], values: number): Extent {
  const { file, offset } = places[0] as Place;
  if (places.length === 1) return { tensor, file, offset, values };
  return { tensor, file, offset, values, companions: places.slice(1) };
}

/** One for each subtensor of the encoding. */
export function placesOf({ file, offset, companions = [] }: Extent): Place[] {
  return [{ file, offset }, ...companions];
}

/** `values` of an extent's values, from `start` on. */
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

/** The extents that hold `count` values from `first` on. */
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

/** The bytes that an extent is made from: a span for each subtensor, or if it is packed all that its packing reads. */
export function spansOf(extent: Extent, dtype: string): Span[] {
  if (extent.packed) {
    const operands = Object.values(extent.packed.packing.operands);
    return operands.flatMap((operand) => operand.extents.flatMap((each) => spansOf(each, operand.dtype)));
  }
  const lengths = subtensorLengths(dtype, extent.values);
  return placesOf(extent).map(({ file, offset }, subtensor) => ({ file, offset, bytes: lengths[subtensor] ?? 0 }));
}

export interface StoredSubtensor extends Values {
  readonly name: string;
  readonly shape: readonly number[];
}

/**
 * Makes a weight's values from stored tensors that cannot be read block by block, in order.
 * It is plain data, which travels to the workers. Each kind adds what it needs.
 */
export interface Packing {
  readonly kind: string;
  /** All that it reads. */
  readonly operands: Readonly<Record<string, Values>>;
  /** Set for a prequantized weight: its tensors, which can be copied, and how many values they hold. */
  readonly stored?: { readonly subtensors: readonly StoredSubtensor[]; readonly values: number };
  /** Set where it is loaded as `GRID`, whose codes can be repacked. */
  readonly grid?: IntegerGrid;
  /** Set where it transposes each matrix of a stack: the kind of packing that does not, and the type that that gives. */
  readonly untransposed?: { readonly kind: string; readonly dtype: string };
}

/**
 * Brings values into the kernels' memory. Addresses last until the unpacker returns, or `kernels.scoped` ends.
 * Each call may grow the memory, which ends every typed array made before it.
 */
export interface Loader {
  readonly kernels: Kernels;
  /** Puts whole blocks, as their encoding lies in memory, at `target`. */
  fill(values: Values, first: number, count: number, target: number): void;
  /** Gives the address of such blocks. */
  stored(values: Values, first: number, count: number): number;
  /** Gives the address of any stretch of values, as f32. */
  floats(values: Values, first: number, count: number): number;
  /** For what takes a pass over all of a packing's values. A thread computes it once, and not for each stretch. */
  remembered(packing: Packing, compute: () => Float32Array): Float32Array;
}

export interface Stretch {
  readonly first: number;
  readonly count: number;
  readonly target: number;
}

export interface Unpacker<Kind extends Packing = Packing> {
  /** Stretches begin at multiples of `granule`, and end at one or with the last of the `values`. */
  geometry(packing: Kind): { readonly granule: number; readonly values: number };
  /** Writes the values, in the encoding that the weight's type is loaded as. */
  unpack(packing: Kind, loader: Loader, stretch: Stretch): void;
}

const UNPACKERS = new Map<string, Unpacker>();

/** By the `kind` of their packings. */
export function registerUnpackers(unpackers: Readonly<Record<string, Unpacker>>): void {
  for (const [kind, unpacker] of Object.entries(unpackers)) UNPACKERS.set(kind, unpacker);
}

export function unpackerOf({ kind }: Packing): Unpacker {
  const unpacker = UNPACKERS.get(kind);
  if (!unpacker) throw new Error(`No unpacker knows ${kind}.`);
  return unpacker;
}

export const countOf = ({ extents }: Values): number => extents.reduce((sum, extent) => sum + extent.values, 0);

/** The first `values` values that a packing makes. They take the name and place of `origin`. */
export function packedValues(dtype: string, origin: Omit<Extent, 'values'>, values: number, packing: Packing): Values {
  const { tensor, file, offset } = origin;
  return { dtype, extents: [{ tensor, file, offset, values, packed: { packing, first: 0 } }] };
}
