// GGUF: one file, or numbered shards, with the settings and the tokenizer in its metadata.

import { type Contents, isProjector } from '../../checkpoint/checkpoint.js';
import { allShards, ambiguous, collectWeights } from '../../checkpoint/choose-files.js';
import { openShards, readHeaders, requireKind } from '../../checkpoint/shards.js';
import { type GgufHeader, readGguf } from '../../containers/gguf/read.js';
import { splitPlace } from '../../containers/gguf/write.js';
import { WeightsmithError } from '../../errors.js';
import type { Folder, Source } from '../../io/source.js';
import { findPreset } from '../../recipes/presets.js';
import { listSome } from '../../text/phrases.js';
import type { OutputFormat } from '../shared/format.js';
import type { FoundFiles } from '../shared/found-files.js';
import { checkRefining } from './importance.js';

interface GgufShard extends GgufHeader {
  readonly source: Source;
}

function checkShards(shards: readonly GgufShard[]): void {
  const held = shards.reduce((sum, { tensors }) => sum + tensors.length, 0);
  const remedy = 'Its parts come from different splits: download them all again.';
  for (const [index, { source, metadata }] of shards.entries()) {
    const mismatch = (claim: string): WeightsmithError =>
      new WeightsmithError('index-mismatch', `${source.location} says that ${claim}. ${remedy}`);
    const { shard = 0, shards: count = 1, tensors = held } = splitPlace(metadata) ?? {};
    if (shard !== index || count !== shards.length) throw mismatch(`it is part ${shard + 1} of ${count}`);
    if (tensors !== held) throw mismatch(`the model has ${tensors} tensors, but the parts hold ${held}`);
  }
}

/** Reads a GGUF, and if it is one shard of several, all the others too. The first has the model's metadata. */
async function readGgufShards(folder: Folder, named: Source): Promise<[GgufShard, ...GgufShard[]]> {
  const own = { source: named, ...(await readGguf(named)) };
  const place = splitPlace(own.metadata);
  const names = allShards(named.name);
  if (!place) return [own];
  if (names?.length !== place.shards) {
    const found = `${named.location} is part ${place.shard + 1} of ${place.shards}, but its name does not lead to the others.`;
    const remedy = `Restore the names, which end like -00001-of-${String(place.shards).padStart(5, '0')}.gguf.`;
    throw new WeightsmithError('missing-shard', `${found} ${remedy}`);
  }
  const sources = await openShards(folder, names);
  await requireKind(sources, 'gguf');
  const shards = await readHeaders(sources, async (source) => (source === named ? own : readGguf(source)));
  checkShards(shards);
  return shards as [GgufShard, ...GgufShard[]];
}

async function open({ folder, sources }: FoundFiles): Promise<Contents> {
  const files = await readGgufShards(folder, sources[0]);
  if (files.length < sources.length) throw ambiguous(folder, listSome(sources.map(({ name }) => name)));
  const { metadata } = files[0];
  const weights = collectWeights(folder, files);
  return { dialect: 'gguf', container: 'gguf', hasSideFiles: false, files, weights, metadata, warnings: [] };
}

export const gguf: OutputFormat = {
  name: 'gguf',
  detect: (found) => found.areOfKind('gguf'),
  open,
  examine: async (checkpoint) =>
    checkpoint && isProjector(checkpoint)
      ? (await import('./examine-projector.js')).projectorExaminer
      : (await import('./examine.js')).ggufExaminer,
  output: {
    suffix: '.gguf',
    writesFolders: false,
    settings: ['imatrix', 'refine', 'tensorTypeFile', 'preTokenizer', 'name'],
    ownsType: (type) => /^[it]?q|^mxfp/i.test(type),
    typeOfWidth: (bits) => (findPreset(`Q${bits}_K`) ?? findPreset(`Q${bits}_0`))?.name.toLowerCase(),
    checkSettings: checkRefining,
    plan: async (...request) => (await import('./write.js')).planToGguf(...request),
    fitting: async () => (await import('./fit-space.js')).ggufFitting,
  },
};
