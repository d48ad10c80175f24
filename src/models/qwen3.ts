import { qwen2 } from './qwen2.js';
import type { Architecture } from './shared/architecture.js';
import { headSize, normedAttention } from './shared/attention.js';
import { feedForward, plainDecoder, SILU } from './shared/decoder.js';
import { EXPERT_WIDTH, expertSettings, routedExperts } from './shared/experts.js';
import { ATTENTION_ORDER, EXPERT_ORDER, NORM_ORDER } from './shared/mlx.js';

export const qwen3: Architecture = {
  ...qwen2,
  label: 'Qwen3',
  modelTypes: ['qwen3'],
  className: 'Qwen3ForCausalLM',
  gguf: 'qwen3',
  text: {
    ...qwen2.text,
    defaults: { ...qwen2.text.defaults, head_dim: 128 },
    assumes: { ...SILU, is_causal: [true], attention_bias: [false] },
    layoutKeys: ['attention_bias'],
    rules: (config) => plainDecoder(config, [...normedAttention(config), ...feedForward(config)]),
  },
};

export const qwen3Moe: Architecture = {
  label: 'Qwen3-MoE',
  modelTypes: ['qwen3_moe'],
  className: 'Qwen3MoeForCausalLM',
  gguf: 'qwen3moe',
  text: {
    ...qwen3.text,
    defaults: {
      ...qwen2.text.defaults,
      intermediate_size: 6144,
      moe_intermediate_size: 768,
      num_key_value_heads: 4,
      num_experts_per_tok: 8,
      norm_topk_prob: false,
    },
    settings: [...qwen3.text.settings, ...expertSettings(128), EXPERT_WIDTH],
    assumes: { ...qwen3.text.assumes, norm_topk_prob: [true], decoder_sparse_step: [1], mlp_only_layers: [[]] },
    layoutKeys: ['attention_bias', 'decoder_sparse_step', 'mlp_only_layers'],
    reads: [...(qwen3.text.reads ?? []), 'num_local_experts'],
    rules: (config) => plainDecoder(config, [...normedAttention(config), ...routedExperts(config)]),
  },
  tokenizer: qwen2.tokenizer,
  mlx: {
    ...qwen3.mlx,
    follows: ['norm_topk_prob'],
    order: [...ATTENTION_ORDER, ...NORM_ORDER, ...EXPERT_ORDER],
    preciseRoles: ['router'],
    ignores: ['rope_scaling'],
    config: (settings) => ({
      head_dim: headSize(settings),
      norm_topk_prob: settings.flag('norm_topk_prob', false),
      decoder_sparse_step: 1,
      mlp_only_layers: [],
    }),
  },
};
