// Groups the tensors of a quantized model into weights, by the method that its settings name.
import { isDeepStrictEqual } from 'node:util';
import { type Warning, WeightsmithError } from '../errors.js';
import { groupBy } from '../group-by.js';
import { type Folder, readWhole } from '../io/source.js';
import { FLOAT_TYPES, floatTypeNamed } from '../tensor/encoding.js';
import type { Packing, Values } from '../tensor/values.js';
import { packedWeight, type Weight } from '../tensor/weight.js';
import { Config, textConfig } from '../text/config.js';
import { isJsonObject, parseJsonObject } from '../text/json.js';
import { listSome } from '../text/phrases.js';
import { QUANT_METHODS } from './index.js';
import { affineSchemesOfModules, groupAffineWeights, MLX_KEYS, mlxQuantization } from './mlx/read.js';
import { isUnset, type KnownKeys, unknownKeyWarnings } from './shared/known-keys.js';
import type { Grouping, StoredTensors } from './shared/scheme.js';

interface Grouped {
  readonly weights: StoredTensors;
  /** `refusal` says why the weights are not decoded, if they are not. */
  readonly quantization?: { readonly method: string; readonly refusal?: string };
  readonly warnings: readonly Warning[];
}

/** What the architecture's tensor map says of a model. It is asked only about one that is quantized. */
export interface LayerFacts {
  conv1d(): RegExp | undefined;
  /** Each weight's count of inputs, by its name in MLX. */
  inputWidths(): ReadonlyMap<string, number | undefined>;
}

/** The `method` of a checkpoint whose weights are in a rotated basis, whether or not they are quantized. */
export const ROTATED = 'rotated';

/** Those that decide a weight's values, and that no shape would give away. */
const DECISIVE_KEYS = ['sym', 'checkpoint_format', 'packing_format', 'weight_scale_semantics'];

/** Prism's list of the weights that its runtime, and llama.cpp, must rotate the activations for. */
const HADAMARD_FILE = 'hadamard_packing.json';
const ROTATION_KEY = /^(\w*(rotat|hadamard|spinquant|quarot)\w*|transform_config)$/i;

const SETTINGS_FILES = [...QUANT_METHODS.values()].flatMap(({ name, settingsFile }) =>
  settingsFile ? [{ ...settingsFile, method: name }] : [],
);

/** They are untrue of a model once it is decoded. */
export const isSettingsFile = (name: string): boolean => SETTINGS_FILES.some((file) => file.name === name);

/** A quantizer may keep its settings in a file of its own. This gives each as `quantization_config` would. */
async function readSettingsFiles(folder: Folder, stored: StoredTensors): Promise<Config[]> {
  const names = [...stored.keys()];
  const found: Config[] = [];
  for (const { name, method, sign } of SETTINGS_FILES) {
    const source = names.some((tensor) => sign.test(tensor)) && (await folder.open(name));
    if (!source) continue;
    const values = parseJsonObject(await readWhole(source), source.location);
    const renamed = { quant_method: values.method ?? method, bits: values.w_bit, group_size: values.q_group_size };
    found.push(new Config({ ...renamed, ...values }, source.location));
  }
  return found;
}

/** Transformers reads the section and the quantizer its own file, so the file fills in what the section lacks. */
function reconciled(section: Config, files: readonly Config[]): { settings: Config; warnings: Warning[] } {
  let settings = section;
  const warnings: Warning[] = [];
  for (const file of files) {
    const stated = DECISIVE_KEYS.filter((key) => file.has(key));
    const disputed = stated.filter((key) => section.has(key) && !isDeepStrictEqual(section.get(key), file.get(key)));
    const lacking = stated.filter((key) => !section.has(key));
    settings = settings.with(Object.fromEntries(lacking.map((key) => [key, file.get(key)])));
    if (disputed.length === 0) continue;
    const message = `${file.location} and ${section.location} disagree on ${listSome(disputed)}. The second is followed. Mend the one that is wrong.`;
    warnings.push({ code: 'quantization-conflict', message });
  }
  return { settings, warnings };
}

/** GPTQModel's `meta` only tells how the model was made. */
function rotationKey(value: unknown): string | undefined {
  if (!isJsonObject(value)) return undefined;
  for (const [key, inner] of Object.entries(value)) {
    if (key === 'meta' || inner === false || isUnset(inner)) continue;
    const found = ROTATION_KEY.test(key) ? key : rotationKey(inner);
    if (found) return found;
  }
  return undefined;
}

/** Says what shows that the weights are in a rotated basis, which only a runtime that knows of it can undo. */
async function rotationSign(folder: Folder, settings: readonly Config[]): Promise<string | undefined> {
  const key = settings.map(({ values }) => rotationKey(values)).find(Boolean);
  if (key) return `${key} in its quantization settings`;
  const hasFile = folder.names?.includes(HADAMARD_FILE) ?? (await folder.open(HADAMARD_FILE));
  return hasFile ? HADAMARD_FILE : undefined;
}

/** Scales for activations and the KV cache mean nothing to a float model, so they live and die with a weight. */
const ACTIVATION_SCALE =
  /(\.|_proj_)((input|output|activation|q|k|v|kv|prob)_(scale|global_scale|scale_ub|zero_point))$/;

/** `a.b.c` gives `a.b`, `a` and the empty name. */
function ancestorsOf(name: string): string[] {
  const segments = name.split('.');
  return segments.map((_, index) => segments.slice(0, -1 - index).join('.'));
}

