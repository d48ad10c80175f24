// MLX stores a quantized module as three tensors, and its bits and group size in config.json.

import { WeightsmithError } from '../../errors.js';
import { architectureOfConfig } from '../../models/index.js';
import { mlxName } from '../../models/shared/mlx.js';
import { completeSettings } from '../../models/shared/settings.js';
import { rowLength } from '../../tensor/encoding.js';
import type { Weight } from '../../tensor/weight.js';
import { Config, textConfig } from '../../text/config.js';
import { formatShape } from '../../text/phrases.js';
import { WORD_BITS } from '../shared/scaled-layout.js';
import { AFFINE_BITS, AFFINE_FLOAT_TYPES, AFFINE_GROUPS, type AffineScheme, affineName } from './types.js';

/** Gives a module's grid, or undefined if it is not affine. */
export type AffineLookup = (module: string) => AffineScheme | undefined;

const CODE_WORD_BITS = 32;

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

export function affineSchemesOfConfig(quantization: Config): AffineLookup {
  return (module) => {
    const own = moduleSettings(quantization, module);
    if (own.text('mode', 'affine') !== 'affine') return undefined;
    const grid = { bits: own.size('bits'), group: own.size('group_size') };
    if (!AFFINE_BITS.includes(grid.bits)) throw own.fault('bits', `one of ${AFFINE_BITS.join(', ')}`);
    if (!AFFINE_GROUPS.includes(grid.group)) throw own.fault('group_size', `one of ${AFFINE_GROUPS.join(', ')}`);
    return grid;
  };
}

function logicalWeight(
  module: string,
  { bits, group }: AffineScheme,
  codes: Weight,
  scales: Weight,
  biases: Weight,
): Weight {
  const fault = (found: string, remedy: string): WeightsmithError =>
    new WeightsmithError('bad-quantization', `${codes.source.location}: module ${module} ${found}. ${remedy}`);
  const described = ({ dtype, shape }: Weight): string => `${dtype} ${formatShape(shape)}`;
  const haveSameRows = formatShape(codes.shape.slice(0, -1)) === formatShape(scales.shape.slice(0, -1));
  if (
    codes.dtype !== 'U32' ||
    !AFFINE_FLOAT_TYPES.includes(scales.dtype) ||
    described(scales) !== described(biases) ||
    !haveSameRows
  ) {
    const found = `has scales of ${described(scales)} and biases of ${described(biases)}, which do not fit its weight of ${described(codes)}`;
    throw fault(found, 'Download or convert the model again.');
  }
  const columns = rowLength(scales.shape) * group;
  if (columns * bits !== rowLength(codes.shape) * CODE_WORD_BITS) {
    const found = `has ${bits} bits in groups of ${group} by its config, but its weight is ${described(codes)} and its scales ${described(scales)}`;
    throw fault(found, `Check that "quantization" in config.json lists the module under this name.`);
  }
  const subtensors = [codes, scales, biases];
  return {
    ...codes,
    dtype: affineName({ bits, group, floatType: scales.dtype, arithmetic: 'MLX' }),
    shape: [...codes.shape.slice(0, -1), columns],
    bytes: subtensors.reduce((sum, subtensor) => sum + subtensor.bytes, 0),
    subtensors,
  };
}

/** Replaces the three tensors of each quantized module by one weight. */
export function groupAffineWeights(stored: ReadonlyMap<string, Weight>, gridOf: AffineLookup): Map<string, Weight> {
  const weights = new Map(stored);
  for (const { name, dtype, source } of stored.values()) {
    const [, module, suffix] = /^(.*)\.(weight|scales|biases)$/.exec(name) ?? [];
    if (module === undefined || (suffix === 'weight' && dtype !== 'U32') || weights.get(`${module}.weight`)?.subtensors)
      continue;
    const grid = gridOf(module);
    if (!grid) continue;
    const [codes, scales, biases] = ['weight', 'scales', 'biases'].map((subtensor) => {
      const found = stored.get(`${module}.${subtensor}`);
      if (found) return found;
      throw new WeightsmithError(
        'bad-quantization',
        `${source.location}: the quantized module ${module} lacks its ${subtensor}. Download or convert the model again.`,
      );
    }) as [Weight, Weight, Weight];
    weights.set(codes.name, logicalWeight(module, grid, codes, scales, biases));
    weights.delete(scales.name);
    weights.delete(biases.name);
  }
  return weights;
}

// The bits and group size of each MLX module. Like mlx-lm, it works them out for a module that the config does not list.

/** What follows the last name that wraps a language model, so that any prefix will do. */
const unprefixed = (name: string): string => name.replace(/^((language_model|model|transformer)\.)+/, '');

/** Each weight's count of inputs, by the architecture's table. A fault in the config is for a later step to report. */
function inputsByTable(outer: Config): Map<string, number | undefined> {
  const architecture = architectureOfConfig(outer);
  if (!architecture) return new Map();
  try {
    const config = completeSettings(architecture, textConfig(outer).with({ vocab_size: 1 }));
    return new Map(
      architecture.tensors(config).map((rule) => {
        const inputs = rule.shape.at(architecture.conv1d?.test(rule.hf) ? 0 : -1);
        return [unprefixed(mlxName(architecture.mlx, rule, config)), inputs];
      }),
    );
  } catch (error) {
    if (error instanceof WeightsmithError) return new Map();
    throw error;
  }
}

/** Shapes fix only the product of bits and group size. */
function gridsThatFit(codes: Weight, scales: Weight): AffineScheme[] {
  const bitsInGroup = (rowLength(codes.shape) * WORD_BITS) / rowLength(scales.shape);
  const grids = AFFINE_GROUPS.map((group) => ({ bits: bitsInGroup / group, group }));
  return grids.filter(({ bits }) => AFFINE_BITS.includes(bits));
}

/** Without a table: a feed-forward part's last matrix takes an inner size, and most others the hidden state. */
function likelyInputs(module: string, outer: Config): unknown[] {
  const sizeKey = /\.(down_proj|fc2|w2)$/.test(module) ? /intermediate_size$/ : /^hidden_size$/;
  return Object.entries(textConfig(outer).values).flatMap(([key, size]) => (sizeKey.test(key) ? [size] : []));
}

/** Where nothing settles it, the config's grid is given, and then found not to fit. */
export function affineSchemesOfModules(
  stored: ReadonlyMap<string, Weight>,
  quantization: Config,
  outer: Config,
): AffineLookup {
  const declared = affineSchemesOfConfig(quantization);
  const inputsOf = inputsByTable(outer);
  return (module) => {
    const [codes, scales] = [stored.get(`${module}.weight`), stored.get(`${module}.scales`)];
    if (quantization.has(module) || !codes || !scales) return declared(module);
    // Only the other modes have scales of one byte.
    if (scales.dtype === 'U8') return undefined;
    const stated = declared(module);
    const grids = gridsThatFit(codes, scales);
    const inputsWith = ({ group }: AffineScheme): number => group * rowLength(scales.shape);
    const inputs = inputsOf.get(unprefixed(codes.name));
    if (inputs !== undefined) return grids.find((grid) => inputsWith(grid) === inputs) ?? stated;
    if (grids.some(({ bits, group }) => bits === stated?.bits && group === stated.group)) return stated;
    const likely =
      grids.length > 1 ? grids.filter((grid) => likelyInputs(module, outer).includes(inputsWith(grid))) : grids;
    return likely.length === 1 ? likely[0] : stated;
  };
}
