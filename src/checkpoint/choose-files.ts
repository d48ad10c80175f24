// Chooses which of a folder's files are the model, by their names.
import { MANIFEST_NAME } from '../containers/flat.js';
import { INDEX_NAME, SINGLE_FILE_NAME } from '../containers/safetensors.js';
import { MAX_TENSORS, tooManyTensors } from '../containers/stored-tensor.js';
import { WeightsmithError } from '../errors.js';
import { extended } from '../extended.js';
import { type Folder, mapInBatches } from '../io/source.js';
import type { Weight } from '../tensor/weight.js';
import { listSome } from '../text/phrases.js';
import type { WeightFile } from './checkpoint.js';
import { sniff } from './sniff.js';
import { ADAPTER_FILE } from './training-state.js';

const TORCH_INDEX_NAME = 'pytorch_model.bin.index.json';
const TORCH_FILE_NAME = 'pytorch_model.bin';

const TORCH_SUFFIX = /\.(bin|pth?|ckpt)$/i;
/** What trainers save beside a model. */
const TRAINING_STATE = /^(training_args|optimizer|scheduler|scaler|rng_state|random_states)(_\d+)?\.\w+$/i;
/** Meta's and Megatron's names for what each GPU held. */
const PARALLEL_SHARD = /^(consolidated\.|mp_rank_)\d+(\.pth?|_model_states\.pt)$/;

function mayHoldTorchWeights(name: string): boolean {
  return TORCH_SUFFIX.test(name) && !TRAINING_STATE.test(name);
}

/** All the tensor-parallel shards among `names`, if `name` is one. They have the same tensors, each cut along some axis. */
export function parallelShards(name: string, names: readonly string[]): string[] {
  return PARALLEL_SHARD.test(name) ? names.filter((other) => PARALLEL_SHARD.test(other)) : [];
}

const WEIGHT_FILE =
  /\.(safetensors|gguf|bin|pth?|ckpt|h5|msgpack|onnx|onnx_data|ot|tflite|npz)(\.index(\.\w+)?\.json)?$/i;
const NUMBERED_SHARD = /^(.*-)(\d{5,6})(-of-(\d{5,6})\.\w+)$/;

/** True for weights in any format, and for their indexes. */
export function isWeightFileName(name: string): boolean {
  return WEIGHT_FILE.test(name);
}

/** macOS leaves a `._NAME` beside each file on some disks. */
export function isHidden(name: string): boolean {
  return name.startsWith('.');
}

/** How many shards a name says that there are. */
export function shardCount(name: string): number {
  return Number(NUMBERED_SHARD.exec(name)?.[4] ?? 1);
}

/** For `model-00002-of-00003.safetensors`, all three names; for a name without numbers, undefined. */
export function allShards(name: string): string[] | undefined {
  const [, stem, number, tail, count] = NUMBERED_SHARD.exec(name) ?? [];
  if (number === undefined || Number(number) < 1 || Number(number) > Number(count)) return undefined;
  return Array.from(
    { length: Number(count) },
    (_, index) => `${stem}${String(index + 1).padStart(number.length, '0')}${tail}`,
  );
}

export function ambiguous(folder: Folder, found: string): WeightsmithError {
  const remedy = 'Name the file or the index that you mean, or move the others away.';
  return new WeightsmithError(
    'ambiguous-source',
    `${folder.location} holds more than one set of weights: ${found}. ${remedy}`,
  );
}

export function collectWeights(folder: Folder, files: readonly WeightFile[]): Map<string, Weight> {
  if (files.reduce((sum, { tensors }) => sum + tensors.length, 0) > MAX_TENSORS) throw tooManyTensors(folder.location);
  const weights = new Map<string, Weight>();
  for (const { source, tensors } of files) {
    for (const tensor of tensors) {
      const twin = weights.get(tensor.name);
      if (twin) throw ambiguous(folder, `${twin.source.name} and ${source.name} both have ${tensor.name}`);
      weights.set(tensor.name, extended(tensor, { source }));
    }
  }
  return weights;
}

/** Numbered shards must be one series with nothing else beside it. Gives the whole series, present or not. */
function oneSeries(folder: Folder, names: readonly string[]): readonly string[] | undefined {
  const numbered = names.find((name) => NUMBERED_SHARD.test(name));
  const series = numbered === undefined ? undefined : allShards(numbered);
  if (!series) return undefined;
  const members = new Set(series);
  const strangers = names.filter((name) => !members.has(name));
  if (strangers.length > 0) throw ambiguous(folder, `the series of ${series[0]}, and ${listSome(strangers)}`);
  return series;
}

