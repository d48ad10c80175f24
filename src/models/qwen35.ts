import type { Step } from '../tensor/steps.js';
import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import type { Architecture, GgufExtra, MlxLayout, Setting, StoredModel } from './shared/architecture.js';
import { headSize, normedAttention } from './shared/attention.js';
import {
  count,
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
import { EXPERT_WIDTH, expertSettings, routedExperts } from './shared/experts.js';
import { fullAttentionPeriod, hasFullAttention, layerTypes } from './shared/layers.js';
import { LINEAR_ATTENTION_SETTINGS, linearAttention, linearValueWidth } from './shared/linear-attention.js';
import { ATTENTION_ORDER, EXPERT_ORDER, FEED_FORWARD_ORDER, NORM_ORDER } from './shared/mlx.js';
import { ropeExtras, ropeParameters, rotaryDimensions, sectionExtra, sectionsFromGguf } from './shared/rope.js';
import { partialRotaryFactor, ropeScaling, ropeTheta } from './shared/rope-from-gguf.js';
import { inLayers, layerNumbers, type Rule, under, weight } from './shared/rules.js';
import { MTP_CONFIG_KEY } from './shared/settings.js';

const LAYER_NORMS = { input_layernorm: 'attn_norm', post_attention_layernorm: 'post_attention_norm' };
const MTP_NORMS = { pre_fc_norm_embedding: 'enorm', pre_fc_norm_hidden: 'hnorm', norm: 'shared_head_norm' };

/** The MTP layers follow the model's own as blocks, and the first of them also takes what they share. */
function mtpRules(config: Config, layer: readonly Rule[]): Rule[] {
  if (!config.get(MTP_CONFIG_KEY)) return [];
  const first = config.size('num_hidden_layers');
  const hidden = config.size('hidden_size');
  const shared = [weight('projection', 'fc', 'eh_proj', [hidden, 2 * hidden]), ...norms(config, MTP_NORMS, PLUS_ONE)];
  const numbers = layerNumbers(config, MTP_CONFIG_KEY);
  return [
    ...under('mtp.', `blk.${first}.nextn.`, shared),
    ...numbers.flatMap((number) => under(`mtp.layers.${number}.`, `blk.${first + number}.`, layer)),
  ];
}

function hybridDecoder(config: Config, feedForwardRules: readonly Rule[]): Rule[] {
  const common = [...norms(config, LAYER_NORMS, PLUS_ONE), ...feedForwardRules];
  const fullLayer = [...normedAttention(config, PLUS_ONE, { gated: true }), ...common];
  const linearLayer = [...linearAttention(config), ...common];
  const period = config.size('full_attention_interval');
  const layers = layerNumbers(config, 'num_hidden_layers').flatMap((layer) =>
    inLayers('model.layers', [layer], hasFullAttention(layer, period) ? fullLayer : linearLayer),
  );
  return [...outerRules(config, PLUS_ONE), ...layers, ...mtpRules(config, fullLayer)];
}

const SHARED_EXPERT = { module: 'mlp.shared_expert', suffix: '_shexp', width: 'shared_expert_intermediate_size' };

function sharedExpert(config: Config): Rule[] {
  const shape = [1, config.size('hidden_size')];
  const asVector: Step[] = [{ kind: 'drop-axis', axis: 0 }];
  const gate = weight('shared-expert-gate', 'mlp.shared_expert_gate', 'ffn_gate_inp_shexp', shape, asVector);
  return [gate, ...feedForward(config, SHARED_EXPERT)];
}

function extras(config: Config): GgufExtra[] {
  const rope = ropeParameters(config);
  const dimensions = rotaryDimensions(config, headSize(config));
  return [
    { metadata: [['ssm.inner_size', 'uint32', linearValueWidth(config)]] },
    { metadata: [['rope.dimension_count', 'uint32', dimensions]] },
    ...ropeExtras(rope, dimensions),
    sectionExtra(rope, dimensions),
  ];
}

/** Only transformers 5 has this model, so RoPE goes under its key. */
function fromGguf(model: StoredModel): JsonObject {
  const { settings, stored } = model;
  const width = linearValueWidth(settings);
  if (stored.size('ssm.inner_size', width) !== width) throw stored.fault('ssm.inner_size', String(width));
  return {
    linear_value_head_dim: settings.size('linear_key_head_dim'),
    layer_types: layerTypes(settings, settings.size('full_attention_interval'), 'linear_attention'),
    rope_parameters: {
      rope_type: 'default',
      ...ropeScaling(model),
      rope_theta: ropeTheta(model),
      partial_rotary_factor: partialRotaryFactor(model),
      mrope_section: sectionsFromGguf(stored),
      mrope_interleaved: true,
    },
  };
}

const HYBRID_SETTINGS: readonly Setting[] = [
  ...headSizeSettings(),
  ...LINEAR_ATTENTION_SETTINGS,
  count('full_attention_interval', 'full_attention_interval', {
    resolve: (config) => fullAttentionPeriod(config, 'full_attention_interval', 4),
  }),
];

const CONVOLUTION = /\.linear_attn\.conv1d\.weight$/;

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
    ...['conv1d', 'in_proj_qkv', 'in_proj_z', 'in_proj_b', 'in_proj_a', 'dt_bias', 'A_log', 'norm', 'out_proj'],
    ...ATTENTION_ORDER,
    ...NORM_ORDER,
    ...FEED_FORWARD_ORDER,
    ...EXPERT_ORDER,
    ...['shared_expert.gate_proj', 'shared_expert.down_proj', 'shared_expert.up_proj', 'shared_expert_gate'],
  ],
  rope: 'parameters',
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
    rules: (config) => hybridDecoder(config, feedForward(config)),
    extras,
    fromGguf,
  },
  mtp: { layers: /^(?:model\.|language_model\.)?mtp\.layers\.(\d+)\./ },
  vision: VISION_TOWER,
  mlx: { ...MLX, config: () => ({ model_type: 'qwen3_5' }) },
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
      count(SHARED_EXPERT.width, 'expert_shared_feed_forward_length'),
    ],
    rules: (config) => hybridDecoder(config, [...routedExperts(config), ...sharedExpert(config)]),
  },
  mlx: { ...MLX, preciseRoles: ['router', 'shared-expert-gate'], config: () => ({ model_type: 'qwen3_5_moe' }) },
};
