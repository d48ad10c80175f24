// MLX stores a quantized module as three tensors, and its bits and group size in config.json.

import { WeightsmithError } from '../../errors.js';
import { FLOAT_TYPES, rowLength } from '../../tensor/encoding.js';
import type { Weight } from '../../tensor/weight.js';
import { Config, textConfig } from '../../text/config.js';
import { formatShape } from '../../text/phrases.js';
import { anyValue, EACH, type KnownKeys } from '../shared/known-keys.js';
import { WORD_BITS } from '../shared/scaled.js';
import type { StoredTensors } from '../shared/scheme.js';
import { AFFINE_BITS, AFFINE_GROUPS, type AffineScheme, affineName, type MlxScheme, parseMlxScheme } from './index.js';

/** Gives a module's affine scheme, or undefined if it is not affine. */
type AffineLookup = (module: string) => AffineScheme | undefined;

const MODULE_KEYS = anyValue('bits group_size mode');

export const MLX_KEYS: KnownKeys = { ...MODULE_KEYS, [EACH]: MODULE_KEYS };

export function mlxQuantization(config: unknown): Config | undefined {
  if (!(config instanceof Config)) return undefined;
  const key = ['quantization', 'quantization_config'].find((each) => config.has(each));
  const section = key === undefined ? undefined : config.section(key);
  // Other methods name themselves, but for early GPTQ.
  const isOther = section?.has('quant_method') || section?.has('desc_act');
  return section?.has('bits') && section.has('group_size') && !isOther ? section : undefined;
}

/** A module's own entry replaces the whole of the model's. */
export function moduleSettings(quantization: Config, module: string): Config {
  return typeof quantization.get(module) === 'object' ? quantization.section(module) : quantization;
}

function affineSchemesOfConfig(quantization: Config): AffineLookup {
  return (module) => {
    const own = moduleSettings(quantization, module);
    if (own.text('mode', 'affine') !== 'affine') return undefined;
    const scheme = { bits: own.size('bits'), group: own.size('group_size') };
    if (!AFFINE_BITS.includes(scheme.bits)) throw own.fault('bits', `one of ${AFFINE_BITS.join(', ')}`);
    if (!AFFINE_GROUPS.includes(scheme.group)) throw own.fault('group_size', `one of ${AFFINE_GROUPS.join(', ')}`);
    return scheme;
  };
}

/** That of the modules which the config does not list. */
export function usualScheme(quantization: Config): MlxScheme | undefined {
  return affineSchemesOfConfig(quantization)('') ?? parseMlxScheme(`mlx-${quantization.text('mode')}`);
}

function logicalWeight(module: string, { bits, group }: AffineScheme, subtensors: [Weight, Weight, Weight]): Weight {
  const [codes, scales, biases] = subtensors;
  const fault = (found: string, remedy: string): WeightsmithError =>
    new WeightsmithError('bad-quantization', `${codes.source.location}: module ${module} ${found}. ${remedy}`);
  const described = ({ dtype, shape }: Weight): string => `${dtype} ${formatShape(shape)}`;
  const haveSameRows = formatShape(codes.shape.slice(0, -1)) === formatShape(scales.shape.slice(0, -1));
  if (
    codes.dtype !== 'U32' ||
    !FLOAT_TYPES.includes(scales.dtype) ||
    described(scales) !== described(biases) ||
    !haveSameRows
  ) {
    const found = `has scales of ${described(scales)} and biases of ${described(biases)}, which do not fit its weight of ${described(codes)}`;
    throw fault(found, 'Download or convert the model again.');
  }
  const columns = rowLength(scales.shape) * group;
  if (columns * bits !== rowLength(codes.shape) * WORD_BITS) {
    const found = `has ${bits} bits in groups of ${group} by its config, but its weight is ${described(codes)} and its scales ${described(scales)}`;
    throw fault(found, `Check that "quantization" in config.json lists the module under this name.`);
  }
  return {
    ...codes,
    dtype: affineName({ bits, group, floatType: scales.dtype, arithmetic: 'MLX' }),
    shape: [...codes.shape.slice(0, -1), columns],
    bytes: subtensors.reduce((sum, subtensor) => sum + subtensor.bytes, 0),
    subtensors,
  };
}

