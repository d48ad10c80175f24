// MLX's modes other than affine.

import { rowLength } from '../../tensor/encoding.js';
import type { Weight } from '../../tensor/weight.js';
import type { Config } from '../../text/config.js';
import { mxfp4Weight } from '../mxfp4/read.js';
import type { Grouping, StoredTensors } from '../shared/scheme.js';
import { notDecoded, Subtensors } from '../shared/subtensors.js';
import { moduleSettings } from './read.js';

/** By the words of codes that share a scale of one byte. */
const MODES_BY_SHAPE: Readonly<Record<number, string>> = { 2: 'nvfp4', 4: 'mxfp4', 8: 'mxfp8' };

/** A module that an affine model does not list shows its mode in its shapes. */
function modeOf(subtensors: Subtensors, quantization: Config): string {
  const stated = moduleSettings(quantization, subtensors.module).text('mode', 'affine');
  if (stated !== 'affine') return stated;
  const words = rowLength(subtensors.codes.shape) / rowLength(subtensors.take('scales').shape);
  return MODES_BY_SHAPE[words] ?? 'unnamed';
}

export function groupOtherModes(stored: StoredTensors, quantization: Config, floatType: string): Grouping {
  const all = [...stored.values()].filter(({ name, dtype }) => dtype === 'U32' && name.endsWith('.weight'));
  const weights = all.map((codes): Weight => {
    const subtensors = new Subtensors(stored, codes);
    const mode = modeOf(subtensors, quantization);
    if (mode === 'mxfp4') return mxfp4Weight(subtensors, 'U32', 'scales', floatType);
    throw notDecoded(`its config says MLX's ${mode} mode, and only affine and mxfp4 are decoded`);
  });
  return { weights };
}
