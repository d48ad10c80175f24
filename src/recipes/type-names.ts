import { GRID_TYPES_HELP } from '../encodings/affine.js';
import { BNB_TYPES_HELP } from '../encodings/bnb/types.js';
import { WeightsmithError } from '../errors.js';
import { findPreset, PRESETS, type Preset } from './presets.js';

/** llama-quantize's presets that have no encoder here, by their numbers. */
const UNWRITTEN_PRESETS: ReadonlyMap<string, number> = new Map(
  Object.entries({
    IQ2_XXS: 19,
    IQ2_XS: 20,
    IQ3_XS: 22,
    IQ3_XXS: 23,
    IQ1_S: 24,
    IQ3_S: 26,
    IQ3_M: 27,
    IQ2_S: 28,
    IQ2_M: 29,
    IQ1_M: 31,
    TQ1_0: 36,
    TQ2_0: 37,
    Q1_0: 40,
  }),
);

export function presetNamed(type: string): Preset {
  const preset = findPreset(type);
  if (preset) return preset;
  const known = `The types are: ${PRESETS.map(({ name }) => name.toLowerCase()).join(', ')}, ${BNB_TYPES_HELP}, and ${GRID_TYPES_HELP}.`;
  if (UNWRITTEN_PRESETS.has(type.toUpperCase()))
    throw new WeightsmithError('unsupported', `The type ${type} cannot be written. ${known}`);
  throw new WeightsmithError('usage', `Unknown type "${type}". ${known}`);
}

/** The name that llama-quantize gives a type, or its number. For a number it takes the short name: 15 is `Q4_K`. */
export function llamaTypeName(type: string): string {
  if (!/^\d+$/.test(type)) return type.toUpperCase();
  const short = PRESETS.find(({ fileType }) => fileType === Number(type))?.name.replace(/_K_M$/, '_K');
  return short ?? [...UNWRITTEN_PRESETS].find(([, number]) => number === Number(type))?.[0] ?? type;
}

export function isLlamaType(word: string): boolean {
  const name = llamaTypeName(word);
  return name === 'COPY' || UNWRITTEN_PRESETS.has(name) || findPreset(name) !== undefined;
}
