// The files that were chosen as a model, and what their headers say, for the formats to detect and open.

import type { Contents, HfCheckpoint, WeightFile } from '../../checkpoint/checkpoint.js';
import { collectWeights, parallelShards } from '../../checkpoint/choose-files.js';
import { layerFactsOf } from '../../checkpoint/model.js';
import {
  checkIndex,
  kindOfShards,
  openIndexedShards,
  readHeaders,
  requireKind,
  type Shards,
} from '../../checkpoint/shards.js';
import { type FileKind, notWeights } from '../../checkpoint/sniff.js';
import { unwrapped } from '../../checkpoint/training-state.js';
import { findHead } from '../../checkpoint/tying.js';
import { readSafetensors, type SafetensorsMetadata } from '../../containers/safetensors.js';
import { isRefusal, type Warning, warningIf } from '../../errors.js';
import { type Folder, type Location, readWhole, type Source } from '../../io/source.js';
import { architectureOfConfig } from '../../models/index.js';
import { groupQuantizedWeights } from '../../quant/read.js';
import type { Weight } from '../../tensor/weight.js';
import { CONFIG_NAME, Config } from '../../text/config.js';
import { decodeText } from '../../text/decode.js';
import { parseJsonObject } from '../../text/json.js';
import { listSome } from '../../text/phrases.js';

export interface SafetensorsFile extends WeightFile {
  readonly metadata: SafetensorsMetadata;
}

type FolderContents = Omit<HfCheckpoint, 'format' | 'folder' | 'namedFile'>;

/** Safetensors or PyTorch files. */
interface TensorFiles extends Pick<HfCheckpoint, 'container' | 'isInModuleOrder' | 'warnings'> {
  readonly files: readonly SafetensorsFile[];
  /** What the container needs done once the config is known. */
  readonly settle?: (contents: FolderContents) => FolderContents;
}

/** Tensor files with their config.json. */
interface Headers extends TensorFiles, ConfigFile {
  /** False where the user named one file, which may be a shard or a stranger. */
  readonly isWholeModel: boolean;
}

type ConfigFile = Pick<HfCheckpoint, 'config' | 'configText'>;

export function parseConfig(bytes: Uint8Array, location: string): ConfigFile {
  return { config: new Config(parseJsonObject(bytes, location), location), configText: decodeText(bytes) };
}

export async function readConfig(folder: Folder): Promise<ConfigFile | undefined> {
  const source = await folder.open(CONFIG_NAME);
  if (!source) return undefined;
  try {
    return parseConfig(await readWhole(source), source.location);
  } catch (error) {
    if (isRefusal(error)) return { config: error };
    throw error;
  }
}

export async function readSafetensorsFiles(sources: readonly Source[]): Promise<SafetensorsFile[]> {
  await requireKind(sources, 'safetensors');
  return readHeaders(sources, readSafetensors);
}

async function readSafetensorsShards({ sources, index, warnings }: Shards): Promise<TensorFiles> {
  const files = await readHeaders(sources, readSafetensors);
  if (index) checkIndex(index.file, index.shardOf, files);
  return { container: 'safetensors', files, warnings };
}

/** What transformers looks for in a safetensors file. */
const METADATA = new Map([['format', 'pt']]);

function isSameView(a: Weight, b: Weight): boolean {
  const layout = ({ offset, dtype, shape, strides }: Weight): string => JSON.stringify([offset, dtype, shape, strides]);
  return a.source === b.source && a.offset === b.offset && layout(a) === layout(b);
}

/** The output head, if the config says that it is tied. */
function tiedHead(config: Config, weights: ReadonlyMap<string, Weight>): Weight | undefined {
  const architecture = architectureOfConfig(config);
  const flag = config.get('tie_word_embeddings') ?? architecture?.text.head?.isTiedByDefault;
  if (flag !== true) return undefined;
  return architecture ? findHead(architecture, weights) : weights.get('lm_head.weight');
}

/** torch.save lists a tied matrix under both of its names. In safetensors, transformers keeps the embedding alone. */
function withoutTiedHead(contents: FolderContents): FolderContents {
  if (!(contents.config instanceof Config)) return contents;
  const head = tiedHead(contents.config, contents.weights);
  const embedding =
    head && [...contents.weights.values()].find((weight) => weight !== head && isSameView(weight, head));
  if (!head || !embedding) return contents;
  const weights = new Map(contents.weights);
  weights.delete(head.name);
  const message = `${head.name} is tied to ${embedding.name} and shares its storage, so only the latter is kept.`;
  return { ...contents, weights, warnings: [...contents.warnings, { code: 'tied-head', message }] };
}

