// Granite 3 and 4.1: Llama's tensors, and four multipliers.

import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { LLAMA_ROPE_TYPES } from './llama.js';
import type { Architecture, GgufExtra, Setting, StoredModel, TextModel } from './shared/architecture.js';
import { evenHeadSize, headSize, interleavedAttention } from './shared/attention.js';
import { hasBiases, withBiases } from './shared/biases.js';
import { count, DECODER, decoderSettings, feedForward, plainDecoder, SILU } from './shared/decoder.js';
import { type ExpertNaming, expertSettings, router } from './shared/experts.js';
import { type FusedNaming, fusedExperts } from './shared/fused-experts.js';
import { ATTENTION_ORDER, DENSE_MLX, EXPERT_ORDER, NORM_ORDER } from './shared/mlx.js';
import { LLAMA3_SCALINGS, ropeExtras, ropeParameters } from './shared/rope.js';
import { inexpressible, ropeFromGguf } from './shared/rope-from-gguf.js';
import type { Rule } from './shared/rules.js';

const MULTIPLIERS = {
  attention_multiplier: 'attention.scale',
  embedding_multiplier: 'embedding_scale',
  residual_multiplier: 'residual_scale',
  logits_scaling: 'logit_scale',
};

/** Whether the model has RoPE. llama.cpp borrows this key for it. */
export const GRANITE_ROPE_KEY = 'rope.scaling.finetuned';

const EXPERTS: ExpertNaming = {
  count: 'num_local_experts',
  modules: ['block_sparse_moe'],
  router: ['router.layer', 'router'],
};

const FUSED_EXPERTS: FusedNaming = {
  count: 'num_local_experts',
  width: 'intermediate_size',
  tensors: [
    ['block_sparse_moe.input_linear.weight', 'block_sparse_moe.output_linear.weight'],
    ['block_sparse_moe.experts.gate_up_proj', 'block_sparse_moe.experts.down_proj'],
  ],
  apart: 'block_sparse_moe.experts',
  mlx: 'block_sparse_moe.switch_mlp',
};

export function graniteExperts(config: Config): Rule[] {
  return [router(config, EXPERTS), ...fusedExperts(config, FUSED_EXPERTS)];
}

export function graniteAttention(config: Config): Rule[] {
  return withBiases(interleavedAttention(config), 'attention_bias');
}

/** llama.cpp takes a multiplier that is absent or zero for none, and then scales attention as usual. */
export function unsetMultipliers(stored: Config): JsonObject {
  const usualScale = 1 / Math.sqrt(stored.size('embedding_length') / stored.size('attention.head_count'));
  const unset = Object.entries(MULTIPLIERS).filter(([, gguf]) => stored.number(gguf, 0) === 0);
  return Object.fromEntries(unset.map(([key]) => [key, key === 'attention_multiplier' ? usualScale : 1]));
}

export function graniteRope(config: Config): GgufExtra[] {
  return [
    { metadata: [['rope.dimension_count', 'uint32', headSize(config)]] },
    ...ropeExtras(ropeParameters(config), headSize(config), LLAMA3_SCALINGS),
  ];
}

function fromGguf(model: StoredModel): JsonObject {
  if (!model.stored.flag(GRANITE_ROPE_KEY, true)) throw inexpressible(model.stored, 'turns RoPE off');
  return { ...ropeFromGguf(model, LLAMA_ROPE_TYPES), attention_bias: hasBiases(model, 'self_attn') };
}

const GRANITE_TEXT = {
  ...DECODER,
  defaults: { max_position_embeddings: 2048 },
  settings: [
    ...decoderSettings(),
    count('vocab_size', 'vocab_size'),
    ...Object.entries(MULTIPLIERS).map(([config, gguf]): Setting => {
      const onLogits = config === 'logits_scaling' ? 'divides' : undefined;
      return { config, gguf, type: 'float32', default: () => 1, onLogits };
    }),
  ],
  assumes: { ...SILU, head_dim: (config) => [evenHeadSize(config)] },
  reads: ['attention_bias', 'mlp_bias'],
  extras: graniteRope,
  impliedSettings: unsetMultipliers,
} satisfies Partial<TextModel>;

/** The matrices that mlx-lm gives 8 bits: those that end attention, a feed-forward block and the model. */
const PRECISE = ['attention-output', /mlp\.down_proj\.weight$/, 'head'] as const;

export const granite: Architecture = {
  label: 'Granite',
  modelTypes: ['granite'],
  className: 'GraniteForCausalLM',
  gguf: 'granite',
  text: {
    ...GRANITE_TEXT,
    rules: (config) =>
      plainDecoder(config, [...graniteAttention(config), ...withBiases(feedForward(config), 'mlp_bias')]),
    fromGguf: (model) => ({ ...fromGguf(model), mlp_bias: hasBiases(model, 'mlp') }),
  },
  mlx: {
    ...DENSE_MLX,
    preciseRoles: PRECISE,
    config: (settings) => ({
      attention_bias: settings.flag('attention_bias', false),
      mlp_bias: settings.flag('mlp_bias', false),
    }),
  },
};

export const graniteMoe: Architecture = {
  label: 'Granite-MoE',
  modelTypes: ['granitemoe'],
  className: 'GraniteMoeForCausalLM',
  gguf: 'granitemoe',
  text: {
    ...GRANITE_TEXT,
    defaults: { ...GRANITE_TEXT.defaults, num_experts_per_tok: 2 },
    settings: [...GRANITE_TEXT.settings, ...expertSettings(8, EXPERTS)],
    // Published configs have `activation_function` too, which transformers does not read.
    reads: ['attention_bias', 'activation_function'],
    rules: (config) => plainDecoder(config, [...graniteAttention(config), ...graniteExperts(config)]),
    fromGguf,
  },
  mlx: {
    order: [...ATTENTION_ORDER, ...EXPERT_ORDER, 'router', ...NORM_ORDER],
    preciseRoles: [...PRECISE, 'router'],
    config: (settings) => ({ attention_bias: settings.flag('attention_bias', false) }),
  },
};
