import { readShardIndex, type ShardIndex } from '../containers/safetensors.js';
import { MAX_FILES, MAX_TENSORS, tooManyTensors } from '../containers/stored-tensor.js';
import { type Warning, WeightsmithError } from '../errors.js';
import { type Folder, mapInBatches, type Source } from '../io/source.js';
import { lfsPointerError } from '../text/decode.js';
import { limitExceeded } from '../text/limits.js';
import { counted, listSome } from '../text/phrases.js';
import type { WeightFile } from './checkpoint.js';
import { allShards, shardCount } from './choose-files.js';
import { type FileKind, notWeights, sniff } from './sniff.js';

/** The files of one model, with the index that they must agree with. */
export interface Shards {
  readonly sources: readonly Source[];
  readonly index?: { readonly file: Source; readonly shardOf: ShardIndex };
  readonly warnings: readonly Warning[];
}

/** Reads each file's header, and stops as soon as they hold too many tensors together. */
export function readHeaders<Header extends Pick<WeightFile, 'tensors'>>(
  sources: readonly Source[],
  read: (source: Source) => Promise<Header>,
): Promise<(Header & { source: Source })[]> {
  let tensors = 0;
  return mapInBatches(sources, async (source) => {
    const header = await read(source);
    tensors += header.tensors.length;
    if (tensors > MAX_TENSORS) throw tooManyTensors(`The model of ${sources[0]?.location}`);
    return { source, ...header };
  });
}

/** Opens the files of one set, naming all that are missing. */
export async function openShards(folder: Folder, names: readonly string[]): Promise<Source[]> {
  if (names.length > MAX_FILES) throw limitExceeded(folder.location, MAX_FILES, 'shards');
  const sources = await mapInBatches(names, (name) => folder.open(name));
  const missing = names.filter((_, index) => !sources[index]);
  if (missing.length > 0) {
    const found = `${folder.location} lacks ${missing.length} of its ${counted(names.length, 'shard')}: ${listSome(missing, 8)}.`;
    const remedy = 'Finish the download, or copy them again.';
    throw new WeightsmithError('missing-shard', `${found} ${remedy}`);
  }
  return sources.filter((source) => source !== undefined);
}

const CONTAINERS: readonly FileKind[] = ['gguf', 'safetensors', 'pytorch'];

/** The container of one set of files, naming all that are LFS pointers. */
export async function kindOfShards(sources: readonly Source[]): Promise<FileKind> {
  const sniffed = await mapInBatches(sources, async (source) => ({ source, kind: await sniff(source) }));
  const pointers = sniffed.filter(({ kind }) => kind === 'lfs-pointer');
  if (pointers.length > 0) throw lfsPointerError(pointers.map(({ source }) => source.location));
  const [first] = sniffed;
  if (first?.kind === 'json' && sniffed.length === 1) return first.kind;
  const expected = CONTAINERS.find((kind) => kind === first?.kind) ?? 'safetensors';
  const odd = sniffed.find(({ kind }) => kind !== expected);
  if (odd) throw notWeights(odd.source, odd.kind);
  return expected;
}

export async function requireKind(sources: readonly Source[], expected: FileKind): Promise<void> {
  const kind = await kindOfShards(sources);
  if (sources[0] && kind !== expected) throw notWeights(sources[0], kind);
}

/** An unfinished download has some of the listed shards, or nothing whole. A stale index has none, beside a whole other set. */
function setBesideStaleIndex(present: readonly string[], listed: readonly string[]): readonly string[] | undefined {
  const here = new Set(present);
  if (listed.some((name) => here.has(name))) return undefined;
  const firstOfSet = listed[0]?.endsWith('.bin')
    ? /^pytorch_model(-0*1-of-\d+)?\.bin$/
    : /^model(-0*1-of-\d+)?\.safetensors$/;
  const sets = present
    .filter((name) => firstOfSet.test(name) && shardCount(name) <= present.length)
    .map((name) => allShards(name) ?? [name])
    .filter((set) => set.every((name) => here.has(name)));
  return sets.length === 1 ? sets[0] : undefined;
}

export async function openIndexedShards(folder: Folder, file: Source): Promise<Shards> {
  const shardOf = await readShardIndex(file);
  const listed = [...new Set(shardOf.values())].sort();
  const instead = setBesideStaleIndex(folder.names ?? [], listed);
  const sources = await openShards(folder, instead ?? listed);
  if (!instead) return { sources, index: { file, shardOf }, warnings: [] };
  const message = `${file.name} is stale: none of its ${counted(listed.length, 'shard')} is here. Read the whole set ${listSome(instead)} instead.`;
  return { sources, warnings: [{ code: 'stale-index', message }] };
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
