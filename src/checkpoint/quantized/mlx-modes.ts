// MLX's modes other than affine.
import { moduleSettings } from '../affine-weights.js';
import type { Weight } from '../checkpoint.js';
import type { QuantizationMethod } from './method.js';
import { mxfp4Weight } from './mxfp4.js';
import { modelFloatType, notDecoded, Parts } from './parts.js';

export const mlxModes: QuantizationMethod = (stored, quantization, config) => {
  const all = [...stored.values()].filter(({ name, dtype }) => dtype === 'U32' && name.endsWith('.weight'));
  const weights = all.map((codes): Weight => {
    const parts = new Parts(stored, codes.name, codes);
    const mode = moduleSettings(quantization, parts.module).text('mode', 'affine');
    if (mode === 'mxfp4') return mxfp4Weight(parts, 'U32', 'scales', modelFloatType(config));
    throw notDecoded(`its config says MLX's ${mode} mode, and only affine and mxfp4 are decoded`);
  });
  return { weights };
};
