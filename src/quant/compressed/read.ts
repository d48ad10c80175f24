// compressed-tensors' config has groups of modules, each with a scheme for its weights.
// Codes are in `weight`, or several to a value in `weight_packed`.

import { mapInBatches, readRange } from '../../io/source.js';
import { FLOAT_TYPES } from '../../tensor/encoding.js';
import { valuesOfWeight, type Weight } from '../../tensor/weight.js';
import type { Config } from '../../text/config.js';
import { blockOf, describeTiles, fp8Weight, isFp8Weight, type Tile, tileCounts } from '../fp8/read.js';
import { mxfp4Weight } from '../mxfp4/read.js';
import { hasWidth, integerWeight } from '../shared/integers.js';
import { anyValue, EACH, type KnownKeys } from '../shared/known-keys.js';
import { stackSizes, WORD_BITS, wordsFor, type ZeroLayout } from '../shared/scaled.js';
import type { Reader } from '../shared/scheme.js';
import { compileModulePattern } from '../shared/settings.js';
import { notDecoded, Subtensors, subtensorsByCodes } from '../shared/subtensors.js';

const FORMAT = /^(pack|int|float|naive|nvfp4-pack|mxfp4-pack)-quantized$/;

/** Gives the `weights` section that applies to a module. */
type SchemeLookup = (module: string) => Config | undefined;

function refuseOtherCompression(quantization: Config): void {
  const sparsity = quantization.section('sparsity_config').text('format', 'dense');
  if (sparsity !== 'dense') throw notDecoded(`its config says compressed-tensors' ${sparsity}, which is not decoded`);
  if (Object.keys(quantization.section('transform_config').section('config_groups').values).length > 0) {
    throw notDecoded("its config has compressed-tensors' transform_config, whose rotations are not undone");
  }
}

function checkFormat(group: Config, quantization: Config): void {
  const format = group.text('format', quantization.text('format', 'dense'));
  if (!FORMAT.test(format)) {
    throw notDecoded(`its config says compressed-tensors' ${format} format, which is not decoded`);
  }
}

function targetsOf(group: Config): string[] {
  const targets = group.get('targets') ?? [];
  if (Array.isArray(targets) && targets.every((target) => typeof target === 'string')) return targets;
  throw group.fault('targets', 'a list of names');
}

/** As in the library, a module's name beats the patterns, which are tried in sorted order and beat its class. */
async function schemesByModule(quantization: Config): Promise<SchemeLookup> {
  refuseOtherCompression(quantization);
  const section = quantization.section('config_groups');
  const groups = Object.keys(section.values)
    .map((key) => section.section(key))
    .filter((group) => group.has('weights'));
  for (const group of groups) checkFormat(group, quantization);
  if (groups.length <= 1) return () => groups[0]?.section('weights');

  const byTarget = new Map(groups.flatMap((group) => targetsOf(group).map((each) => [each, group.section('weights')])));
  const patterns = await Promise.all(
    [...byTarget.keys()]
      .filter((target) => target.startsWith('re:'))
      .sort()
      .map(async (target) => ({ target, matches: await compileModulePattern(target.slice(3), section) })),
  );
  return (module) => {
    const className = /(^|\.)embed_tokens$/.test(module) ? 'Embedding' : 'Linear';
    const pattern = patterns.find(({ matches }) => matches(module));
    return byTarget.get(module) ?? byTarget.get(pattern?.target ?? className);
  };
}

function strategyOf(scheme: Config): string {
  const group = Number(scheme.get('group_size') ?? 0);
  return scheme.text('strategy', (group > 0 && 'group') || (group < 0 && 'channel') || 'tensor').toLowerCase();
}

function tileOf(scheme: Config, shape: readonly number[]): Tile {
  const { rows, columns } = stackSizes(shape);
  const strategy = strategyOf(scheme);
  if (strategy === 'tensor') return { rows, columns };
  if (strategy === 'channel') return { rows: 1, columns };
  if (strategy === 'group') return { rows: 1, columns: scheme.size('group_size') };
  if (strategy === 'block') return blockOf(scheme, 'block_structure');
  throw notDecoded(`its config says compressed-tensors' ${strategy} strategy, which is not decoded for these weights`);
}

