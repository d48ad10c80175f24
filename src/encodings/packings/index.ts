import { bnb4 } from './bnb4.js';
import { gathered } from './gathered.js';
import { joined } from './joined.js';
import { lowRank } from './low-rank.js';
import { mxfp4, transposedMxfp4 } from './mxfp4.js';
import type { Packing, Unpacker } from './packing.js';
import { rounded } from './rounded.js';
import { scaled } from './scaled.js';

const UNPACKERS: Readonly<Record<string, Unpacker>> = {
  bnb4,
  gathered,
  joined,
  lowRank,
  mxfp4,
  rounded,
  scaled,
  transposedMxfp4,
};

export function unpackerOf({ kind }: Packing): Unpacker {
  const unpacker = UNPACKERS[kind];
  if (!unpacker) throw new Error(`No unpacker knows ${kind}.`);
  return unpacker;
}
