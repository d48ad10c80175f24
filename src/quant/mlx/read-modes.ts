// Finds the weights in MLX's modes other than affine.

import { rowLength } from '../../tensor/encoding.js';
import type { Weight } from '../../tensor/weight.js';
import type { Config } from '../../text/config.js';
import { listSome } from '../../text/phrases.js';
import { mxfp4Weight } from '../mxfp4/read.js';
import { WORD_BITS } from '../shared/scaled.js';
import type { Grouping, StoredTensors } from '../shared/scheme.js';
import { notDecoded, Subtensors } from '../shared/subtensors.js';
import { MODES, type ModeScheme, MXFP4_MODE, modeName } from './modes.js';
import { moduleSettings } from './read.js';

const wordsInGroup = ({ bits, group }: ModeScheme): number => (bits * group) / WORD_BITS;

/** A module that an affine model does not list shows its mode in its shapes. */
function modeOf(subtensors: Subtensors, quantization: Config): ModeScheme {
  const stated = moduleSettings(quantization, subtensors.module).text('mode', 'affine');
  const words = (): number => rowLength(subtensors.codes.shape) / rowLength(subtensors.take('scales').shape);
  const mode = MODES.find((each) => (stated === 'affine' ? wordsInGroup(each) === words() : each.mode === stated));
  if (mode) return mode;
  const known = listSome(['affine', ...MODES.map((each) => each.mode)], Infinity);
  throw notDecoded(
    `its config says MLX's ${stated === 'affine' ? 'unnamed' : stated} mode, and only ${known} are decoded`,
  );
}

function modeWeight(subtensors: Subtensors, mode: ModeScheme, floatType: string): Weight {
  const { codes } = subtensors;
  const outer = codes.shape.slice(0, -1);
  const groups = Math.ceil(rowLength(codes.shape) / wordsInGroup(mode));
  const basis = `${mode.mode}'s groups of ${mode.group}`;
  subtensors.check(codes, ['U32'], [...outer, groups * wordsInGroup(mode)], basis);
  const scales = subtensors.check(subtensors.take('scales'), ['U8'], [...outer, groups], basis);
  return {
    ...codes,
    dtype: modeName(mode, floatType),
    shape: [...outer, groups * mode.group],
    bytes: codes.bytes + scales.bytes,
    subtensors: [codes, scales],
  };
}

export function groupOtherModes(stored: StoredTensors, quantization: Config, floatType: string): Grouping {
  const all = [...stored.values()].filter(({ name, dtype }) => dtype === 'U32' && name.endsWith('.weight'));
  const weights = all.map((codes): Weight => {
    const subtensors = new Subtensors(stored, codes);
    if (subtensors.has('global_scale'))
      throw notDecoded(`${subtensors.module} has a global_scale, which is not decoded`);
    const mode = modeOf(subtensors, quantization);
    // It is read as ggml's blocks, so that a GGUF can keep its codes.
    if (mode === MXFP4_MODE) return mxfp4Weight(subtensors, 'U32', 'scales', floatType);
    return modeWeight(subtensors, mode, floatType);
  });
  return { weights };
}
