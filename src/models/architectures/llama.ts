import type { JsonObject } from '../../text/json.js';
import type { Architecture, GgufExtras, StoredModel, TensorRule } from '../architecture.js';
import type { Config } from '../config.js';
import { joinExtras } from '../extras.js';
import { ignoredSlidingWindow } from '../parts/attention-span.js';
import {
  biasOf,
  evenHeadSize,
  feedForward,
  headSize,
  llamaAttention,
  optional,
  plainDecoder,
} from '../parts/decoder.js';
import { count, decoderSettings, headSizeSettings, SILU, TEXT_NAMING } from '../parts/family.js';
import { inexpressible, restoreRope } from '../restore/rope.js';
import { LLAMA_SCALINGS, ropeExtras, ropeParameters } from '../rope.js';

function tensors(config: Config): TensorRule[] {
  const matrices = [...llamaAttention(config), ...feedForward(config)];
  return plainDecoder(config, [...matrices, ...matrices.map(biasOf).map(optional)]);
}

function extras(config: Config): GgufExtras {
  const rope = ropeExtras(ropeParameters(config), headSize(config), LLAMA_SCALINGS);
  return joinExtras(rope, ignoredSlidingWindow(config));
}

/** transformers has one flag for all the biases of a module, where llama.cpp takes each that it finds. */
function hasBiases({ stored, tensorNames }: StoredModel, module: string): boolean {
  const names = tensorNames.filter((name) => name.includes(`.${module}.`));
  const biases = names.filter((name) => name.endsWith('.bias')).length;
  if (biases === 0 || 2 * biases === names.length) return biases > 0;
  throw inexpressible(stored, `goes with biases for only some matrices of ${module}`);
}

export const LLAMA_ROPE_TYPES = ['linear', 'yarn', 'llama3'];

function restore(model: StoredModel): JsonObject {
  return {
    ...restoreRope(model, LLAMA_ROPE_TYPES),
    attention_bias: hasBiases(model, 'self_attn'),
    mlp_bias: hasBiases(model, 'mlp'),
  };
}

export const llama: Architecture = {
  ...TEXT_NAMING,
  label: 'Llama',
  modelTypes: ['llama', 'mistral'],
  className: 'LlamaForCausalLM',
  gguf: 'llama',
  defaults: { max_position_embeddings: 2048 },
  settings: [
    ...decoderSettings(),
    ...headSizeSettings({ default: evenHeadSize }),
    count('head_dim', 'rope.dimension_count'),
    count('vocab_size', 'vocab_size'),
  ],
  assumes: SILU,
  tensors,
  extras,
  restore,
};
