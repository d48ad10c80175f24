// MLX stores a quantized module as three tensors, and its bits and group size in config.json.
import { AFFINE_BITS, AFFINE_FLOAT_TYPES, AFFINE_GROUPS, affineName, type Grid } from '../encodings/affine.js';
import { rowLength } from '../encodings/registry.js';
import { WeightsmithError } from '../errors.js';
import { Config } from '../models/config.js';
import { formatShape } from '../text/phrases.js';
import type { Weight } from './checkpoint.js';

/** Gives a module's grid, or undefined if it is not affine. */
export type GridLookup = (module: string) => Grid | undefined;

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

export function gridsOfConfig(quantization: Config): GridLookup {
  return (module) => {
    const own = moduleSettings(quantization, module);
    if (own.text('mode', 'affine') !== 'affine') return undefined;
    const grid = { bits: own.size('bits'), group: own.size('group_size') };
    if (!AFFINE_BITS.includes(grid.bits)) throw own.fault('bits', `one of ${AFFINE_BITS.join(', ')}`);
    if (!AFFINE_GROUPS.includes(grid.group)) throw own.fault('group_size', `one of ${AFFINE_GROUPS.join(', ')}`);
    return grid;
  };
}

function logicalWeight(module: string, { bits, group }: Grid, codes: Weight, scales: Weight, biases: Weight): Weight {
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
  const parts = [codes, scales, biases];
  return {
    ...codes,
    dtype: affineName({ bits, group, floatType: scales.dtype, arithmetic: 'MLX' }),
    shape: [...codes.shape.slice(0, -1), columns],
    bytes: parts.reduce((sum, part) => sum + part.bytes, 0),
    parts,
  };
}

/** Replaces the three tensors of each quantized module by one weight. */
export function groupAffineWeights(stored: ReadonlyMap<string, Weight>, gridOf: GridLookup): Map<string, Weight> {
  const weights = new Map(stored);
  for (const { name, dtype, source } of stored.values()) {
    const [, module, suffix] = /^(.*)\.(weight|scales|biases)$/.exec(name) ?? [];
    if (module === undefined || (suffix === 'weight' && dtype !== 'U32') || weights.get(`${module}.weight`)?.parts)
      continue;
    const grid = gridOf(module);
    if (!grid) continue;
    const [codes, scales, biases] = ['weight', 'scales', 'biases'].map((part) => {
      const found = stored.get(`${module}.${part}`);
      if (found) return found;
      throw new WeightsmithError(
        'bad-quantization',
        `${source.location}: the quantized module ${module} lacks its ${part}. Download or convert the model again.`,
      );
    }) as [Weight, Weight, Weight];
    weights.set(codes.name, logicalWeight(module, grid, codes, scales, biases));
    weights.delete(scales.name);
    weights.delete(biases.name);
  }
  return weights;
}
