// bitsandbytes replaces only linear layers. A checkpoint does not say which those are, so names have to.
import { encodingOf } from '../../encodings/registry.js';
import type { Architecture } from '../../models/architecture.js';
import type { TypedTensor } from '../draft.js';

const EMBEDDING = /embed|_emb\.|(^|\.)(wte|wpe|shared|emb|relative_attention_bias)\.weight$|norm\.weight$/i;
const HEAD = /(^|\.)(lm_head|classifier|score|qa_outputs|cls)\.|^(output|head|proj_out|vocab_projector)\.weight$/;
const ROUTER = /\.(gate|router)\.weight$/;
const EXPERT = /\.experts\./;

export interface Layers {
  readonly architecture: Architecture | undefined;
  readonly splitExperts: boolean;
}

export function isMatrix({ name, shape, dtype }: TypedTensor): boolean {
  return shape.length === 2 && !shape.includes(0) && name.endsWith('.weight') && encodingOf(dtype).kind !== 'opaque';
}

export function isExpert({ name }: TypedTensor): boolean {
  return EXPERT.test(name);
}

/** Whether transformers quantizes this tensor when it is told nothing else. */
export function isQuantizedByDefault(tensor: TypedTensor, { architecture, splitExperts }: Layers): boolean {
  if (!isMatrix(tensor) || [EMBEDDING, HEAD, ROUTER].some((pattern) => pattern.test(tensor.name))) return false;
  // Transformers 5 fuses experts as it loads them, however they are stored. A split DBRX comes with its own code.
  const isFusedOnLoading = architecture !== undefined && !architecture.splitExpertsAreLinear;
  return !isExpert(tensor) || splitExperts || !isFusedOnLoading;
}

const moduleOf = ({ name }: TypedTensor): string => name.replace(/\.(weight|bias)$/, '');

/** Transformers reads each entry as a pattern for the start or the end of a name. `$` keeps it from taking others. */
function exactEntries(skipped: ReadonlySet<string>, quantized: readonly string[]): string[] {
  const overreaching = new Set<string>();
  for (const name of quantized) {
    for (let cut = 1; cut < name.length; cut++) {
      for (const piece of [name.slice(0, cut), name.slice(cut)]) if (skipped.has(piece)) overreaching.add(piece);
    }
  }
  return [...skipped].map((name) => (overreaching.has(name) ? `${name}$` : name));
}

/** `llm_int8_skip_modules`: null where transformers' own choice is the same as ours. */
export function skippedModules(
  tensors: readonly TypedTensor[],
  isQuantized: (tensor: TypedTensor) => boolean,
  layers: Layers,
): string[] | null {
  const { architecture, splitExperts } = layers;
  const matrices = tensors.filter(isMatrix);
  const isDefault = matrices.every((tensor) => isQuantized(tensor) === isQuantizedByDefault(tensor, layers));
  const floats = matrices.filter((tensor) => !isQuantized(tensor));
  const hasRouters = splitExperts && floats.some(({ name }) => ROUTER.test(name));
  if (architecture && isDefault && !hasRouters) return null;
  const names = new Set(tensors.map(({ name }) => name));
  // A bias without a weight belongs to a head that shares the embedding.
  const tied = tensors.filter((tensor) => tensor.name.endsWith('.bias') && !names.has(`${moduleOf(tensor)}.weight`));
  const listed = [...floats.filter((tensor) => !architecture || splitExperts || !isExpert(tensor)), ...tied];
  const heads = matrices.some((tensor) => moduleOf(tensor) === 'lm_head') ? [] : ['lm_head'];
  return exactEntries(new Set([...listed.map(moduleOf), ...heads]), matrices.filter(isQuantized).map(moduleOf));
}
