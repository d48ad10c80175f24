import { bnb4 } from './bnb4.js';
import { gathered } from './gathered.js';
import { lowRank } from './low-rank.js';
import type { Packing, Unpacker } from './packing.js';

const UNPACKERS: Readonly<Record<string, Unpacker>> = { bnb4, gathered, lowRank };

export function unpackerOf({ kind }: Packing): Unpacker {
  const unpacker = UNPACKERS[kind];
  if (!unpacker) throw new Error(`No unpacker knows ${kind}.`);
  return unpacker;
}
