import type { WeightFile } from '../../checkpoint/checkpoint.js';
import { checkIndex, kindOfShards, readHeaders, type Shards } from '../../checkpoint/shards.js';
import { notWeights } from '../../checkpoint/sniff.js';
import type { SafetensorsMetadata } from '../../containers/safetensors/format.js';
import { readSafetensors } from '../../containers/safetensors/read.js';
import type { Source } from '../../io/source.js';

export interface SafetensorsFile extends WeightFile {
  readonly metadata: SafetensorsMetadata;
}

/** For files that are known to be safetensors. */
function readSafetensorsHeaders(sources: readonly Source[]): Promise<SafetensorsFile[]> {
  return readHeaders(sources, readSafetensors);
}

export async function readSafetensorsFiles(sources: readonly Source[]): Promise<SafetensorsFile[]> {
  const kind = await kindOfShards(sources);
  const [first] = sources;
  if (first && kind !== 'safetensors') throw notWeights(first, kind);
  return readSafetensorsHeaders(sources);
}

export async function safetensorsOfShards({ sources, index }: Shards): Promise<SafetensorsFile[]> {
  const files = await readSafetensorsHeaders(sources);
  if (index) checkIndex(index.file, index.shardOf, files);
  return files;
}
