import type { ShardIndex } from '../containers/safetensors/shard-index.js';
import { WeightsmithError } from '../errors.js';
import type { Folder, Source } from '../io/source.js';
import { lfsPointerError } from '../text/lfs.js';
import { counted, listSome } from '../text/phrases.js';
import type { WeightFile } from './checkpoint.js';
import { type FileKind, notWeights, sniff } from './sniff.js';

/** Enough to hide a server's latency without flooding it. */
const FILES_AT_ONCE = 16;

export async function mapFiles<Item, Result>(
  items: readonly Item[],
  action: (item: Item) => Promise<Result>,
): Promise<Result[]> {
  const results: Result[] = [];
  for (let start = 0; start < items.length; start += FILES_AT_ONCE) {
    // All settle before any failure is thrown, so the first file's fault is the one reported on every run.
    for (const outcome of await Promise.allSettled(items.slice(start, start + FILES_AT_ONCE).map(action))) {
      if (outcome.status === 'rejected') throw outcome.reason;
      results.push(outcome.value);
    }
  }
  return results;
}

/** Opens the files of one set, naming all that are missing. */
export async function openShards(folder: Folder, names: readonly string[]): Promise<Source[]> {
  const sources = await mapFiles(names, (name) => folder.open(name));
  const missing = names.filter((_, index) => !sources[index]);
  if (missing.length > 0) {
    const found = `${folder.location} lacks ${missing.length} of its ${counted(names.length, 'shard')}: ${listSome(missing, 8)}.`;
    const remedy = 'Finish the download, or copy them again.';
    throw new WeightsmithError('missing-shard', `${found} ${remedy}`);
  }
  return sources.filter((source) => source !== undefined);
}

/** The format of one set of files, naming all that are LFS pointers. */
export async function kindOfShards(sources: readonly Source[]): Promise<FileKind> {
  const sniffed = await mapFiles(sources, async (source) => ({ source, kind: await sniff(source) }));
  const pointers = sniffed.filter(({ kind }) => kind === 'lfs-pointer');
  if (pointers.length > 0) throw lfsPointerError(pointers.map(({ source }) => source.location));
  const [first] = sniffed;
  if (first?.kind === 'json' && sniffed.length === 1) return first.kind;
  const expected = first?.kind === 'gguf' ? 'gguf' : 'safetensors';
  const odd = sniffed.find(({ kind }) => kind !== expected);
  if (odd) throw notWeights(odd.source, odd.kind);
  return expected;
}

/** Compares in both directions, since a loader that trusts either side alone leaves weights unset. */
export function checkIndex(indexFile: Source, index: ShardIndex, files: readonly WeightFile[]): void {
  const faults: string[] = [];
  const stored = new Set<string>();
  for (const { source, tensors } of files) {
    for (const { name } of tensors) {
      const listedIn = index.get(name);
      if (listedIn === source.name) stored.add(name);
      else if (listedIn === undefined) faults.push(`${name} is in ${source.name} but not in the index`);
      else faults.push(`${name} is in ${source.name} but is listed in ${listedIn}`);
    }
  }
  for (const [name, shard] of index) {
    if (!stored.has(name)) faults.push(`${name} is listed in ${shard} but is not there`);
  }
  if (faults.length > 0) {
    const remedy = 'Download the model again, or delete the index to read the shards as they are.';
    throw new WeightsmithError(
      'index-mismatch',
      `${indexFile.location} disagrees with its shards: ${listSome(faults)}. ${remedy}`,
    );
  }
}
