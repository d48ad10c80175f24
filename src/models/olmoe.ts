import type { Architecture } from './shared/architecture.js';
import { allHeadNorms, evenHeadSize, headSize, plainAttention } from './shared/attention.js';
import { DECODER, decoderSettings, plainDecoder, SILU, USUAL_HEAD } from './shared/decoder.js';
import { type ExpertNaming, expertSettings, routedExperts } from './shared/experts.js';
import { ATTENTION_ORDER, EXPERT_ORDER, NORM_ORDER } from './shared/mlx.js';
import { ropeExtras, ropeParameters } from './shared/rope.js';
import { yarnRopeFromGguf, yarnScalings } from './shared/yarn.js';

const EXPERTS: ExpertNaming = { width: 'intermediate_size' };

export const olmoe: Architecture = {
  label: 'OLMoE',
  modelTypes: ['olmoe'],
  className: 'OlmoeForCausalLM',
  gguf: 'olmoe',
  text: {
    ...DECODER,
    head: { ...USUAL_HEAD, inGguf: 'needed' },
    defaults: { max_position_embeddings: 4096, rms_norm_eps: 1e-5, num_experts_per_tok: 8 },
    settings: [...decoderSettings(), ...expertSettings(64)],
    assumes: {
      ...SILU,
      attention_bias: [false],
      clip_qkv: [null],
      norm_topk_prob: [false],
      head_dim: (config) => [evenHeadSize(config)],
      // llama.cpp makes K's norm as wide as Q's.
      num_key_value_heads: (config) => [config.size('num_attention_heads')],
    },
    layoutKeys: ['attention_bias'],
    reads: ['num_local_experts'],
    rules: (config) =>
      plainDecoder(config, [...plainAttention(config), ...allHeadNorms(config), ...routedExperts(config, EXPERTS)]),
    extras: (config) => ropeExtras(ropeParameters(config), headSize(config), yarnScalings()),
    fromGguf: yarnRopeFromGguf,
  },
  mlx: {
    order: [...ATTENTION_ORDER, ...EXPERT_ORDER, ...NORM_ORDER],
    follows: ['norm_topk_prob', 'num_key_value_heads'],
  },
};
