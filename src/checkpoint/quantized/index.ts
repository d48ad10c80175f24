// Groups the tensors of a quantized model into weights, by the method that its config names.
import { type Warning, WeightsmithError } from '../../errors.js';
import type { Folder } from '../../io/source.js';
import { type Config, textConfig } from '../../models/config.js';
import { listSome } from '../../text/phrases.js';
import { gridsOfConfig, groupAffineWeights, mlxQuantization } from '../affine-weights.js';
import type { HfCheckpoint, Weight } from '../checkpoint.js';
import { withActivationScales } from './activation-scales.js';
import { bitsandbytes } from './bitsandbytes.js';
import type { Grouping, QuantizationMethod } from './method.js';
import { readSettingsFile } from './settings-files.js';

const fp8 = async (): Promise<QuantizationMethod> => (await import('./fp8.js')).fp8;

/** By `quant_method`. Each is loaded only for a model that has it. */
export const METHODS: ReadonlyMap<string, () => Promise<QuantizationMethod>> = new Map(
  Object.entries({
    awq: async () => (await import('./awq.js')).awq,
    bitsandbytes: async () => bitsandbytes,
    'compressed-tensors': async () => (await import('./compressed-tensors.js')).compressedTensors,
    fbgemm_fp8: fp8,
    fp8,
    gptq: async () => (await import('./gptq.js')).gptq,
    modelopt: async () => (await import('./modelopt.js')).modelopt,
    mxfp4: async () => (await import('./mxfp4.js')).mxfp4,
  }),
);

/** Under any other method, a tensor with the name of an activation scale is the model's own. */
const SCALES_ACTIVATIONS = ['compressed-tensors', 'fbgemm_fp8', 'fp8', 'modelopt'];

type Grouped = Pick<HfCheckpoint, 'weights' | 'quantization'> & { readonly warnings: readonly Warning[] };

type Stored = ReadonlyMap<string, Weight>;

function inPlaceOfParts(stored: Stored, grouped: readonly Weight[]): Map<string, Weight> {
  const ownerOf = new Map(grouped.flatMap((weight) => (weight.parts ?? []).map(({ name }) => [name, weight])));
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
    return { weights: inPlaceOfParts(stored, whole), quantization: { method }, warnings };
  } catch (error) {
    if (error instanceof WeightsmithError && error.code === 'unsupported')
      return undecoded(stored, method, error.message);
    throw error;
  }
}

async function groupMlxWeights(stored: Stored, quantization: Config, config: Config): Promise<Grouped> {
  const weights = groupAffineWeights(stored, gridsOfConfig(quantization));
  if (![...weights.values()].some(({ dtype }) => dtype === 'U32')) return { weights, warnings: [] };
  const { mlxModes } = await import('./mlx-modes.js');
  return grouped(weights, 'mlx', () => mlxModes(weights, quantization, config));
}

/** Early writers left `quant_method` out. */
function methodOf(section: Config): string | undefined {
  if (section.has('quant_method')) return section.text('quant_method').toLowerCase();
  if (section.has('desc_act')) return 'gptq';
  if (section.has('quant_algo')) return 'modelopt';
  return section.has('load_in_8bit') ? 'bitsandbytes' : undefined;
}

export async function groupQuantizedWeights(stored: Stored, outer: Config, folder: Folder): Promise<Grouped> {
  const config = textConfig(outer);
  const mlx = mlxQuantization(outer);
  if (mlx) return groupMlxWeights(stored, mlx, config);
  const section = config.has('quantization_config')
    ? config.section('quantization_config')
    : await readSettingsFile(folder, stored);
  if (!section) return { weights: stored, warnings: [] };
  const method = methodOf(section);
  if (method === undefined) return undecoded(stored, 'unnamed', 'its quantization_config names no quant_method');
  const group = await METHODS.get(method)?.();
  if (group) return grouped(stored, method, () => group(stored, section, config));
  const known = listSome([...METHODS.keys()], Infinity);
  return undecoded(stored, method, `its config says ${method}, and only ${known} are decoded`);
}
