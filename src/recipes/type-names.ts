import { GRID_TYPES_HELP } from '../encodings/affine.js';
import { BNB_TYPES_HELP } from '../encodings/bnb/types.js';
import { WeightsmithError } from '../errors.js';
import { findPreset, PRESETS, type Preset } from './presets.js';

export function presetNamed(type: string): Preset {
  const preset = findPreset(type);
  if (preset) return preset;
  const known = `The types are: ${PRESETS.map(({ name }) => name.toLowerCase()).join(', ')}, ${BNB_TYPES_HELP}, and ${GRID_TYPES_HELP}.`;
  throw new WeightsmithError('usage', `Unknown type "${type}". ${known}`);
}

/** The name that llama-quantize gives a type, or its number. For a number it takes the short name: 15 is `Q4_K`. */
export function llamaTypeName(type: string): string {
  if (!/^\d+$/.test(type)) return type.toUpperCase();
  return PRESETS.find(({ fileType }) => fileType === Number(type))?.name.replace(/_K_M$/, '_K') ?? type;
}

export function isLlamaType(word: string): boolean {
  const name = llamaTypeName(word);
  return name === 'COPY' || findPreset(name) !== undefined;
}