/** Makes each such scale a subtensor of the nearest quantized weight: its module's, or else its layer's. */
function withActivationScales(stored: StoredTensors, weights: readonly Weight[]): Weight[] {
  const scales = [...stored.values()].filter(({ name }) => ACTIVATION_SCALE.test(name));
  if (scales.length === 0) return [...weights];
  const within = new Map(weights.flatMap((weight) => ancestorsOf(weight.name).map((module) => [module, weight])));
  const ownerOf = ({ name }: Weight): string =>
    ancestorsOf(name)
      .map((module) => within.get(module)?.name)
      .find(Boolean) ?? '';
  const byOwner = groupBy(scales, ownerOf);
  return weights.map((weight) => {
    const own = byOwner.get(weight.name);
    if (!own) return weight;
    const subtensors = [...(weight.subtensors as [Weight, ...Weight[]]), ...own] as const;
    return packedWeight(weight, subtensors, weight.extents?.[0]?.packed?.packing as Packing);
  });
}

/** The names of those that are stored with the weights from which these values come. */
export function activationScalesOf({ extents }: Values): string[] {
  return extents.flatMap(({ packed }) => {
    if (!packed) return [];
    const { stored, operands } = packed.packing;
    if (!stored) return Object.values(operands).flatMap(activationScalesOf);
    return stored.subtensors.map(({ name }) => name).filter((name) => ACTIVATION_SCALE.test(name));
  });
}

function inPlaceOfSubtensors(stored: StoredTensors, grouped: readonly Weight[]): Map<string, Weight> {
  const ownerOf = new Map(grouped.flatMap((weight) => (weight.subtensors ?? []).map(({ name }) => [name, weight])));
  const weights = [...stored.values()].map((tensor) => ownerOf.get(tensor.name) ?? tensor);
  return new Map(weights.map((weight) => [weight.name, weight]));
}

/** What is not decoded leaves the tensors as they are, so that they can still be inspected and resharded. */
const undecoded = (stored: StoredTensors, method: string, refusal: string): Grouped => ({
  weights: stored,
  quantization: { method, refusal },
  warnings: [],
});

async function grouped(
  stored: StoredTensors,
  method: string,
  group: () => Grouping | Promise<Grouping>,
): Promise<Grouped> {
  try {
    const { weights, warnings = [] } = await group();
    const whole = QUANT_METHODS.get(method)?.scalesActivations ? withActivationScales(stored, weights) : weights;
    return { weights: inPlaceOfSubtensors(stored, whole), quantization: { method }, warnings };
  } catch (error) {
    if (!(error instanceof WeightsmithError && error.code === 'unsupported')) throw error;
    return undecoded(stored, method, error.message);
  }
}

function floatTypeOfModel(config: Config): string {
  const named = floatTypeNamed(config.get('dtype') ?? config.get('torch_dtype'));
  return named !== undefined && FLOAT_TYPES.includes(named) ? named : 'BF16';
}

async function groupMlxWeights(
  stored: StoredTensors,
  quantization: Config,
  outer: Config,
  layers: LayerFacts,
): Promise<Grouped> {
  const weights = groupAffineWeights(stored, affineSchemesOfModules(stored, quantization, outer, layers.inputWidths()));
  if (![...weights.values()].some(({ dtype }) => dtype === 'U32')) return { weights, warnings: [] };
  const { groupOtherModes } = await import('./mlx/read-modes.js');
  return grouped(weights, 'mlx', () => groupOtherModes(weights, quantization, floatTypeOfModel(textConfig(outer))));
}

function methodNameOf(section: Config): string | undefined {
  const methods = [...QUANT_METHODS.values()];
  const key = ['quant_method', 'method'].find((each) => section.has(each));
  const named = key && section.text(key).toLowerCase();
  if (named) return methods.find(({ aliases }) => aliases?.test(named))?.name ?? named;
  return methods.find(({ impliedBy }) => impliedBy && section.has(impliedBy))?.name;
}

function withKeysChecked(result: Grouped, method: string, known: KnownKeys, settings: readonly Config[]): Grouped {
  if (result.quantization?.refusal) return result;
  const unknown = settings.flatMap((each) => unknownKeyWarnings(method, known, each));
  return { ...result, warnings: [...result.warnings, ...unknown] };
}

export async function groupQuantizedWeights(
  stored: StoredTensors,
  outer: Config,
  folder: Folder,
  layers: LayerFacts,
): Promise<Grouped> {
  const config = textConfig(outer);
  const mlx = mlxQuantization(outer);
  const declared = mlx ?? (config.has('quantization_config') ? config.section('quantization_config') : undefined);
  const all = [...(declared ? [declared] : []), ...(await readSettingsFiles(folder, stored))];
  const rotation = await rotationSign(folder, all);
  if (rotation) {
    const refusal = `its weights are rotated (${rotation}), and only a runtime that undoes that gives the right results`;
    return undecoded(stored, ROTATED, refusal);
  }
  if (mlx) return withKeysChecked(await groupMlxWeights(stored, mlx, outer, layers), 'mlx', MLX_KEYS, [mlx]);
  const [section, ...files] = all;
  if (!section) return { weights: stored, warnings: [] };

  const method = methodNameOf(section);
  if (method === undefined) return undecoded(stored, 'unnamed', 'its quantization_config names no quant_method');
  const reader = await QUANT_METHODS.get(method)?.load();
  if (!reader) {
    const known = listSome([...QUANT_METHODS.keys()].sort(), Infinity);
    return undecoded(stored, method, `its config says ${method}, and only ${known} are decoded`);
  }
  const { settings, warnings } = reconciled(section, files);
  const model = { floatType: floatTypeOfModel(config), conv1d: layers.conv1d() };
  const result = await grouped(stored, method, () => reader.group(stored, settings, model));
  return withKeysChecked({ ...result, warnings: [...result.warnings, ...warnings] }, method, reader.knownKeys, all);
}
