import { LLAMA_ROPE_TYPES, llama } from './llama.js';
import type { Architecture } from './shared/architecture.js';
import { evenHeadSize, headSize, interleavedAttention } from './shared/attention.js';
import { count, decoderSettings, headSizeSettings, plainDecoder } from './shared/decoder.js';
import { type ExpertNaming, expertSettings, routedExperts } from './shared/experts.js';
import { slidingWindow } from './shared/layers.js';
import { ATTENTION_ORDER, EXPERT_ORDER, NORM_ORDER } from './shared/mlx.js';
import { ropeFromGguf } from './shared/rope-from-gguf.js';

const EXPERTS: ExpertNaming = {
  modules: ['block_sparse_moe', 'mlp'],
  matrices: { gate: 'w1', up: 'w3', down: 'w2' },
  width: 'intermediate_size',
};

/** In GGUF it is a Llama with experts. */
export const mixtral: Architecture = {
  label: 'Mixtral',
  modelTypes: ['mixtral'],
  className: 'MixtralForCausalLM',
  gguf: 'llama',
  fitsGguf: (stored) => Boolean(stored.get('expert_count')),
  text: {
    ...llama.text,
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
    rules: (config) => plainDecoder(config, [...interleavedAttention(config), ...routedExperts(config, EXPERTS)]),
    fromGguf: (model) => ({
      ...ropeFromGguf(model, LLAMA_ROPE_TYPES),
      num_local_experts: model.settings.size('num_experts'),
      num_experts: undefined,
      rotary_dim: undefined,
      sliding_window: null,
    }),
  },
  mlx: {
    order: [...ATTENTION_ORDER, ...EXPERT_ORDER, ...NORM_ORDER],
    ignores: ['rope_scaling'],
    assumes: { head_dim: (config) => [evenHeadSize(config)] },
    lostWindow: slidingWindow,
    config: (settings) => ({ num_local_experts: settings.size('num_experts') }),
  },
};
