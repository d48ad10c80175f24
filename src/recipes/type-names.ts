import { WeightsmithError } from '../errors.js';
import { SCHEME_TYPES_HELP } from '../quant/index.js';
import { findPreset, PRESETS, type Preset } from './presets.js';

/** The types and presets that only ik_llama.cpp has. Those that end in _R4, _R8 or _R16 interleave rows. */
const IK_LLAMA_TYPE =
  /^(IQ[2-6]_K(S|SS|L|T)?|IQ1_KT|IQ[12]_BN|Q6_0|Q8_(KV|KR8|K\d+|[012]_X4)|Q1_0_G128|(I?Q\d|BF16|MXFP4)\w*_R(4|8|16))$/i;

/** Says so if a type that we lack is of that fork, whose recipes are often passed around. */
export function forkOfType(type: string): string | undefined {
  if (!IK_LLAMA_TYPE.test(type)) return undefined;
  return `${type} is a type of the fork ik_llama.cpp, which llama.cpp cannot load and weightsmith does not write.`;
}

export function presetNamed(type: string): Preset {
  const preset = findPreset(type);
  if (preset) return preset;
  const names = [...PRESETS.map(({ name }) => name.toLowerCase()), ...SCHEME_TYPES_HELP];
  const known = `The types are: ${names.slice(0, -1).join(', ')}, and ${names.at(-1)}.`;
  throw new WeightsmithError('usage', `${forkOfType(type) ?? `Unknown type "${type}".`} ${known}`);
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
