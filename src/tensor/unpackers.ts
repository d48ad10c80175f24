import { bnb4 } from '../quant/bnb/unpack.js';
import { mxfp4, transposedMxfp4 } from '../quant/mxfp4/unpack.js';
import { scaled } from '../quant/shared/scaled.js';
import { gathered } from './gathered.js';
import { joined } from './joined.js';
import { lowRank } from './low-rank.js';
import type { Packing, Unpacker } from './packing.js';
import { rounded } from './rounded.js';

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