function onlyOne(folder: Folder, names: readonly string[]): readonly string[] {
  if (names.length > 1) throw ambiguous(folder, listSome(names, 8));
  return names;
}

/** Many formats end in .bin, so of several such files only those count that may be PyTorch's. */
async function withoutOtherFormats(folder: Folder, names: readonly string[]): Promise<readonly string[]> {
  if (names.length < 2) return names;
  const kinds = await mapInBatches(names, async (name) => {
    const source = await folder.open(name);
    return source && sniff(source);
  });
  return names.filter((_, index) => kinds[index] !== 'unknown');
}

async function otherTorchFiles(folder: Folder, names: readonly string[]): Promise<readonly string[]> {
  const indexes = names.filter((name) => mayHoldTorchWeights(/^(.*)\.index\.json$/i.exec(name)?.[1] ?? ''));
  if (indexes.length > 0) return onlyOne(folder, indexes);
  const candidates = names.filter(mayHoldTorchWeights);
  const series = candidates.filter((name) => /^pytorch_model-\d+-of-\d+\.bin$/.test(name));
  const files = series.length > 0 ? series : await withoutOtherFormats(folder, candidates);
  const shards = files.filter((name) => parallelShards(name, files).length > 1);
  if (shards.length > 0) {
    const found = `${folder.location} holds a model that was split across GPUs: ${listSome(shards, 8)}`;
    const remedy = "Use the model's transformers release, or name one file to read its slices as they are.";
    throw new WeightsmithError(
      'unsupported',
      `${found}. The files do not say along which axes to join them. ${remedy}`,
    );
  }
  return oneSeries(folder, files) ?? onlyOne(folder, files);
}

/** An adapter's weights count only where no model lies beside them. */
function withoutAdapter(names: readonly string[]): readonly string[] {
  const others = names.filter((name) => !ADAPTER_FILE.test(name));
  return others.some((name) => /^(pytorch_)?model\b.*\.(safetensors|bin)$/.test(name)) ? others : names;
}

/**
 * Chooses a folder's weights: an index, or else `model.safetensors`, other safetensors, `pytorch_model.bin` or its
 * index, a GGUF, a flash-moe pack, or other PyTorch files.
 */
export async function chooseFiles(folder: Folder): Promise<readonly string[]> {
  const unlisted = [SINGLE_FILE_NAME, TORCH_INDEX_NAME, TORCH_FILE_NAME, MANIFEST_NAME];
  for (const name of [INDEX_NAME, ...(folder.names ? [] : unlisted)]) {
    if (await folder.open(name)) return [name];
  }
  const names = withoutAdapter((folder.names ?? []).filter((name) => !isHidden(name)));
  const endingIn = (suffix: string): string[] => names.filter((name) => name.toLowerCase().endsWith(suffix));

  const indexes = endingIn('.safetensors.index.json');
  if (indexes.length > 0) return onlyOne(folder, indexes);
  if (names.includes(SINGLE_FILE_NAME)) return [SINGLE_FILE_NAME];
  const safetensors = endingIn('.safetensors');
  if (safetensors.length > 0) return oneSeries(folder, safetensors) ?? safetensors;
  const usualTorch = [TORCH_INDEX_NAME, TORCH_FILE_NAME].find((name) => names.includes(name));
  if (usualTorch) return [usualTorch];
  const ggufs = endingIn('.gguf');
  if (ggufs.length > 0) return oneSeries(folder, ggufs) ?? onlyOne(folder, ggufs);
  if (names.includes(MANIFEST_NAME)) return [MANIFEST_NAME];
  const torch = await otherTorchFiles(folder, names);
  if (torch.length > 0) return torch;

  const others = names.filter(isWeightFileName);
  if (others.length > 0) {
    const found = `${folder.location} has weights only as ${listSome(others)}`;
    throw new WeightsmithError(
      'unsupported',
      `${found}. Safetensors, GGUF and PyTorch models are read: use a copy in one of them, or name the file.`,
    );
  }
  const remedy = names.includes('zero_to_fp32.py')
    ? 'It is a DeepSpeed checkpoint: run its zero_to_fp32.py, and use the result.'
    : 'Name the folder that does, or the file.';
  throw new WeightsmithError(
    'not-found',
    `${folder.location} has no safetensors, GGUF or PyTorch file at its top level. ${remedy}`,
  );
}
