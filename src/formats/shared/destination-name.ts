// Warnings for a destination whose name says that it is something else.
import path from 'node:path';
import type { Warning } from '../../errors.js';
import type { Destination } from '../../io/output/destination.js';
import type { Plan, PlannedTensor } from '../../plan/plan.js';
import { type AffineScheme, parseAffineScheme } from '../../quant/mlx/types.js';
import { typeThatFits } from '../../recipes/fallback.js';
import { findPreset, type Preset } from '../../recipes/presets.js';
import { encodingOf, rowLength } from '../../tensor/encoding.js';

/** Suffixes of model files that are never written. */
const OTHER_FORMAT = /\.(pt|pth|bin|ckpt|onnx|npz|h5|ggml|tflite)$/i;
/** A type as a word of a name: `Q4_K_M`, `IQ4_XS`, `bf16`, `4bit`, `nf4`. */
const TYPE_WORD =
  /(?<![a-z\d])(?:[it]?q\d(?:_[a-z\d]{1,3}(?![a-z\d])){1,2}|mxfp4(?:_moe)?|b?fp?16|fp?32|\d-?bits?|nf4)(?![a-z\d])/gi;

const warning = (message: string): Warning[] => [{ code: 'destination-name', message }];

/** Warns where a destination is named like something other than what is written there. */
export function nameWarnings({ kind, location }: Destination): Warning[] {
  const name = path.basename(location);
  if (kind === 'folder' && OTHER_FORMAT.test(location)) {
    return warning(`${name} will be a folder of safetensors. For one file, end its name in .safetensors or .gguf.`);
  }
  if (kind === 'file' && OTHER_FORMAT.test(location)) return warning(`${name} will be a GGUF, whatever its suffix.`);
  if (kind === 'file' && /[\\/]$/.test(location)) {
    return warning(`${name} will be a GGUF file, not a folder. To have it in one, name ${name}/model.gguf.`);
  }
  return [];
}

/** What was asked for. */
interface Request {
  readonly destination: Destination;
  readonly to: string | undefined;
  readonly type?: string;
  readonly preset?: Preset;
  readonly grid?: AffineScheme;
  readonly book?: string;
}

const isPlainFloat = ({ dtype }: PlannedTensor): boolean => ['F32', 'F16', 'BF16', 'F64'].includes(dtype);

/** Each of these gives the `--type` that the word stands for, unless the output is of that type. */
function unmetPreset(word: string, { preset }: Request, matrices: readonly PlannedTensor[]): string | undefined {
  const spelled = word.replace(/^(B?)FP(?=\d)/, '$1F').replace(/^MXFP4$/, 'MXFP4_MOE');
  // Publishers' own mixes, such as Q4_K_XL, are named after a base type.
  const named = findPreset(spelled) ?? findPreset(spelled.replace(/_[^_]+$/, ''));
  if (!named) return undefined;
  const holdsBase = matrices.some(({ dtype, shape }) => dtype === typeThatFits(named.base, rowLength(shape)));
  const isOtherMix = preset !== undefined && preset !== named && preset.base === named.base && named.name === spelled;
  const isMet = preset === named || preset?.base === named.base || (holdsBase && !preset);
  return isMet && !isOtherMix ? undefined : named.name.toLowerCase();
}

function unmetWidth(word: string, request: Request, matrices: readonly PlannedTensor[]): string | undefined {
  const { to, grid, book } = request;
  const bits = Number(/\d/.exec(word)?.[0]);
  const askedBits = book === undefined ? grid?.bits : 4;
  if (askedBits === undefined ? !matrices.every(isPlainFloat) : askedBits === bits) return undefined;
  if (to === 'gguf') return (findPreset(`Q${bits}_K`) ?? findPreset(`Q${bits}_0`))?.name.toLowerCase();
  if (word === 'NF4' || (bits === 4 && /bnb/i.test(path.basename(request.destination.location)))) return 'bnb-nf4';
  return parseAffineScheme(`mlx-${bits}bit`) && `mlx-${bits}bit`;
}

/** Warns where the last type in a destination's name is not what it will hold. Earlier ones are often the source's. */
export function typeNameWarnings(request: Request, { files }: Plan): Warning[] {
  const { destination, to, type } = request;
  const name = path.basename(destination.location);
  const word = name.match(TYPE_WORD)?.at(-1)?.toUpperCase();
  const matrices = files.flatMap(({ tensors }) => tensors).filter(({ shape }) => shape.length > 1);
  if (word === undefined || matrices.length === 0) return [];
  const meant = (/BIT|NF4/.test(word) ? unmetWidth : unmetPreset)(word, request, matrices);
  if (meant === undefined) return [];
  const kept = matrices.every(isPlainFloat) ? matrices.reduce((a, b) => (b.bytes > a.bytes ? b : a)).dtype : undefined;
  const found =
    type === undefined ? `no type was asked for, so it will be ${kept ?? 'of other types'}` : `it will be ${type}`;
  const needsGguf = to !== 'gguf' && encodingOf(findPreset(meant)?.base ?? 'F32').kind === 'quantized';
  const remedy = `Pass --type ${meant}${needsGguf ? ' and end the name in .gguf' : ''}, or choose another name.`;
  return warning(`${name} is named as ${word}, but ${found}. ${remedy}`);
}
