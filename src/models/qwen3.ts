import { qwen2 } from './qwen2.js';
import type { Architecture } from './shared/architecture.js';
import { feedForward, headSize, normedAttention, plainDecoder } from './shared/decoder.js';
import { EXPERT_WIDTH, expertSettings, QWEN_EXPERTS, routedExperts } from './shared/experts.js';
import { SILU } from './shared/family.js';
import { ATTENTION_ORDER, EXPERT_ORDER, NORM_ORDER } from './shared/mlx.js';

export const qwen3: Architecture = {
  ...qwen2,
  label: 'Qwen3',
  modelTypes: ['qwen3'],
  className: 'Qwen3ForCausalLM',
  gguf: 'qwen3',
  defaults: { ...qwen2.defaults, head_dim: 128 },
  assumes: { ...SILU, is_causal: [true], attention_bias: [false] },
  layoutKeys: ['attention_bias'],
  tensors: (config) => plainDecoder(config, [...normedAttention(config), ...feedForward(config)]),
};

export const qwen3Moe: Architecture = {
  ...qwen3,
  label: 'Qwen3-MoE',
  modelTypes: ['qwen3_moe'],
  className: 'Qwen3MoeForCausalLM',
  gguf: 'qwen3moe',
  mlx: {
    ...qwen3.mlx,
    follows: ['norm_topk_prob'],
    order: [...ATTENTION_ORDER, ...NORM_ORDER, ...EXPERT_ORDER],
    routers: /\.mlp\.gate\.weight$/,
    ignores: ['rope_scaling'],
    config: (settings) => ({
      head_dim: headSize(settings),
      norm_topk_prob: settings.flag('norm_topk_prob', false),
      decoder_sparse_step: 1,
      mlp_only_layers: [],
    }),
  },
  defaults: {
    ...qwen2.defaults,
    intermediate_size: 6144,
    moe_intermediate_size: 768,
    num_key_value_heads: 4,
    num_experts_per_tok: 8,
    norm_topk_prob: false,
  },
  settings: [...qwen3.settings, ...expertSettings(128), EXPERT_WIDTH],
  assumes: { ...qwen3.assumes, norm_topk_prob: [true], decoder_sparse_step: [1], mlp_only_layers: [[]] },
  layoutKeys: ['attention_bias', 'decoder_sparse_step', 'mlp_only_layers'],
  reads: [...(qwen3.reads ?? []), 'num_local_experts'],
  tensors: (config) => plainDecoder(config, [...normedAttention(config), ...routedExperts(config, QWEN_EXPERTS)]),
};
