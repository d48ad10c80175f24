import type { Role } from '../tensor/roles.js';
import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { QWEN3_VLM } from './qwen-vl.js';
import type { Architecture, GgufExtra, MlxLayout, Setting, StoredModel } from './shared/architecture.js';
import { headSize, normedAttention } from './shared/attention.js';
import {
  DECODER,
  decoderSettings,
  feedForward,
  headSizeSettings,
  MULTIMODAL_PREFIXES,
  norms,
  outerRules,
  PLUS_ONE,
  SILU,
  VISION_TOWER,
} from './shared/decoder.js';
import { EXPERT_WIDTH, expertSettings, gatedSharedExpert, routedExperts, SHARED_WIDTH } from './shared/experts.js';
import { inEachLayer } from './shared/layers.js';
import {
  checkRegularInterval,
  groupedLinearAttention,
  LINEAR_ATTENTION_SETTINGS,
  layerTypesFromGguf,
  linearAttention,
  linearAttentionExtra,
  linearAttentionFromGguf,
  linearLayers,
} from './shared/linear-attention.js';
import { ATTENTION_ORDER, EXPERT_ORDER, FEED_FORWARD_ORDER, NORM_ORDER } from './shared/mlx.js';
import { ropeExtras, ropeParameters, rotaryDimensions, sectionExtra, sectionsFromGguf } from './shared/rope.js';
import { partialRotaryFactor, ropeScaling, ropeTheta } from './shared/rope-from-gguf.js';
import { layerNumbers, type Rule, under, weight } from './shared/rules.js';
import { MTP_CONFIG_KEY } from './shared/settings.js';

const LAYER_NORMS = { input_layernorm: 'attn_norm', post_attention_layernorm: 'post_attention_norm' };
const MTP_NORMS = { pre_fc_norm_embedding: 'enorm', pre_fc_norm_hidden: 'hnorm', norm: 'shared_head_norm' };

/** The MTP layers follow the model's own as blocks, and the first of them also takes what they share. */
export function mtpRules(config: Config, shared: readonly Rule[], layer: readonly Rule[]): Rule[] {
  if (!config.get(MTP_CONFIG_KEY)) return [];
  const first = config.size('num_hidden_layers');
  const numbers = layerNumbers(config, MTP_CONFIG_KEY);
  return [
    ...under('mtp.', `blk.${first}.nextn.`, shared),
    ...numbers.flatMap((number) => under(`mtp.layers.${number}.`, `blk.${first + number}.`, layer)),
  ];
}

function hybridDecoder(config: Config, linearRules: readonly Rule[], feedForwardRules: readonly Rule[]): Rule[] {
  const hidden = config.size('hidden_size');
  const common = [...norms(config, LAYER_NORMS, PLUS_ONE), ...feedForwardRules];
  const fullLayer = [...normedAttention(config, PLUS_ONE, { gated: true }), ...common];
  const linear = linearLayers(config);
  const shared = [weight('projection', 'fc', 'eh_proj', [hidden, 2 * hidden]), ...norms(config, MTP_NORMS, PLUS_ONE)];
  return [
    ...outerRules(config, PLUS_ONE),
    ...inEachLayer(config, (layer) => (linear[layer] ? [...linearRules, ...common] : fullLayer)),
    ...mtpRules(config, shared, fullLayer),
  ];
}

function experts(config: Config): Rule[] {
  return [...routedExperts(config), ...gatedSharedExpert(config)];
}

function plainExtras(config: Config): GgufExtra[] {
  const dimensions = rotaryDimensions(config, headSize(config));
  return [
    linearAttentionExtra(config),
    { metadata: [['rope.dimension_count', 'uint32', dimensions]] },
    ...ropeExtras(ropeParameters(config), dimensions),
  ];
}

export function multimodalExtras(config: Config): GgufExtra[] {
  return [...plainExtras(config), sectionExtra(ropeParameters(config), rotaryDimensions(config, headSize(config)))];
}

/** Only transformers 5 has these models, so RoPE goes under its key. */
export function multimodalFromGguf(model: StoredModel): JsonObject {
  return {
    ...linearAttentionFromGguf(model),
    rope_parameters: {
      rope_type: 'default',
      ...ropeScaling(model),
      rope_theta: ropeTheta(model),
      partial_rotary_factor: partialRotaryFactor(model),
      mrope_section: sectionsFromGguf(model.stored),
      mrope_interleaved: true,
    },
  };
}

const HYBRID_SETTINGS: readonly Setting[] = [...headSizeSettings(), ...LINEAR_ATTENTION_SETTINGS];

function mlxConfig(settings: Config, modelType: string): JsonObject {
  checkRegularInterval(settings);
  return { model_type: modelType, full_attention_interval: settings.size('full_attention_interval') };
}

const CONVOLUTION = /\.linear_attn\.conv1d\.weight$/;

const GATES: readonly Role[] = ['router', 'shared-expert-gate'];

