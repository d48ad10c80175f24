import { extended } from '../extended.js';
import type { Role } from './roles.js';
import type { ValueMap } from './steps.js';
import type { Extent, Values } from './values.js';
import { valuesOfWeight, type Weight } from './weight.js';

/** Within every `order.length` pieces of `width` values, place i takes piece `order[i]`. */
export interface Shuffle {
  readonly width: number;
  readonly order: readonly number[];
  /** The order takes one piece from each of this many groups in turn. */
  readonly groups: number;
}

/** How a tensor's values derive from stored ones: its extents end to end, then shuffled or transposed, then mapped. */
export interface View extends Values {
  /** After rearranging. */
  readonly shape: readonly number[];
  readonly shuffle?: Shuffle;
  readonly transposed?: boolean;
  readonly map?: ValueMap;
  /** Set where mapped values are rounded to the stored type before anything else is done with them. */
  readonly mapsInStoredType?: boolean;
  /** Set where arithmetic has made f32 of a float type. That type is the one to keep. */
  readonly widenedFrom?: string;
  /** Set where no row may be cut, however long it is. */
  readonly keepsRows?: boolean;
  /** In place of extents, for an F32 vector that was computed while planning. */
  readonly constant?: readonly number[];
}

/** A tensor on its way to the output, with its type still to be chosen. */
export interface NamedView {
  readonly name: string;
  readonly view: View;
  /** Set where a tensor map declares it. */
  readonly role?: Role;
}

export function viewOf(weight: Weight): View {
  return extended(valuesOfWeight(weight), { shape: weight.shape });
}

export function constantView(values: readonly number[]): View {
  return { dtype: 'F32', shape: [values.length], extents: [], constant: values };
}

function namesIn({ tensor, packed }: Extent): string[] {
  if (!packed || packed.packing.stored) return [tensor];
  return Object.values(packed.packing.operands).flatMap(({ extents }) => extents.flatMap(namesIn));
}

/** The names of the weights that a view reads. */
export function sourceNames(view: View): string[] {
  return [...new Set(view.extents.flatMap(namesIn))];
}
