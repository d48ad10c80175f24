import { type GgufHeader, readGguf } from '../containers/gguf/read.js';
import { splitPlace } from '../containers/gguf/split.js';
import { WeightsmithError } from '../errors.js';
import type { Folder, Source } from '../io/source.js';
import { allParts } from './choose-files.js';
import { kindOfShards, openShards, readHeaders } from './shards.js';
import { notWeights } from './sniff.js';

interface GgufPart extends GgufHeader {
  readonly source: Source;
}

function mismatch(source: Source, fault: string): WeightsmithError {
  return new WeightsmithError(
    'index-mismatch',
    `${source.location} ${fault}. Its parts come from different splits: download them all again.`,
  );
}

function checkParts(parts: readonly GgufPart[]): void {
  const held = parts.reduce((sum, { tensors }) => sum + tensors.length, 0);
  for (const [index, { source, metadata }] of parts.entries()) {
    const { part = 0, parts: count = 1, tensors = held } = splitPlace(metadata) ?? {};
    if (part !== index || count !== parts.length)
      throw mismatch(source, `says that it is part ${part + 1} of ${count}`);
    if (tensors !== held)
      throw mismatch(source, `says that the model has ${tensors} tensors, but the parts hold ${held}`);
  }
}

/** Reads a GGUF, and if it is one part of several, all the others too. The first has the model's metadata. */
export async function readGgufParts(folder: Folder, named: Source): Promise<[GgufPart, ...GgufPart[]]> {
  const own = { source: named, ...(await readGguf(named)) };
  const place = splitPlace(own.metadata);
  const names = allParts(named.name);
  if (!place) return [own];
  if (names?.length !== place.parts) {
    const found = `${named.location} is part ${place.part + 1} of ${place.parts}, but its name does not lead to the others.`;
    throw new WeightsmithError(
      'missing-shard',
      `${found} Restore the names, which end like -00001-of-${String(place.parts).padStart(5, '0')}.gguf.`,
    );
  }
  const sources = await openShards(folder, names);
  const kind = await kindOfShards(sources);
  if (kind !== 'gguf') throw notWeights(sources[0] ?? named, kind);
  const parts = await readHeaders(sources, async (source) => (source === named ? own : readGguf(source)));
  checkParts(parts);
  return parts as [GgufPart, ...GgufPart[]];
}
