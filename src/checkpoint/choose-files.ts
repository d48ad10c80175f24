import { MANIFEST_NAME } from '../containers/flat/manifest.js';
import { INDEX_NAME, SINGLE_FILE_NAME } from '../containers/safetensors/shard-index.js';
import { WeightsmithError } from '../errors.js';
import type { Folder } from '../io/source.js';
import { listSome } from '../text/phrases.js';
import type { Weight, WeightFile } from './checkpoint.js';

const WEIGHT_FILE =
  /\.(safetensors|gguf|bin|pth?|ckpt|h5|msgpack|onnx|onnx_data|ot|tflite|npz)(\.index(\.\w+)?\.json)?$/i;
const NUMBERED_PART = /^(.*-)(\d{5,6})(-of-(\d{5,6})\.\w+)$/;

/** True for weights in any format, and for their indexes. */
export function isWeightFileName(name: string): boolean {
  return WEIGHT_FILE.test(name);
}

/** macOS leaves a `._NAME` beside each file on some disks. */
export function isHidden(name: string): boolean {
  return name.startsWith('.');
}

/** For `model-00002-of-00003.safetensors`, all three names; for a name without numbers, undefined. */
export function allParts(name: string): string[] | undefined {
  const [, stem, number, tail, count] = NUMBERED_PART.exec(name) ?? [];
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

/** Numbered parts must be one series with nothing else beside it. Gives the whole series, present or not. */
function oneSeries(folder: Folder, names: readonly string[]): readonly string[] | undefined {
  const numbered = names.find((name) => NUMBERED_PART.test(name));
  const series = numbered === undefined ? undefined : allParts(numbered);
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

/** Chooses a folder's weights: an index, or else `model.safetensors`, other safetensors, a GGUF, or a flash-moe pack. */
export async function chooseFiles(folder: Folder): Promise<readonly string[]> {
  for (const name of [INDEX_NAME, ...(folder.names ? [] : [SINGLE_FILE_NAME, MANIFEST_NAME])]) {
    if (await folder.open(name)) return [name];
  }
  const names = (folder.names ?? []).filter((name) => !isHidden(name));
  const endingIn = (suffix: string): string[] => names.filter((name) => name.toLowerCase().endsWith(suffix));

  const indexes = endingIn('.safetensors.index.json');
  if (indexes.length > 0) return onlyOne(folder, indexes);
  if (names.includes(SINGLE_FILE_NAME)) return [SINGLE_FILE_NAME];
  const safetensors = endingIn('.safetensors');
  if (safetensors.length > 0) return oneSeries(folder, safetensors) ?? safetensors;
  const ggufs = endingIn('.gguf');
  if (ggufs.length > 0) return oneSeries(folder, ggufs) ?? onlyOne(folder, ggufs);
  if (names.includes(MANIFEST_NAME)) return [MANIFEST_NAME];

  const others = names.filter(isWeightFileName);
  if (others.length > 0) {
    const found = `${folder.location} has weights only as ${listSome(others)}`;
    throw new WeightsmithError(
      'unsupported',
      `${found}. Safetensors and GGUF are read: use a copy of the model in one of them.`,
    );
  }
  throw new WeightsmithError(
    'not-found',
    `${folder.location} has no safetensors or GGUF file at its top level. Name the folder that does, or the file.`,
  );
}