/** Replaces the three tensors of each quantized module by one weight. */
export function groupAffineWeights(stored: StoredTensors, schemeOf: AffineLookup): Map<string, Weight> {
  const weights = new Map(stored);
  for (const { name, dtype, source } of stored.values()) {
    const [, module, suffix] = /^(.*)\.(weight|scales|biases)$/.exec(name) ?? [];
    if (module === undefined || (suffix === 'weight' && dtype !== 'U32') || weights.get(`${module}.weight`)?.subtensors)
      continue;
    const scheme = schemeOf(module);
    if (!scheme) continue;
    const [codes, scales, biases] = ['weight', 'scales', 'biases'].map((subtensor) => {
      const found = stored.get(`${module}.${subtensor}`);
      if (found) return found;
      const lack = `${source.location}: the quantized module ${module} lacks its ${subtensor}.`;
      throw new WeightsmithError('bad-quantization', `${lack} Download or convert the model again.`);
    }) as [Weight, Weight, Weight];
    weights.set(codes.name, logicalWeight(module, scheme, [codes, scales, biases]));
    weights.delete(scales.name);
    weights.delete(biases.name);
  }
  return weights;
}

/** What follows the last name that wraps a language model, so that any prefix will do. */
const unprefixed = (name: string): string => name.replace(/^((language_model|model|transformer)\.)+/, '');

/** Shapes fix only the product of bits and group size. */
function schemesThatFit(codes: Weight, scales: Weight): AffineScheme[] {
  const bitsInGroup = (rowLength(codes.shape) * WORD_BITS) / rowLength(scales.shape);
  const schemes = AFFINE_GROUPS.map((group) => ({ bits: bitsInGroup / group, group }));
  return schemes.filter(({ bits }) => AFFINE_BITS.includes(bits));
}

/** Without a tensor map: a feed-forward block's last matrix takes an inner size, and most others the hidden state. */
function likelyInputs(module: string, outer: Config): unknown[] {
  const sizeKey = /\.(down_proj|fc2|w2)$/.test(module) ? /intermediate_size$/ : /^hidden_size$/;
  return Object.entries(textConfig(outer).values).flatMap(([key, size]) => (sizeKey.test(key) ? [size] : []));
}

/**
 * Like mlx-lm, this works out the bits and group size of a module that the config does not list. `inputWidths` has each
 * weight's count of inputs, where it is known. If nothing settles it, the config's are given, and found not to fit.
 */
export function affineSchemesOfModules(
  stored: StoredTensors,
  quantization: Config,
  outer: Config,
  inputWidths: ReadonlyMap<string, number | undefined>,
): AffineLookup {
  const declared = affineSchemesOfConfig(quantization);
  const inputsOf = new Map([...inputWidths].map(([name, inputs]) => [unprefixed(name), inputs]));
  return (module) => {
    const [codes, scales] = [stored.get(`${module}.weight`), stored.get(`${module}.scales`)];
    if (quantization.has(module) || !codes || !scales) return declared(module);
    // Only the other modes have scales of one byte.
    if (scales.dtype === 'U8') return undefined;
    const stated = declared(module);
    const schemes = schemesThatFit(codes, scales);
    const inputsWith = ({ group }: AffineScheme): number => group * rowLength(scales.shape);
    const inputs = inputsOf.get(unprefixed(codes.name));
    if (inputs !== undefined) return schemes.find((scheme) => inputsWith(scheme) === inputs) ?? stated;
    if (schemes.some(({ bits, group }) => bits === stated?.bits && group === stated.group)) return stated;
    const likely =
      schemes.length > 1
        ? schemes.filter((scheme) => likelyInputs(module, outer).includes(inputsWith(scheme)))
        : schemes;
    return likely.length === 1 ? likely[0] : stated;
  };
}
