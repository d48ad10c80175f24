import type { Architecture } from '../architecture.js';
import { ATTENTION_ORDER, EXPERT_ORDER, NORM_ORDER } from '../mlx.js';
import { slidingWindow } from '../parts/attention-span.js';
import { evenHeadSize, headSize, llamaAttention, plainDecoder } from '../parts/decoder.js';
import { type ExpertNaming, expertSettings, routedExperts } from '../parts/experts.js';
import { count, decoderSettings, headSizeSettings } from '../parts/family.js';
import { restoreRope } from '../restore/rope.js';
import { LLAMA_ROPE_TYPES, llama } from './llama.js';

const EXPERTS: ExpertNaming = {
  modules: ['block_sparse_moe', 'mlp'],
  matrices: { gate: 'w1', up: 'w3', down: 'w2' },
  width: 'intermediate_size',
};

/** In GGUF it is a Llama with experts. */
export const mixtral: Architecture = {
  ...llama,
  label: 'Mixtral',
  modelTypes: ['mixtral'],
  className: 'MixtralForCausalLM',
  mlx: {
    order: [...ATTENTION_ORDER, ...EXPERT_ORDER, ...NORM_ORDER],
    ignores: ['rope_scaling'],
    assumes: { head_dim: (config) => [evenHeadSize(config)] },
    lostWindow: slidingWindow,
    config: (settings) => ({ num_local_experts: settings.size('num_experts') }),
  },
  reads: ['num_local_experts', 'sliding_window'],
  defaults: {
    max_position_embeddings: 131_072,
    num_key_value_heads: 8,
    num_experts_per_tok: 2,
    rms_norm_eps: 1e-5,
    rope_theta: 1_000_000,
  },
  settings: [
    ...decoderSettings(),
    ...expertSettings(8),
    ...headSizeSettings(),
    count('rotary_dim', 'rope.dimension_count', { resolve: headSize }),
    count('vocab_size', 'vocab_size'),
  ],
  tensors: (config) => plainDecoder(config, [...llamaAttention(config), ...routedExperts(config, EXPERTS)]),
  restore: (model) => ({
    ...restoreRope(model, LLAMA_ROPE_TYPES),
    num_local_experts: model.settings.size('num_experts'),
    num_experts: undefined,
    rotary_dim: undefined,
    sliding_window: null,
  }),
};