function parallelWarnings(folder: Folder, { name }: Source): Warning[] {
  const others = parallelShards(name, folder.names ?? []).filter((other) => other !== name);
  const message = `${name} is one part of a model that was split across GPUs, so its matrices are slices. The rest is in ${listSome(others)}.`;
  return warningIf(others.length > 0, 'single-shard', message);
}

async function readTorchShards({ sources, index, warnings }: Shards, folder: Folder): Promise<TensorFiles> {
  const { readTorch } = await import('../../containers/torch/read.js');
  const files = await readHeaders(sources, async (source) => ({ metadata: METADATA, ...(await readTorch(source)) }));
  if (index) {
    // A skipped entry has its own warning. That the index lists it is no fault.
    const skipped = new Set(files.flatMap((file) => file.skipped));
    checkIndex(index.file, new Map([...index.shardOf].filter(([name]) => !skipped.has(name))), files);
  }
  const own = files.flatMap((file) => [...file.warnings, ...(index ? [] : parallelWarnings(folder, file.source))]);
  return {
    container: 'pytorch',
    files,
    warnings: [...warnings, ...own],
    isInModuleOrder: true,
    settle: withoutTiedHead,
  };
}

const SHARD_READERS: Partial<Record<FileKind, (shards: Shards, folder: Folder) => Promise<TensorFiles>>> = {
  safetensors: readSafetensorsShards,
  pytorch: readTorchShards,
};

/** Reads each thing once, however many formats ask. */
export class FoundFiles {
  readonly folder: Folder;
  /** Weight files, or one index of them. */
  readonly sources: readonly [Source, ...Source[]];
  readonly #isNamedFile: boolean;
  #kind: Promise<FileKind> | undefined;
  #headers: Promise<Headers> | undefined;

  constructor({ folder, file }: Location, sources: readonly Source[]) {
    this.folder = folder;
    this.sources = sources as [Source, ...Source[]];
    this.#isNamedFile = file !== undefined;
  }

  /** Goes by the files' content, not by their names. */
  async areOfKind(kind: FileKind): Promise<boolean> {
    return (await this.#sniffed()) === kind;
  }

  /** Refuses files that are neither safetensors nor PyTorch's. */
  headers(): Promise<Headers> {
    this.#headers ??= this.#readHeaders();
    return this.#headers;
  }

  #sniffed(): Promise<FileKind> {
    this.#kind ??= kindOfShards(this.sources);
    return this.#kind;
  }

  async #readHeaders(): Promise<Headers> {
    const { folder, sources } = this;
    const isIndexed = await this.areOfKind('json');
    const shards = isIndexed ? await openIndexedShards(folder, sources[0]) : { sources, warnings: [] };
    const kind = await (isIndexed ? kindOfShards(shards.sources) : this.#sniffed());
    const read = SHARD_READERS[kind];
    if (!read) throw notWeights(shards.sources[0] as Source, kind);
    const tensorFiles = await read(shards, folder);
    const { config, configText } = (await readConfig(folder)) ?? {};
    return { ...tensorFiles, config, configText, isWholeModel: isIndexed || !this.#isNamedFile };
  }
}

/** Makes weights of the stored tensors: quantized ones are put together, and a trainer's wrappers are taken off. */
export async function folderContents(
  folder: Folder,
  { isWholeModel, settle, ...headers }: Headers,
  dialect: HfCheckpoint['dialect'],
): Promise<Contents> {
  const { files, config } = headers;
  // One shard alone may hold only some subtensors of a weight.
  const isOneShard = !isWholeModel && /-\d+-of-\d+\./.test(files[0]?.source.name ?? '');
  const stored = collectWeights(folder, files);
  const grouped =
    config instanceof Config && !isOneShard
      ? await groupQuantizedWeights(stored, config, folder, layerFactsOf(config))
      : { weights: stored, warnings: [] };
  const contents = unwrapped({
    ...headers,
    ...grouped,
    dialect,
    hasSideFiles: true,
    metadata: new Map(files.flatMap((file) => [...file.metadata])),
    warnings: [...headers.warnings, ...grouped.warnings],
  });
  return settle?.(contents) ?? contents;
}
