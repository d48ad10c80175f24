// FP8 weights, with one scale for the tensor, for each row, or for each block.

import { FLOAT_TYPES, rowLength, valueCount } from '../../tensor/encoding.js';
import type { Weight } from '../../tensor/weight.js';
import type { Config } from '../../text/config.js';
import { anyValue, type KnownKeys } from '../shared/known-keys.js';
import { type LevelsName, type Scaled, stackSizes } from '../shared/scaled.js';
import type { Reader } from '../shared/scheme.js';
import { AUTO_ROUND_TUNING, GPTQMODEL, settingsByModule, withOverrides } from '../shared/settings.js';
import { asConv1d, described, notDecoded, Subtensors } from '../shared/subtensors.js';

export type Tile = Scaled['tile'];

const FP8_TYPES = ['F8_E4M3', 'F8_E5M2'];
const SCALE_TYPES = [...FLOAT_TYPES, 'F8_E8M0', 'U8'];

export function blockOf(settings: Config, key: string): Tile {
  const sizes = settings.numbers(key);
  const [rows = 0, columns = 0] = sizes;
  if (sizes.length === 2 && sizes.every((size) => Number.isInteger(size) && size > 0)) return { rows, columns };
  throw settings.fault(key, 'two whole numbers above zero');
}

/** The shape of a tensor that has one number for each tile. */
export function tileCounts(shape: readonly number[], tile: Tile): number[] {
  const { rows, columns } = stackSizes(shape);
  return [...shape.slice(0, -2), Math.ceil(rows / tile.rows), Math.ceil(columns / tile.columns)];
}

export const describeTiles = ({ rows, columns }: Tile): string => `one to each ${rows} x ${columns} values`;

export function fp8Weight(
  subtensors: Subtensors,
  scales: Weight,
  tile: Tile,
  floatType: string,
  dividesByScales = false,
): Weight {
  const { codes } = subtensors;
  if (!FP8_TYPES.includes(codes.dtype)) {
    throw notDecoded(`${codes.name} is ${codes.dtype}, and of 8-bit floats only E4M3 and E5M2 are decoded`);
  }
  subtensors.check(scales, SCALE_TYPES, tileCounts(codes.shape, tile), describeTiles(tile));
  const packing = subtensors.scaled({ codes, scales }, codes.shape, {
    tile: { rows: tile.rows, columns: Math.min(tile.columns, rowLength(codes.shape)) },
    bits: 8,
    levels: codes.dtype as LevelsName,
    codeLayout: 'rows',
    dividesByScales,
  });
  return subtensors.weight(codes.dtype.replace('F8', 'FP8'), floatType, codes.shape, packing);
}

/** Without blocks, the scales' shape tells a whole tensor from a row. A block size is never guessed. */
export function unblockedTile(subtensors: Subtensors, scales: Weight): Tile {
  const { matrices, rows, columns } = stackSizes(subtensors.codes.shape);
  if (valueCount(scales.shape) === matrices) return { rows, columns };
  // Fused experts may be transposed, which no shape tells when they are square.
  if (subtensors.codes.shape.length > 2) {
    throw notDecoded(`its fused FP8 experts have ${scales.name} of ${described(scales)}, which is not decoded`);
  }
  if (valueCount(scales.shape) === rows && scales.shape[0] === rows) return { rows: 1, columns };
  throw subtensors.misfit(scales, 'one scale, or one for each row, since the config has no weight_block_size');
}

/** Scales and zero points may be 8-bit floats too. */
export function isFp8Weight({ name, dtype }: Weight): boolean {
  return dtype.startsWith('F8_') && !/(scale(_inv)?|zero_point)$/.test(name);
}

/** In spite of its name, `weight_scale_inv` multiplies. Only GPTQModel's divides, and only it writes these keys. */
function hasInverseScales(settings: Config): boolean {
  if (!settings.has('weight_scale_semantics') && !settings.has('weight_scale_method')) return false;
  const semantics = settings.text('weight_scale_semantics', 'inverse').trim().toLowerCase();
  if (semantics === 'inverse') return true;
  throw notDecoded(`its config says weight_scale_semantics ${semantics}, and only inverse is decoded`);
}

function tileOf(subtensors: Subtensors, scales: Weight, settings: Config): Tile {
  const isBlocked =
    settings.has('weight_block_size') && settings.text('weight_scale_method', 'block').toLowerCase() === 'block';
  return isBlocked ? blockOf(settings, 'weight_block_size') : unblockedTile(subtensors, scales);
}

const FP8_FORMATS = ['e4m3', 'e4m3fn', 'e5m2', 'float8_e4m3', 'float8_e4m3fn', 'float8_e5m2', 'fp8'];

const FP8_MODULE: KnownKeys = {
  ...GPTQMODEL,
  ...anyValue('weight_block_size weight_scale_semantics activation_scale_ub'),
  activation_scheme: ['dynamic', 'static'],
  kv_cache_scheme: ['dynamic', 'static'],
  weight_scale_method: ['tensor', 'row', 'block'],
  scale_fmt: ['float', 'ue8m0'],
  fmt: FP8_FORMATS,
  format: FP8_FORMATS,
  checkpoint_format: FP8_FORMATS,
};

export const reader: Reader = {
  knownKeys: { ...AUTO_ROUND_TUNING, ...withOverrides(FP8_MODULE) },

  async group(stored, quantization, { conv1d, floatType }) {
    const settingsOf = await settingsByModule(quantization);
    const scaleOf = ({ name }: Weight): string | undefined =>
      ['_scale_inv', '_scale'].find((ending) => stored.has(name + ending));
    const all = [...stored.values()].filter((tensor) => isFp8Weight(tensor) || scaleOf(tensor));
    const usual = all.map(scaleOf).find(Boolean);
    if (all[0] && !usual) throw notDecoded(`${all[0].name} is FP8, with no weight_scale or weight_scale_inv beside it`);
    const weights = all.map((codes) => {
      const subtensors = new Subtensors(stored, codes);
      const scales = subtensors.take((codes.name.endsWith('weight') ? 'weight' : '') + (scaleOf(codes) ?? usual));
      const settings = settingsOf(subtensors.module);
      const isInverse = hasInverseScales(settings);
      if (isInverse && !scales.name.endsWith('_inv')) {
        throw notDecoded(`its config says that the scales are inverse, but ${scales.name} is not named so`);
      }
      const weight = fp8Weight(subtensors, scales, tileOf(subtensors, scales, settings), floatType, isInverse);
      return isInverse && conv1d?.test(subtensors.name) ? asConv1d(weight) : weight;
    });
    return { weights };
  },
};

export const fbgemmReader: Reader = { ...reader, knownKeys: FP8_MODULE };
