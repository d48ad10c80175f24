import { bnb4 } from './bnb4.js';
import { gathered } from './gathered.js';
import { joined } from './joined.js';
import { lowRank } from './low-rank.js';
import type { Packing, Unpacker } from './packing.js';
import { rounded } from './rounded.js';

const UNPACKERS: Readonly<Record<string, Unpacker>> = { bnb4, gathered, joined, lowRank, rounded };

export function unpackerOf({ kind }: Packing): Unpacker {
  const unpacker = UNPACKERS[kind];
  if (!unpacker) throw new Error(`No unpacker knows ${kind}.`);
  return unpacker;
}
