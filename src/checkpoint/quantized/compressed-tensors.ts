// compressed-tensors, which llm-compressor writes. Codes are in `weight`, or several to a value in `weight_packed`.

import { AFFINE_FLOAT_TYPES } from '../../encodings/affine.js';
import { INT_BITS } from '../../encodings/packed-types.js';
import { WORD_BITS, wordsFor, type ZeroLayout } from '../../encodings/packings/scaled-layout.js';
import { mapInBatches } from '../../io/batches.js';
import { readRange } from '../../io/source.js';
import type { Config } from '../../models/config.js';
import type { Weight } from '../checkpoint.js';
import { valuesOfWeight } from '../weight-values.js';
import { schemesByModule } from './compressed-schemes.js';
import { blockOf, describeTiles, fp8Weight, isFp8Weight, type Tile, tileCounts } from './fp8.js';
import { integerWeight } from './integer-grid.js';
import type { QuantizationMethod } from './method.js';
import { mxfp4Weight } from './mxfp4.js';
import { nvfp4Weight } from './nvfp4.js';
import { modelFloatType, notDecoded, Parts, partsByCodes, stackOf } from './parts.js';

function strategyOf(scheme: Config): string {
  const group = Number(scheme.get('group_size') ?? 0);
  return scheme.text('strategy', (group > 0 && 'group') || (group < 0 && 'channel') || 'tensor').toLowerCase();
}

function tileOf(scheme: Config, shape: readonly number[]): Tile {
  const { rows, columns } = stackOf(shape);
  const strategy = strategyOf(scheme);
  if (strategy === 'tensor') return { rows, columns };
  if (strategy === 'channel') return { rows: 1, columns };
  if (strategy === 'group') return { rows: 1, columns: scheme.size('group_size') };
  if (strategy === 'block') return blockOf(scheme, 'block_structure');
  throw notDecoded(`its config says compressed-tensors' ${strategy} strategy, which is not decoded for these weights`);
}

/** The last word of a row may be padded. Groups divide a row, so they spare a read of `weight_shape`. */
async function packedColumns(parts: Parts, scheme: Config): Promise<number> {
  const stated = parts.check(parts.take('weight_shape'), ['I64', 'I32'], [parts.codes.shape.length]);
  const groups = stackOf(parts.take('weight_scale').shape).columns;
  if (strategyOf(scheme) === 'group' && groups > 1) return groups * scheme.size('group_size');
  const bytes = Buffer.from(await readRange(stated.source, stated.offset, stated.bytes));
  return bytes.readUInt32LE(bytes.length - (stated.dtype === 'I64' ? 8 : 4));
}

async function packedShape(parts: Parts, scheme: Config, bits: number): Promise<number[]> {
  const { codes } = parts;
  const outer = codes.shape.slice(0, -1);
  const columns = await packedColumns(parts, scheme);
  const words = stackOf(codes.shape).columns;
  if (words !== wordsFor(columns, bits) && words === Math.ceil(columns / Math.floor(WORD_BITS / bits))) {
    throw notDecoded(`${codes.name} has ${bits}-bit codes with spare bits in each word, which are not decoded`);
  }
  parts.check(codes, ['I32'], [...outer, wordsFor(columns, bits)], `${columns} inputs of ${bits} bits`);
  return [...outer, columns];
}

function zerosOf(parts: Parts, counts: number[], bits: number, tile: Tile): { zeros: Weight; layout: ZeroLayout } {
  const zeros = parts.take('weight_zero_point');
  if (zeros.dtype !== 'I32' || tile.rows > 1) return { zeros: parts.check(zeros, ['I8'], counts), layout: 'signed' };
  const shape = counts.with(-2, wordsFor(stackOf(counts).rows, bits));
  return { zeros: parts.check(zeros, ['I32'], shape), layout: 'packed' };
}

async function intWeight(parts: Parts, scheme: Config): Promise<Weight> {
  const { codes } = parts;
  const isPacked = codes.name !== parts.name;
  const bits = isPacked ? scheme.size('num_bits', 8) : 8;
  if (!INT_BITS.includes(bits)) throw notDecoded(`its config says ${bits}-bit integers, and only 2 to 8 are decoded`);
  const shape = isPacked ? await packedShape(parts, scheme, bits) : parts.check(codes, ['I8'], codes.shape).shape;
  const tile = tileOf(scheme, shape);
  const counts = tileCounts(shape, tile);
  const scales = parts.check(parts.take('weight_scale'), AFFINE_FLOAT_TYPES, counts, describeTiles(tile));
  const isSymmetric = scheme.flag('symmetric', true);
  const zeros = isSymmetric && !parts.has('weight_zero_point') ? undefined : zerosOf(parts, counts, bits, tile);
  const isReordered =
    parts.has('weight_g_idx') || [true, 'group', 'dynamic'].includes(scheme.get('actorder') as string);
  const order = isReordered && parts.check(parts.take('weight_g_idx'), ['I32'], shape.slice(-1));
  return integerWeight(parts, {
    method: 'INT',
    shape,
    operands: {
      codes: valuesOfWeight(codes),
      scales: valuesOfWeight(scales),
      ...(zeros && { zeros: valuesOfWeight(zeros.zeros) }),
      ...(order && { groups: valuesOfWeight(order) }),
    },
    bits,
    tile,
    codeLayout: isPacked ? 'rows' : 'signed',
    zeroLayout: zeros?.layout,
    isSymmetric,
    isReordered,
  });
}

function floatWeight(parts: Parts, scheme: Config, floatType: string): Weight {
  if (!scheme.flag('symmetric', true) || parts.has('weight_g_idx')) {
    throw notDecoded(`${parts.name} has asymmetric or reordered floats, which are not decoded`);
  }
  // Early versions saved a symmetric weight's zeros.
  if (parts.has('weight_zero_point')) parts.take('weight_zero_point');
  const bits = scheme.size('num_bits', 8);
  if (bits === 8) return fp8Weight(parts, parts.take('weight_scale'), tileOf(scheme, parts.codes.shape), floatType);
  const group = scheme.get('group_size');
  if (bits === 4 && group === 16) return nvfp4Weight(parts, 'weight_global_scale', floatType);
  if (bits === 4 && group === 32) return mxfp4Weight(parts, 'U8', 'weight_scale', floatType);
  throw notDecoded(`its config says ${bits}-bit floats that are neither FP8, NVFP4 nor MXFP4`);
}

export const compressedTensors: QuantizationMethod = async (stored, quantization, config) => {
  const schemeOf = await schemesByModule(quantization);
  const unpacked = [...stored.values()]
    .filter((tensor) => /(^|\.)weight$/.test(tensor.name) && (tensor.dtype === 'I8' || isFp8Weight(tensor)))
    .map((codes) => new Parts(stored, codes.name, codes));
  const weights = await mapInBatches([...partsByCodes(stored, 'weight_packed'), ...unpacked], async (parts) => {
    const scheme = schemeOf(parts.module);
    if (!scheme) throw notDecoded(`no group in its compressed-tensors config names ${parts.module}`);
    const type = scheme.text('type', 'int').toLowerCase();
    if (type === 'int') return intWeight(parts, scheme);
    if (type === 'float') return floatWeight(parts, scheme, modelFloatType(config));
    throw notDecoded(`its config says compressed-tensors' ${type} weights, which are not decoded`);
  });
  return { weights };
};
