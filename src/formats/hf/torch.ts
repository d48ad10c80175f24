import type { Contents } from '../../checkpoint/checkpoint.js';
import { checkIndex, readHeaders, type Shards } from '../../checkpoint/shards.js';
import { parallelShards } from '../../checkpoint/torch-names.js';
import { findMappedWeight } from '../../checkpoint/tying.js';
import type { Warning } from '../../errors.js';
import type { Folder, Source } from '../../io/source.js';
import { architectureOfConfig } from '../../models/index.js';
import type { Weight } from '../../tensor/weight.js';
import { Config } from '../../text/config.js';
import { listSome } from '../../text/phrases.js';
import type { SafetensorsFile } from '../shared/open-safetensors.js';
import { hfContents } from './open.js';

/** What transformers looks for in a safetensors file. */
const METADATA = new Map([['format', 'pt']]);
const USUAL_HEAD = 'lm_head.weight';

interface TorchFile extends SafetensorsFile {
  readonly skipped: readonly string[];
  readonly warnings: readonly Warning[];
}

async function readTorchFiles(sources: readonly Source[]): Promise<TorchFile[]> {
  const { readTorch } = await import('../../containers/torch/read.js');
  return readHeaders(sources, async (source) => ({ metadata: METADATA, ...(await readTorch(source)) }));
}

function isSameView(a: Weight, b: Weight): boolean {
  const layout = ({ offset, dtype, shape, strides }: Weight): string => JSON.stringify([offset, dtype, shape, strides]);
  return a.source === b.source && a.offset === b.offset && layout(a) === layout(b);
}

/** The output head, if the config says that it is tied. */
function tiedHead(config: Config, weights: ReadonlyMap<string, Weight>): Weight | undefined {
  const architecture = architectureOfConfig(config);
  const flag = config.get('tie_word_embeddings') ?? architecture?.tiedByDefault;
  if (flag !== true) return undefined;
  return architecture ? findMappedWeight(architecture, weights, architecture.head) : weights.get(USUAL_HEAD);
}

/** torch.save lists a tied matrix under both of its names. In safetensors, transformers keeps the embedding alone. */
function withoutTiedHead(contents: Contents): Contents {
  if (contents.dialect === 'gguf' || !(contents.config instanceof Config)) return contents;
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
  if (others.length === 0) return [];
  const message = `${name} is one part of a model that was split across GPUs, so its matrices are slices. The rest is in ${listSome(others)}.`;
  return [{ code: 'single-shard', message }];
}

export async function torchContents(
  folder: Folder,
  { sources, index, warnings }: Shards,
  isWholeModel: boolean,
): Promise<Contents> {
  const files = await readTorchFiles(sources);
  if (index) {
    // A skipped entry has its own warning. That the index lists it is no fault.
    const skipped = new Set(files.flatMap((file) => file.skipped));
    checkIndex(index.file, new Map([...index.shardOf].filter(([name]) => !skipped.has(name))), files);
  }
  const own = files.flatMap((file) => [...file.warnings, ...(index ? [] : parallelWarnings(folder, file.source))]);
  return withoutTiedHead(await hfContents(folder, { files, warnings: [...warnings, ...own] }, isWholeModel, 'pytorch'));
}
