import { allShards } from '../../checkpoint/choose-files.js';
import { kindOfShards, openShards, readHeaders } from '../../checkpoint/shards.js';
import { notWeights } from '../../checkpoint/sniff.js';
import { type GgufHeader, readGguf } from '../../containers/gguf/read.js';
import { splitPlace } from '../../containers/gguf/split.js';
import { WeightsmithError } from '../../errors.js';
import type { Folder, Source } from '../../io/source.js';

interface GgufShard extends GgufHeader {
  readonly source: Source;
}

function mismatch(source: Source, fault: string): WeightsmithError {
  return new WeightsmithError(
    'index-mismatch',
    `${source.location} ${fault}. Its parts come from different splits: download them all again.`,
  );
}

function checkShards(shards: readonly GgufShard[]): void {
  const held = shards.reduce((sum, { tensors }) => sum + tensors.length, 0);
  for (const [index, { source, metadata }] of shards.entries()) {
    const { shard = 0, shards: count = 1, tensors = held } = splitPlace(metadata) ?? {};
    if (shard !== index || count !== shards.length)
      throw mismatch(source, `says that it is part ${shard + 1} of ${count}`);
    if (tensors !== held)
      throw mismatch(source, `says that the model has ${tensors} tensors, but the parts hold ${held}`);
  }
}

/** Reads a GGUF, and if it is one part of several, all the others too. The first has the model's metadata. */
export async function readGgufShards(folder: Folder, named: Source): Promise<[GgufShard, ...GgufShard[]]> {
  const own = { source: named, ...(await readGguf(named)) };
  const place = splitPlace(own.metadata);
  const names = allShards(named.name);
  if (!place) return [own];
  if (names?.length !== place.shards) {
    const found = `${named.location} is part ${place.shard + 1} of ${place.shards}, but its name does not lead to the others.`;
    throw new WeightsmithError(
      'missing-shard',
      `${found} Restore the names, which end like -00001-of-${String(place.shards).padStart(5, '0')}.gguf.`,
    );
  }
  const sources = await openShards(folder, names);
  const kind = await kindOfShards(sources);
  if (kind !== 'gguf') throw notWeights(sources[0] ?? named, kind);
  const shards = await readHeaders(sources, async (source) => (source === named ? own : readGguf(source)));
  checkShards(shards);
  return shards as [GgufShard, ...GgufShard[]];
}