const MLX: MlxLayout = {
  rename: (name) => (name.startsWith('mtp.') ? name : `language_model.${name}`),
  steps: [
    {
      pattern: CONVOLUTION,
      steps: [
        { kind: 'drop-axis', axis: 1 },
        { kind: 'add-axis', axis: 2 },
      ],
    },
    { pattern: /(_layernorm|\.[qk]_norm|^model\.norm|^mtp\.norm|^mtp\.pre_fc_norm_\w+)\.weight$/, steps: PLUS_ONE },
  ],
  // Nothing else shows whether the norms already hold their +1.
  sign: { pattern: CONVOLUTION, hasShape: ([, middle, last]) => middle !== 1 && last === 1 },
  order: [
    ...['conv1d', 'in_proj_qkvz', 'in_proj_ba', 'in_proj_qkv', 'in_proj_z', 'in_proj_b', 'in_proj_a'],
    ...['dt_bias', 'A_log', 'norm', 'out_proj'],
    ...ATTENTION_ORDER,
    ...NORM_ORDER,
    ...FEED_FORWARD_ORDER,
    ...EXPERT_ORDER,
    ...['shared_expert.gate_proj', 'shared_expert.down_proj', 'shared_expert.up_proj', 'shared_expert_gate'],
  ],
  rope: 'parameters',
  vlm: {
    ...QWEN3_VLM,
    modelTypes: ['qwen3_5', 'qwen3_5_moe'],
    defaults: { ...QWEN3_VLM.defaults, vision_start_token_id: 248_053, vision_end_token_id: 248_054 },
    config(settings) {
      const rope = ropeParameters(settings);
      return { text_config: { rope_parameters: { mrope_section: rope.numbers('mrope_section', [11, 11, 10]) } } };
    },
  },
};

export const qwen35: Architecture = {
  label: 'Qwen3.5',
  modelTypes: ['qwen3_5', 'qwen3_5_text'],
  className: 'Qwen3_5ForCausalLM',
  gguf: 'qwen35',
  text: {
    ...DECODER,
    prefixes: [...MULTIMODAL_PREFIXES, ['model.mtp.', 'mtp.']],
    defaults: { max_position_embeddings: 32_768, num_key_value_heads: 4, head_dim: 256, partial_rotary_factor: 0.25 },
    settings: [...decoderSettings(), ...HYBRID_SETTINGS],
    assumes: { ...SILU, attention_bias: [false], attn_output_gate: [true], output_gate_type: ['swish', 'silu'] },
    layoutKeys: ['attention_bias'],
    reads: ['layer_types', 'linear_value_head_dim', 'num_local_experts', MTP_CONFIG_KEY],
    rules: (config) => hybridDecoder(config, linearAttention(config), feedForward(config)),
    extras: multimodalExtras,
    impliedSettings: layerTypesFromGguf,
    fromGguf: multimodalFromGguf,
  },
  mtp: { layers: /^(?:model\.|language_model\.)?mtp\.layers\.(\d+)\./ },
  vision: VISION_TOWER,
  tokenizer: { className: 'Qwen3_5Tokenizer' },
  mlx: { ...MLX, config: (settings) => mlxConfig(settings, 'qwen3_5') },
};

export const qwen35Moe: Architecture = {
  ...qwen35,
  label: 'Qwen3.5-MoE',
  modelTypes: ['qwen3_5_moe', 'qwen3_5_moe_text'],
  className: 'Qwen3_5MoeForCausalLM',
  gguf: 'qwen35moe',
  text: {
    ...qwen35.text,
    defaults: {
      ...qwen35.text.defaults,
      num_key_value_heads: 2,
      num_experts_per_tok: 8,
      moe_intermediate_size: 512,
      shared_expert_intermediate_size: 512,
    },
    settings: [
      ...decoderSettings({ optional: true }),
      ...HYBRID_SETTINGS,
      ...expertSettings(256),
      EXPERT_WIDTH,
      SHARED_WIDTH,
    ],
    reads: [...(qwen35.text.reads ?? []), 'norm_topk_prob'],
    rules: (config) => hybridDecoder(config, linearAttention(config), experts(config)),
  },
  mlx: {
    ...MLX,
    preciseRoles: GATES,
    config: (settings) => ({
      ...mlxConfig(settings, 'qwen3_5_moe'),
      // transformers always normalizes, and mlx-lm follows this key.
      ...(settings.has('norm_topk_prob') && { norm_topk_prob: true }),
    }),
  },
};

/** Qwen3-Next and Qwen3-Coder-Next, from which Qwen3.5 descends. */
export const qwen3Next: Architecture = {
  label: 'Qwen3-Next',
  modelTypes: ['qwen3_next'],
  className: 'Qwen3NextForCausalLM',
  gguf: 'qwen3next',
  text: {
    ...qwen35Moe.text,
    defaults: { ...qwen35Moe.text.defaults, intermediate_size: 5632, num_experts_per_tok: 10 },
    settings: [...decoderSettings(), ...HYBRID_SETTINGS, ...expertSettings(512), EXPERT_WIDTH, SHARED_WIDTH],
    assumes: {
      ...SILU,
      attention_bias: [false],
      norm_topk_prob: [true],
      decoder_sparse_step: [1],
      mlp_only_layers: [[]],
    },
    layoutKeys: ['attention_bias', 'decoder_sparse_step', 'mlp_only_layers'],
    rules: (config) => hybridDecoder(config, groupedLinearAttention(config), experts(config)),
    extras: plainExtras,
    fromGguf: (model) => ({
      ...linearAttentionFromGguf(model),
      rope_theta: ropeTheta(model),
      rope_scaling: ropeScaling(model),
      partial_rotary_factor: partialRotaryFactor(model),
    }),
  },
  mtp: qwen35.mtp,
  tokenizer: { className: 'Qwen2Tokenizer' },
  mlx: {
    ...MLX,
    rename: undefined,
    rope: undefined,
    preciseRoles: GATES,
    follows: ['norm_topk_prob'],
    config: (settings) => ({
      ...mlxConfig(settings, 'qwen3_next'),
      linear_value_head_dim: settings.size('linear_key_head_dim'),
      partial_rotary_factor: ropeParameters(settings).number(
        'partial_rotary_factor',
        settings.number('partial_rotary_factor'),
      ),
      norm_topk_prob: settings.flag('norm_topk_prob', true),
      decoder_sparse_step: 1,
      mlp_only_layers: [],
    }),
  },
};
