import type { Checkpoint, Contents, WeightFile } from '../checkpoint/checkpoint.js';
import {
  allShards,
  ambiguous,
  chooseFiles,
  collectWeights,
  isHidden,
  isWeightFileName,
} from '../checkpoint/choose-files.js';
import { kindOfShards, openIndexedShards, openShards } from '../checkpoint/shards.js';
import { notWeights } from '../checkpoint/sniff.js';
import { ADAPTER_FILE } from '../checkpoint/training-state.js';
import { BLOB_NAME, MANIFEST_NAME, TOKENIZER_NAME, VOCABULARY_NAME } from '../containers/flat/manifest.js';
import { type Warning, WeightsmithError } from '../errors.js';
import type { Folder, Location, Source } from '../io/source.js';
import { listSome } from '../text/phrases.js';
import { readGgufShards } from './gguf/shards.js';
import { hfContents, packContents } from './hf/open.js';
import { torchContents } from './hf/torch.js';
import { safetensorsOfShards } from './shared/open-safetensors.js';

async function ggufContents(folder: Folder, first: Source, sources: readonly Source[]): Promise<Contents> {
  const files = await readGgufShards(folder, first);
  if (files.length < sources.length) throw ambiguous(folder, listSome(sources.map(({ name }) => name)));
  return {
    dialect: 'gguf',
    container: 'gguf',
    files,
    weights: collectWeights(folder, files),
    metadata: files[0].metadata,
    warnings: [],
  };
}

async function readContents({ folder, file }: Location, sources: readonly Source[]): Promise<Contents> {
  const first = sources[0] as Source;
  // A pack's blob has no header by which to tell it.
  if (first.name === MANIFEST_NAME || first.name === BLOB_NAME) return packContents(folder);
  const kind = await kindOfShards(sources);
  if (kind === 'gguf') return ggufContents(folder, first, sources);
  const isIndexed = kind === 'json';
  const shards = isIndexed ? await openIndexedShards(folder, first) : { sources, warnings: [] };
  const shardKind = isIndexed ? await kindOfShards(shards.sources) : kind;
  const isWholeModel = file === undefined || isIndexed;
  if (shardKind === 'pytorch') return torchContents(folder, shards, isWholeModel);
  if (shardKind !== 'safetensors') throw notWeights(shards.sources[0] as Source, shardKind);
  const found = { files: await safetensorsOfShards(shards), warnings: [...shards.warnings] };
  return hfContents(folder, found, isWholeModel, 'safetensors');
}

/** Says what was passed over or put together, where the user named only the folder. */
function choiceWarnings(folder: Folder, chosen: readonly string[], files: readonly WeightFile[]): Warning[] {
  const warnings: Warning[] = [];
  const used = new Set([...chosen, ...files.map((file) => file.source.name), TOKENIZER_NAME, VOCABULARY_NAME]);
  const ignored = (folder.names ?? []).filter((name) => isWeightFileName(name) && !isHidden(name) && !used.has(name));
  if (ignored.length > 0) {
    const hint = ignored.some((name) => ADAPTER_FILE.test(name))
      ? ' An adapter is merged only if --lora names it.'
      : '';
    warnings.push({
      code: 'ignored-files',
      message: `Read ${listSome(chosen)}, and passed over ${listSome(ignored, 20)}.${hint}`,
    });
  }
  if (chosen.length > 1 && !chosen.some(allShards)) {
    warnings.push({
      code: 'no-index',
      message: `There is no index, so ${listSome(chosen, 20)} were read as one model.`,
    });
  }
  return warnings;
}

function namedFileWarnings(file: string, files: readonly WeightFile[]): Warning[] {
  if (files.length > 1 || (allShards(file)?.length ?? 1) === 1) return [];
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
export async function openCheckpoint(location: Location): Promise<Checkpoint> {
  const { folder, file } = location;
  const chosen = file === undefined ? await chooseFiles(folder) : [file];
  const sources = file === undefined ? await openShards(folder, chosen) : [await openNamedFile(folder, file)];
  const contents = await readContents(location, sources);
  const warnings =
    file === undefined ? choiceWarnings(folder, chosen, contents.files) : namedFileWarnings(file, contents.files);
  return { ...contents, folder, namedFile: file, warnings: [...contents.warnings, ...warnings] };
}
