// Two checkpoints may have files of one name, so each side's files get a prefix before they share a feed.

import type { Sources } from '../../engine/spills.js';
import type { Packing } from '../../tensor/packing.js';
import type { Extent, Place, Values } from '../../tensor/values.js';

export type Side = 'a' | 'b';

const prefixed = (side: Side, file: string): string => `${side}/${file}`;

export function joinedSources(sources: Readonly<Record<Side, Sources>>): Sources {
  const entries = (['a', 'b'] as const).flatMap((side) =>
    [...sources[side]].map(([file, source]) => [prefixed(side, file), source] as const),
  );
  return new Map(entries);
}

function packingOn(side: Side, packing: Packing): Packing {
  const operands = Object.entries(packing.operands).map(([name, values]) => [name, valuesOn(side, values)]);
  return { ...packing, operands: Object.fromEntries(operands) };
}

function extentOn(side: Side, extent: Extent): Extent {
  const moved = (place: Place): Place => ({ file: prefixed(side, place.file), offset: place.offset });
  const packed = extent.packed && { first: extent.packed.first, packing: packingOn(side, extent.packed.packing) };
  return { ...extent, ...moved(extent), companions: extent.companions?.map(moved), packed };
}

/** The same values, as they are found among the joined sources. */
export function valuesOn(side: Side, { dtype, extents }: Values): Values {
  return { dtype, extents: extents.map((extent) => extentOn(side, extent)) };
}
