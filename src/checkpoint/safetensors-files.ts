import type { SafetensorsMetadata } from '../containers/safetensors/format.js';
import { readSafetensors } from '../containers/safetensors/read.js';
import { readShardIndex, SINGLE_FILE_NAME } from '../containers/safetensors/shard-index.js';
import type { Warning } from '../errors.js';
import type { Folder, Source } from '../io/source.js';
import { counted, listSome } from '../text/phrases.js';
import type { WeightFile } from './checkpoint.js';
import { allParts } from './choose-files.js';
import { checkIndex, kindOfShards, mapFiles, openShards } from './shards.js';
import { notWeights } from './sniff.js';

export interface SafetensorsFile extends WeightFile {
  readonly metadata: SafetensorsMetadata;
}

/** For files that are known to be safetensors. */
export function readSafetensorsHeaders(sources: readonly Source[]): Promise<SafetensorsFile[]> {
  return mapFiles(sources, async (source) => ({ source, ...(await readSafetensors(source)) }));
}

export async function readSafetensorsFiles(sources: readonly Source[]): Promise<SafetensorsFile[]> {
  const kind = await kindOfShards(sources);
  const [first] = sources;
  if (first && kind !== 'safetensors') throw notWeights(first, kind);
  return readSafetensorsHeaders(sources);
}

/** An unfinished download has some of the listed shards, or nothing whole. A stale index has none, beside a whole other set. */
function setBesideStaleIndex(present: readonly string[], listed: readonly string[]): readonly string[] | undefined {
  if (listed.some((name) => present.includes(name))) return undefined;
  const firsts = present.filter((name) => /^model-0*1-of-\d+\.safetensors$/.test(name) || name === SINGLE_FILE_NAME);
  const sets = firsts
    .map((name) => allParts(name) ?? [name])
    .filter((set) => set.every((name) => present.includes(name)));
  return sets.length === 1 ? sets[0] : undefined;
}

export async function readIndexedFiles(
  folder: Folder,
  indexFile: Source,
): Promise<{ files: SafetensorsFile[]; warnings: Warning[] }> {
  const index = await readShardIndex(indexFile);
  const listed = [...new Set(index.values())].sort();
  const instead = setBesideStaleIndex(folder.names ?? [], listed);
  const files = await readSafetensorsFiles(await openShards(folder, instead ?? listed));
  if (!instead) {
    checkIndex(indexFile, index, files);
    return { files, warnings: [] };
  }
  const message = `${indexFile.name} is stale: none of its ${counted(listed.length, 'shard')} is here. Read the whole set ${listSome(instead)} instead.`;
  return { files, warnings: [{ code: 'stale-index', message }] };
}
