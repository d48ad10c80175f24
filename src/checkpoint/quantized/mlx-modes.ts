// MLX's modes other than affine.
import { rowLength } from '../../encodings/registry.js';
import type { Config } from '../../models/config.js';
import { moduleSettings } from '../affine-weights.js';
import type { Weight } from '../checkpoint.js';
import type { QuantizationMethod } from './method.js';
import { mxfp4Weight } from './mxfp4.js';
import { modelFloatType, notDecoded, Parts } from './parts.js';

/** By the words of codes that share a scale of one byte. */
const MODES_BY_SHAPE: Readonly<Record<number, string>> = { 2: 'nvfp4', 4: 'mxfp4', 8: 'mxfp8' };

/** A module that an affine model does not list shows its mode in its shapes. */
function modeOf(parts: Parts, quantization: Config): string {
  const stated = moduleSettings(quantization, parts.module).text('mode', 'affine');
  if (stated !== 'affine') return stated;
  const words = rowLength(parts.codes.shape) / rowLength(parts.take('scales').shape);
  return MODES_BY_SHAPE[words] ?? 'unnamed';
}

export const mlxModes: QuantizationMethod = (stored, quantization, config) => {
  const all = [...stored.values()].filter(({ name, dtype }) => dtype === 'U32' && name.endsWith('.weight'));
  const weights = all.map((codes): Weight => {
    const parts = new Parts(stored, codes.name, codes);
    const mode = modeOf(parts, quantization);
    if (mode === 'mxfp4') return mxfp4Weight(parts, 'U32', 'scales', modelFloatType(config));
    throw notDecoded(`its config says MLX's ${mode} mode, and only affine and mxfp4 are decoded`);
  });
  return { weights };
};
