// ERNIE rotates neighbouring values, as llama.cpp does, so the rows of Q and K keep their order.

import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { wordsIn } from '../text/phrases.js';
import type { Architecture, GgufExtra, MetadataEntry, StoredModel } from './shared/architecture.js';
import { evenHeadSize, headSize, plainAttention } from './shared/attention.js';
import {
  DECODER,
  decoderSettings,
  feedForward,
  headSizeSettings,
  norms,
  outerRules,
  plainDecoder,
  SILU,
  USUAL_HEAD,
} from './shared/decoder.js';
import {
  EXPERT_WIDTH,
  type ExpertNaming,
  expertSettings,
  routedExperts,
  SHARED_WIDTH,
  selectionBias,
  sharedExperts,
} from './shared/experts.js';
import { inEachLayer } from './shared/layers.js';
import { ATTENTION_ORDER, DENSE_MLX, EXPERT_ORDER, FEED_FORWARD_ORDER, NORM_ORDER, sharedOrder } from './shared/mlx.js';
import { ropeExtras, ropeParameters } from './shared/rope.js';
import { inexpressible } from './shared/rope-from-gguf.js';
import { leadingDense, sharedCount, sharedCountFromGguf } from './shared/router.js';
import { optional, type Rule } from './shared/rules.js';
import { yarnRopeFromGguf, yarnScalings } from './shared/yarn.js';

/** A null stands for an even share of the hidden size, and an absent key for 128. */
function defaultHeadSize(config: Config): number {
  return Object.hasOwn(config.values, 'head_dim') ? evenHeadSize(config) : 128;
}

export const ernie45: Architecture = {
  label: 'ERNIE 4.5',
  modelTypes: ['ernie4_5'],
  className: 'Ernie4_5ForCausalLM',
  gguf: 'ernie4_5',
  adoptedCode: /(^|--)(modeling|configuration)_ernie4_5(_moe)?\.Ernie4_5\w+$/,
  text: {
    ...DECODER,
    prefixes: [...DECODER.prefixes, ['ernie.', 'model.']],
    head: { ...USUAL_HEAD, isTiedByDefault: true },
    defaults: { max_position_embeddings: 131_072, num_key_value_heads: 2, rms_norm_eps: 1e-5, rope_theta: 500_000 },
    settings: [...decoderSettings(), ...headSizeSettings({ default: defaultHeadSize })],
    assumes: { ...SILU, use_bias: [false] },
    layoutKeys: ['use_bias'],
    rules: (config) => plainDecoder(config, [...plainAttention(config), ...feedForward(config)]),
    extras: (config) => ropeExtras(ropeParameters(config), headSize(config), yarnScalings()),
    fromGguf: yarnRopeFromGguf,
  },
  mlx: { ...DENSE_MLX, ignores: ['rope_scaling'], config: () => ({ use_bias: false }) },
};

const EXPERTS: ExpertNaming = {
  count: 'moe_num_experts',
  used: 'moe_k',
  bias: ['moe_statics.e_score_correction_bias', 'gate.moe_statics.e_score_correction_bias'],
};

function sharedWidth(config: Config): number {
  return config.number('moe_num_shared_experts') * config.size('moe_intermediate_size');
}

function moeRules(config: Config): Rule[] {
  // mlx-lm saves the model without this bias, and the others then take zeros.
  const bias = optional({ ...selectionBias(config, EXPERTS), shapes: [[1, config.size('moe_num_experts')]] });
  const experts = [...routedExperts(config, EXPERTS), bias, ...sharedExperts(config, sharedWidth(config))];
  const common = [
    ...plainAttention(config),
    ...norms(config, { input_layernorm: 'attn_norm', post_attention_layernorm: 'ffn_norm' }),
  ];
  const leading = config.number('moe_layer_start_index');
  const layers = inEachLayer(config, (layer) => [...common, ...(layer < leading ? feedForward(config) : experts)]);
  return [...outerRules(config), ...layers];
}

function moeExtras(config: Config): GgufExtra[] {
  const metadata: MetadataEntry[] = [['interleave_moe_layer_step', 'uint32', 1]];
  if (sharedWidth(config) > 0) metadata.push([SHARED_WIDTH.gguf, 'uint32', sharedWidth(config)]);
  return [...ropeExtras(ropeParameters(config), headSize(config), yarnScalings()), { metadata }];
}

function moeFromGguf(model: StoredModel): JsonObject {
  const step = model.stored.size('interleave_moe_layer_step', 1);
  if (step !== 1)
    throw inexpressible(model.stored, `has interleave_moe_layer_step = ${step} with experts in every layer`);
  return yarnRopeFromGguf(model);
}

/** Any index from the last layer's on says that no dense layer follows the experts, and so does -1. */
function endIndices(config: Config): unknown[] {
  const last = config.size('num_hidden_layers') - 1;
  return [last, -1, Math.max(last, Number(config.get('moe_layer_end_index') ?? last))];
}

export const ernie45Moe: Architecture = {
  ...ernie45,
  label: 'ERNIE 4.5 MoE',
  modelTypes: ['ernie4_5_moe'],
  className: 'Ernie4_5_MoeForCausalLM',
  gguf: 'ernie4_5-moe',
  text: {
    ...ernie45.text,
    drops: [
      ...DECODER.drops,
      { pattern: /(^|\.)mtp_\w+\.\d+\./, reason: 'multi-token prediction, which no runtime runs for this model' },
    ],
    defaults: {
      ...ernie45.text.defaults,
      num_key_value_heads: 4,
      moe_k: 6,
      moe_intermediate_size: 1536,
      moe_num_shared_experts: 2,
      moe_layer_start_index: 1,
      moe_use_aux_free: true,
    },
    settings: [
      ...DECODER.settings,
      ...expertSettings(64, EXPERTS),
      EXPERT_WIDTH,
      sharedCount('moe_num_shared_experts'),
      leadingDense('moe_layer_start_index'),
    ],
    assumes: {
      ...ernie45.text.assumes,
      moe_gate_act: ['softmax'],
      moe_layer_interval: [1],
      moe_layer_end_index: endIndices,
    },
    layoutKeys: ['use_bias', 'moe_layer_interval', 'moe_layer_end_index'],
    reads: wordsIn('moe_capacity moe_gate moe_norm_min num_nextn_predict_layers multi_token_pred_lambda'),
    rules: moeRules,
    extras: moeExtras,
    impliedSettings: (stored) => ({ moe_num_shared_experts: sharedCountFromGguf(stored, 0) }),
    fromGguf: moeFromGguf,
  },
  mlx: {
    order: [...ATTENTION_ORDER, ...FEED_FORWARD_ORDER, ...EXPERT_ORDER, ...sharedOrder(), ...NORM_ORDER],
    ignores: ['rope_scaling'],
    // mlx-lm passes over the selection bias, which this key stands for.
    assumes: { moe_use_aux_free: [false] },
    follows: ['moe_gate_act'],
    config: (settings) => ({ use_bias: false, moe_layer_end_index: settings.size('num_hidden_layers') - 1 }),
  },
};
