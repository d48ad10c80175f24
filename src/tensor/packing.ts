// A packing makes a weight's values from stored tensors that cannot be read block by block, in order.
import type { Kernels } from '../kernels/kernels.js';
import type { Values } from './values.js';

export interface StoredSubtensor extends Values {
  readonly name: string;
  readonly shape: readonly number[];
}

/** Whole numbers of `bits` bits, with one scale and one zero for each `group` values of a row. */
export interface IntegerGrid {
  readonly bits: number;
  readonly group: number;
  /** Whether every zero is the middle code, 2^(bits − 1). */
  readonly isSymmetric: boolean;
}

/** Plain data, which travels to the workers. Each kind adds what it needs. */
export interface Packing {
  readonly kind: string;
  /** All that it reads. */
  readonly operands: Readonly<Record<string, Values>>;
  /** Set for a weight as it was published: its tensors, which can be copied, and how many values they hold. */
  readonly stored?: { readonly subtensors: readonly StoredSubtensor[]; readonly values: number };
  /** Set where it is loaded as `GRID`, whose codes can be repacked. */
  readonly grid?: IntegerGrid;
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