/** The last word of a row may be padded. Groups divide a row, so they spare a read of `weight_shape`. */
async function packedColumns(subtensors: Subtensors, scheme: Config): Promise<number> {
  const stated = subtensors.check(subtensors.take('weight_shape'), ['I64', 'I32'], [subtensors.codes.shape.length]);
  const groups = stackSizes(subtensors.take('weight_scale').shape).columns;
  if (strategyOf(scheme) === 'group' && groups > 1) return groups * scheme.size('group_size');
  const bytes = Buffer.from(await readRange(stated.source, stated.offset, stated.bytes));
  return bytes.readUInt32LE(bytes.length - (stated.dtype === 'I64' ? 8 : 4));
}

async function packedShape(subtensors: Subtensors, scheme: Config, bits: number): Promise<number[]> {
  const { codes } = subtensors;
  const outer = codes.shape.slice(0, -1);
  const columns = await packedColumns(subtensors, scheme);
  const words = stackSizes(codes.shape).columns;
  if (words !== wordsFor(columns, bits) && words === Math.ceil(columns / Math.floor(WORD_BITS / bits))) {
    throw notDecoded(`${codes.name} has ${bits}-bit codes with spare bits in each word, which are not decoded`);
  }
  subtensors.check(codes, ['I32'], [...outer, wordsFor(columns, bits)], `${columns} inputs of ${bits} bits`);
  return outer.concat(columns);
}

function zerosOf(subtensors: Subtensors, counts: number[], bits: number, tile: Tile): [Weight, ZeroLayout] {
  const zeros = subtensors.take('weight_zero_point');
  if (zeros.dtype !== 'I32' || tile.rows > 1) return [subtensors.check(zeros, ['I8'], counts), 'signed'];
  const shape = counts.with(-2, wordsFor(stackSizes(counts).rows, bits));
  return [subtensors.check(zeros, ['I32'], shape), 'packed'];
}

async function intWeight(subtensors: Subtensors, scheme: Config): Promise<Weight> {
  const { codes } = subtensors;
  const isPacked = codes.name !== subtensors.name;
  const bits = isPacked ? scheme.size('num_bits', 8) : 8;
  if (!hasWidth('INT', bits)) throw notDecoded(`its config says ${bits}-bit integers, and only 2 to 8 are decoded`);
  const shape = isPacked
    ? await packedShape(subtensors, scheme, bits)
    : subtensors.check(codes, ['I8'], codes.shape).shape;
  const tile = tileOf(scheme, shape);
  const counts = tileCounts(shape, tile);
  const scales = subtensors.check(subtensors.take('weight_scale'), FLOAT_TYPES, counts, describeTiles(tile));
  const isSymmetric = scheme.flag('symmetric', true);
  const hasZeros = !isSymmetric || subtensors.has('weight_zero_point');
  const [zeros, zeroLayout] = hasZeros ? zerosOf(subtensors, counts, bits, tile) : [];
  const isReordered =
    subtensors.has('weight_g_idx') || [true, 'group', 'dynamic'].includes(scheme.get('actorder') as string);
  const order = isReordered && subtensors.check(subtensors.take('weight_g_idx'), ['I32'], shape.slice(-1));
  return integerWeight(subtensors, {
    family: 'INT',
    shape,
    operands: {
      codes: valuesOfWeight(codes),
      scales: valuesOfWeight(scales),
      ...(zeros && { zeros: valuesOfWeight(zeros) }),
      ...(order && { groups: valuesOfWeight(order) }),
    },
    bits,
    tile,
    codeLayout: isPacked ? 'rows' : 'signed',
    zeroLayout,
    isSymmetric,
    isReordered,
  });
}

/** NVFP4 has 4-bit floats in blocks of 16, each with an FP8 scale, under one more scale for the whole tensor. */
const NVFP4_TILE = { rows: 1, columns: 16 };

