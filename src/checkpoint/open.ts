import { readSafetensors } from '../containers/safetensors/read.js';
import { readShardIndex } from '../containers/safetensors/shard-index.js';
import { type Warning, WeightsmithError } from '../errors.js';
import { type Folder, type Location, readWhole, type Source } from '../io/source.js';
import { CONFIG_NAME, Config } from '../models/config.js';
import { parseJsonObject } from '../text/json.js';
import { listSome } from '../text/phrases.js';
import type { Checkpoint, GgufCheckpoint, HfCheckpoint, Weight, WeightFile } from './checkpoint.js';
import { allParts, ambiguous, chooseFiles, isHidden, isWeightFileName } from './choose-files.js';
import { readGgufParts } from './gguf-parts.js';
import { checkIndex, kindOfShards, mapFiles, openShards } from './shards.js';
import { notWeights } from './sniff.js';

type Contents =
  | Pick<HfCheckpoint, 'dialect' | 'files' | 'metadata' | 'config'>
  | Pick<GgufCheckpoint, 'dialect' | 'files' | 'metadata'>;

async function readConfig(folder: Folder): Promise<HfCheckpoint['config']> {
  const source = await folder.open(CONFIG_NAME);
  if (!source) return undefined;
  try {
    return new Config(parseJsonObject(await readWhole(source), source.location), source.location);
  } catch (error) {
    if (error instanceof WeightsmithError && error.exitCode === 2) return error;
    throw error;
  }
}

async function readSafetensorsFiles(folder: Folder, sources: readonly Source[]): Promise<Contents> {
  const files = await mapFiles(sources, async (source) => ({ source, ...(await readSafetensors(source)) }));
  const metadata = new Map(files.flatMap((file) => [...file.metadata]));
  return { dialect: 'hf', files, metadata, config: await readConfig(folder) };
}

async function readIndexed(folder: Folder, indexFile: Source): Promise<Contents> {
  const index = await readShardIndex(indexFile);
  const sources = await openShards(folder, [...new Set(index.values())].sort());
  const kind = await kindOfShards(sources);
  if (kind !== 'safetensors') throw notWeights(sources[0] ?? indexFile, kind);
  const contents = await readSafetensorsFiles(folder, sources);
  checkIndex(indexFile, index, contents.files);
  return contents;
}

async function readContents(folder: Folder, sources: readonly Source[]): Promise<Contents> {
  const kind = await kindOfShards(sources);
  const [first] = sources;
  if (first && kind === 'json') return readIndexed(folder, first);
  if (first && kind === 'gguf') {
    const files = await readGgufParts(folder, first);
    if (files.length < sources.length) throw ambiguous(folder, listSome(sources.map(({ name }) => name)));
    return { dialect: 'gguf', files, metadata: files[0].metadata };
  }
  return readSafetensorsFiles(folder, sources);
}

function collectWeights(folder: Folder, files: readonly WeightFile[]): Map<string, Weight> {
  const weights = new Map<string, Weight>();
  for (const { source, tensors } of files) {
    for (const tensor of tensors) {
      const twin = weights.get(tensor.name);
      if (twin) throw ambiguous(folder, `${twin.source.name} and ${source.name} both have ${tensor.name}`);
      weights.set(tensor.name, { ...tensor, source });
    }
  }
  return weights;
}

/** Says what was passed over or put together, where the user named only the folder. */
function choiceWarnings(folder: Folder, chosen: readonly string[], files: readonly WeightFile[]): Warning[] {
  const warnings: Warning[] = [];
  const used = new Set([...chosen, ...files.map((file) => file.source.name)]);
  const ignored = (folder.names ?? []).filter((name) => isWeightFileName(name) && !isHidden(name) && !used.has(name));
  if (ignored.length > 0) {
    warnings.push({
      code: 'ignored-files',
      message: `Read ${listSome(chosen)}, and passed over ${listSome(ignored, 20)}.`,
    });
  }
  if (chosen.length > 1 && !chosen.some(allParts)) {
    warnings.push({
      code: 'no-index',
      message: `There is no index, so ${listSome(chosen, 20)} were read as one model.`,
    });
  }
  return warnings;
}

function namedFileWarnings(file: string, files: readonly WeightFile[]): Warning[] {
  if (files.length > 1 || (allParts(file)?.length ?? 1) === 1) return [];
  return [
    { code: 'single-shard', message: `${file} is one shard of several. Name its folder to read the whole model.` },
  ];
}

async function openNamedFile(folder: Folder, file: string): Promise<Source> {
  const source = await folder.open(file);
  if (!source) throw new WeightsmithError('not-found', `${folder.location} has no ${file}. Check the name.`);
  return source;
}

/** Finds a checkpoint's files and reads their headers. */
export async function openCheckpoint({ folder, file }: Location): Promise<Checkpoint> {
  const chosen = file === undefined ? await chooseFiles(folder) : [file];
  const sources = file === undefined ? await openShards(folder, chosen) : [await openNamedFile(folder, file)];
  const contents = await readContents(folder, sources);
  const warnings =
    file === undefined ? choiceWarnings(folder, chosen, contents.files) : namedFileWarnings(file, contents.files);
  return { ...contents, folder, namedFile: file, weights: collectWeights(folder, contents.files), warnings };
}
