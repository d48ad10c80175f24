// Groups the tensors of a quantized model into weights, by the method that its config names.

import type { HfCheckpoint } from '../checkpoint/checkpoint.js';
import { ROTATED } from '../checkpoint/undecoded.js';
import { type Warning, WeightsmithError } from '../errors.js';
import type { Folder } from '../io/source.js';
import type { Weight } from '../tensor/weight.js';
import { type Config, textConfig } from '../text/config.js';
import { listSome } from '../text/phrases.js';
import { bitsandbytes } from './bnb/index.js';
import { affineSchemesOfModules, groupAffineWeights, mlxQuantization } from './mlx/read.js';
import { withActivationScales } from './shared/activation-scales.js';
import { unknownKeyWarnings } from './shared/known-keys.js';
import type { Grouping, QuantizationMethod } from './shared/scheme.js';
import { readSettingsFiles, reconciled, rotationSign } from './shared/settings-files.js';

const fp8 = async (): Promise<QuantizationMethod> => (await import('./fp8/read.js')).fp8;

/** By `quant_method`. Each is loaded only for a model that has it. */
export const METHODS: ReadonlyMap<string, () => Promise<QuantizationMethod>> = new Map(
  Object.entries({
    'auto-round': async () => (await import('./auto-round/read.js')).autoRound,
    awq: async () => (await import('./awq/read.js')).awq,
    bitsandbytes: async () => bitsandbytes,
    'compressed-tensors': async () => (await import('./compressed/read.js')).compressedTensors,
    fbgemm_fp8: fp8,
    fp8,
    gptq: async () => (await import('./gptq/read.js')).gptq,
    modelopt: async () => (await import('./modelopt/read.js')).modelopt,
    mxfp4: async () => (await import('./mxfp4/read.js')).mxfp4,
  }),
);

/** Under any other method, a tensor with the name of an activation scale is the model's own. */
const SCALES_ACTIVATIONS = ['compressed-tensors', 'fbgemm_fp8', 'fp8', 'modelopt'];

type Grouped = Pick<HfCheckpoint, 'weights' | 'quantization'> & { readonly warnings: readonly Warning[] };

type Stored = ReadonlyMap<string, Weight>;

function inPlaceOfSubtensors(stored: Stored, grouped: readonly Weight[]): Map<string, Weight> {
  const ownerOf = new Map(grouped.flatMap((weight) => (weight.subtensors ?? []).map(({ name }) => [name, weight])));
  const weights = [...stored.values()].map((tensor) => ownerOf.get(tensor.name) ?? tensor);
  return new Map(weights.map((weight) => [weight.name, weight]));
}

/** What is not decoded leaves the tensors as they are, so that they can still be inspected and resharded. */
const undecoded = (stored: Stored, method: string, refusal: string): Grouped => ({
  weights: stored,
  quantization: { method, refusal },
  warnings: [],
});

async function grouped(stored: Stored, method: string, group: () => Grouping | Promise<Grouping>): Promise<Grouped> {
  try {
    const { weights, warnings = [] } = await group();
    const whole = SCALES_ACTIVATIONS.includes(method) ? withActivationScales(stored, weights) : weights;
    return { weights: inPlaceOfSubtensors(stored, whole), quantization: { method }, warnings };
  } catch (error) {
    if (error instanceof WeightsmithError && error.code === 'unsupported')
      return undecoded(stored, method, error.message);
    throw error;
  }
}

async function groupMlxWeights(stored: Stored, quantization: Config, outer: Config): Promise<Grouped> {
  const weights = groupAffineWeights(stored, affineSchemesOfModules(stored, quantization, outer));
  if (![...weights.values()].some(({ dtype }) => dtype === 'U32')) return { weights, warnings: [] };
  const { mlxModes } = await import('./mlx/modes.js');
  return grouped(weights, 'mlx', () => mlxModes(weights, quantization, textConfig(outer)));
}

/** Early writers left `quant_method` out. */
function methodOf(section: Config): string | undefined {
  const key = ['quant_method', 'method'].find((each) => section.has(each));
  const named = key && section.text(key).toLowerCase();
  if (named) return /^(intel\/)?auto[-_]round$/.test(named) ? 'auto-round' : named;
  if (section.has('desc_act')) return 'gptq';
  if (section.has('quant_algo')) return 'modelopt';
  return section.has('load_in_8bit') ? 'bitsandbytes' : undefined;
}

function withKeysChecked(result: Grouped, method: string, settings: readonly Config[]): Grouped {
  if (result.quantization?.refusal) return result;
  return { ...result, warnings: [...result.warnings, ...settings.flatMap((each) => unknownKeyWarnings(method, each))] };
}

export async function groupQuantizedWeights(stored: Stored, outer: Config, folder: Folder): Promise<Grouped> {
  const config = textConfig(outer);
  const mlx = mlxQuantization(outer);
  const declared = mlx ?? (config.has('quantization_config') ? config.section('quantization_config') : undefined);
  const all = [...(declared ? [declared] : []), ...(await readSettingsFiles(folder, stored))];
  const rotation = await rotationSign(folder, all);
  if (rotation) {
    const refusal = `its weights are rotated (${rotation}), and only a runtime that undoes that gives the right results`;
    return undecoded(stored, ROTATED, refusal);
  }
  if (mlx) return withKeysChecked(await groupMlxWeights(stored, mlx, outer), 'mlx', [mlx]);
  const [section, ...files] = all;
  if (!section) return { weights: stored, warnings: [] };
  const method = methodOf(section);
  if (method === undefined) return undecoded(stored, 'unnamed', 'its quantization_config names no quant_method');
  const group = await METHODS.get(method)?.();
  if (!group) {
    const known = listSome([...METHODS.keys()], Infinity);
    return undecoded(stored, method, `its config says ${method}, and only ${known} are decoded`);
  }
  const { settings, warnings } = reconciled(section, files);
  const result = await grouped(stored, method, () => group(stored, settings, config));
  return withKeysChecked({ ...result, warnings: [...result.warnings, ...warnings] }, method, all);
}
