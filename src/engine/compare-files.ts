// Two checkpoints may have files of one name, so each side's files get a prefix before they share a feed.
import type { Packing } from '../encodings/packings/packing.js';
import type { Place, Run, Values } from '../encodings/values.js';
import type { Sources } from './spills.js';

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

function runOn(side: Side, run: Run): Run {
  const moved = (place: Place): Place => ({ file: prefixed(side, place.file), offset: place.offset });
  const packed = run.packed && { first: run.packed.first, packing: packingOn(side, run.packed.packing) };
  return { ...run, ...moved(run), companions: run.companions?.map(moved), packed };
}

/** The same values, as they are found among the joined sources. */
export function valuesOn(side: Side, { dtype, runs }: Values): Values {
  return { dtype, runs: runs.map((run) => runOn(side, run)) };
}