/** ModelOpt's `weight_scale_2` multiplies. compressed-tensors' `weight_global_scale` divides. */
export function nvfp4Weight(subtensors: Subtensors, globalSuffix: string, floatType: string): Weight {
  const { codes } = subtensors;
  if (codes.shape.length > 2) throw notDecoded(`${codes.name} holds fused NVFP4 experts, which are not decoded`);
  const { rows, columns: bytes } = stackSizes(codes.shape);
  const shape = [rows, 2 * bytes];
  const counts = tileCounts(shape, NVFP4_TILE);
  const scales = subtensors.check(subtensors.take('weight_scale'), ['F8_E4M3'], counts, describeTiles(NVFP4_TILE));
  subtensors.check(codes, ['U8'], codes.shape);
  const global = subtensors.check(subtensors.take(globalSuffix), FLOAT_TYPES, [1]);
  const dividesByGlobal = globalSuffix === 'weight_global_scale';
  const layout = { tile: NVFP4_TILE, bits: 4, levels: 'E2M1', codeLayout: 'rows', dividesByGlobal } as const;
  return subtensors.weight('NVFP4', floatType, shape, subtensors.scaled({ codes, scales, global }, shape, layout));
}

function floatWeight(subtensors: Subtensors, scheme: Config, floatType: string): Weight {
  if (!scheme.flag('symmetric', true) || subtensors.has('weight_g_idx')) {
    throw notDecoded(`${subtensors.name} has asymmetric or reordered floats, which are not decoded`);
  }
  // Early versions saved a symmetric weight's zeros.
  if (subtensors.has('weight_zero_point')) subtensors.take('weight_zero_point');
  const bits = scheme.size('num_bits', 8);
  if (bits === 8)
    return fp8Weight(subtensors, subtensors.take('weight_scale'), tileOf(scheme, subtensors.codes.shape), floatType);
  const group = scheme.get('group_size');
  if (bits === 4 && group === 16) return nvfp4Weight(subtensors, 'weight_global_scale', floatType);
  if (bits === 4 && group === 32) return mxfp4Weight(subtensors, 'U8', 'weight_scale', floatType);
  throw notDecoded(`its config says ${bits}-bit floats that are neither FP8, NVFP4 nor MXFP4`);
}

const COMPRESSED_WEIGHTS: KnownKeys = {
  ...anyValue('num_bits type symmetric group_size block_structure observer observer_kwargs scale_dtype zp_dtype'),
  strategy: ['tensor', 'channel', 'group', 'block', 'tensor_group'],
  actorder: ['group', 'dynamic', 'weight', 'static', 'true', 'false'],
  dynamic: ['false'],
};

export const CONFIG_GROUPS: KnownKeys = {
  [EACH]: { ...anyValue('targets format input_activations output_activations'), weights: COMPRESSED_WEIGHTS },
};

export const reader: Reader = {
  knownKeys: {
    ...anyValue(
      'format version kv_cache_scheme global_compression_ratio sparsity_config run_compressed use_optimized_inference',
    ),
    quantization_status: ['initialized', 'calibration', 'frozen', 'compressed', 'decompressed'],
    config_groups: CONFIG_GROUPS,
  },

  async group(stored, quantization, model) {
    const schemeOf = await schemesByModule(quantization);
    const unpacked = [...stored.values()]
      .filter((tensor) => /(^|\.)weight$/.test(tensor.name) && (tensor.dtype === 'I8' || isFp8Weight(tensor)))
      .map((codes) => new Subtensors(stored, codes));
    const all = [...subtensorsByCodes(stored, 'weight_packed'), ...unpacked];
    const weights = await mapInBatches(all, async (subtensors) => {
      const scheme = schemeOf(subtensors.module);
      if (!scheme) throw notDecoded(`no group in its compressed-tensors config names ${subtensors.module}`);
      const type = scheme.text('type', 'int').toLowerCase();
      if (type === 'int') return intWeight(subtensors, scheme);
      if (type === 'float') return floatWeight(subtensors, scheme, model.floatType);
      throw notDecoded(`its config says compressed-tensors' ${type} weights, which are not decoded`);
    });
    return { weights };
  },
};
