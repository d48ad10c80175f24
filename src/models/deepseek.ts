import { WeightsmithError } from '../errors.js';
import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { pythonFloat } from '../text/json-document.js';
import type { Architecture, GgufExtra, MlxLayout, Setting, StoredModel } from './shared/architecture.js';
import { count, DECODER, decoderSettings, MULTIMODAL_PREFIXES, SILU } from './shared/decoder.js';
import { routedExperts } from './shared/experts.js';
import { INDEXER_ORDER, INDEXER_SETTINGS, indexer } from './shared/indexer.js';
import {
  LATENT_KEYS,
  LATENT_ORDER,
  LATENT_SETTINGS,
  latentAttention,
  latentFromGguf,
  latentSizes,
} from './shared/latent-attention.js';
import { APPENDED_MTP, DROPPED_MTP } from './shared/mtp.js';
import { ropeExtras, ropeParameters, type Scalings } from './shared/rope.js';
import { inexpressible, ropeTheta } from './shared/rope-from-gguf.js';
import {
  BIASED_ROUTING,
  biasedExperts,
  ROUTED_KEYS,
  ROUTED_NAMING,
  ROUTED_ORDER,
  routedDecoder,
  routedSettings,
} from './shared/routed-decoder.js';
import { type Gating, gatingExtra, gatingFromGguf } from './shared/router.js';
import { APPENDED_MTP_KEY } from './shared/settings.js';
import { type YarnReading, yarnScalingFromGguf, yarnScalings } from './shared/yarn.js';

/** llama.cpp tells the small models, whose queries have no rank, by their depth. */
function isLite(config: Config): boolean {
  const layers = config.size('num_hidden_layers');
  return layers === 26 || layers === 27 || (layers === 48 && config.size('vocab_size') === 128_256);
}

export function checkQueryRank(config: Config): void {
  if (isLite(config) !== config.has('q_lora_rank')) return;
  const rank = JSON.stringify(config.get('q_lora_rank') ?? null);
  const found = `${config.location} has q_lora_rank = ${rank} and ${config.size('num_hidden_layers')} layers`;
  const rule = 'llama.cpp takes queries without a rank for 26 or 27 layers, and with one for other depths';
  throw new WeightsmithError('unsupported', `${found}, but ${rule}.`);
}

export function latentExtras(config: Config, gating: Gating, scalings: Scalings): GgufExtra[] {
  return [
    { metadata: [['attention.head_count_kv', 'uint32', 1]] },
    latentSizes(config),
    gatingExtra(gating),
    ...ropeExtras(ropeParameters(config), config.size('qk_rope_head_dim'), scalings),
  ];
}

const YARN: YarnReading = { logMultiplier: 'latent-cancelled' };

function extras(config: Config, gating: Gating): GgufExtra[] {
  checkQueryRank(config);
  return latentExtras(config, gating, yarnScalings(YARN));
}

function fromGguf(model: StoredModel, gating: Gating, yarn = YARN): JsonObject {
  gatingFromGguf(model.stored, [gating]);
  return { ...latentFromGguf(model), rope_theta: ropeTheta(model), rope_scaling: yarnScalingFromGguf(model, yarn) };
}

/** A GGUF's count of key heads is not the model's, which always has one for each query. */
const LATENT_DECODER_SETTINGS: readonly Setting[] = [
  ...decoderSettings().filter(({ config }) => config !== 'num_key_value_heads'),
  count('vocab_size', 'vocab_size'),
  ...LATENT_SETTINGS,
];

export const LATENT_ASSUMPTIONS = { ...SILU, attention_bias: [false], mlp_bias: [false], rope_interleave: [true] };

export const LATENT_MLX: MlxLayout = {
  order: [...LATENT_ORDER, ...INDEXER_ORDER, ...ROUTED_ORDER],
  head: 'needed',
  floatRoles: ['router'],
};

/** With Kimi K2, which is the same but for its sizes and its tokenizer. */
export const deepseekV3: Architecture = {
  label: 'DeepSeek V3',
  modelTypes: ['deepseek_v3', 'kimi_k2'],
  wrappers: ['kimi_k25'],
  className: 'DeepseekV3ForCausalLM',
  gguf: 'deepseek2',
  adoptedCode: /(^|--)(modeling|configuration)_(deepseek\.DeepseekV[23]|kimi_k25\.KimiK25)\w+$/,
  text: {
    ...DECODER,
    unadaptable: /\.(attn_(q|q_[ab]|kv_a_mqa|(k|v|kv)_b)|indexer\.\w+)\.weight$|^output\./,
    // transformers 5.17 saves Kimi K2.5's layers under the name of its tower's.
    prefixes: [...MULTIMODAL_PREFIXES, ['language_model.model.blocks.', 'model.layers.']],
    defaults: {
      max_position_embeddings: 4096,
      n_shared_experts: 1,
      num_experts_per_tok: 8,
      n_group: 8,
      topk_group: 4,
      first_k_dense_replace: 3,
      routed_scaling_factor: 2.5,
      norm_topk_prob: true,
    },
    settings: [...LATENT_DECODER_SETTINGS, ...routedSettings(256)],
    assumes: { ...LATENT_ASSUMPTIONS, ...BIASED_ROUTING },
    layoutKeys: ['attention_bias', 'mlp_bias', 'moe_layer_freq'],
    reads: [...LATENT_KEYS, ...ROUTED_KEYS, APPENDED_MTP_KEY, 'num_mtp_layers'],
    rules: (config) =>
      routedDecoder(config, { attention: () => latentAttention(config), experts: biasedExperts(config) }),
    extras: (config) => extras(config, 'sigmoid'),
    fromGguf: (model) => fromGguf(model, 'sigmoid'),
  },
  mtp: DROPPED_MTP,
  publishedAs: 'fp8',
  vision: { tensors: /^(model\.)?(vision_tower|mm_projector|multi_modal_projector)\./ },
  mlx: LATENT_MLX,
};

// DeepSeek V2 scores its experts by a softmax, with no bias.

const isGrouped = (config: Config): boolean => config.get('topk_method') === 'group_limited_greedy';

/** Other methods pass over the groups, and transformers never makes the weights sum to one. */
const V2_SETTINGS = deepseekV3.text.settings
  .filter(({ config }) => config !== 'norm_topk_prob')
  .map((setting): Setting => {
    const { config: key, resolve } = setting;
    return key === 'n_group' && resolve
      ? { ...setting, resolve: (config) => (isGrouped(config) ? resolve(config) : 1) }
      : setting;
  });

function v2FromGguf(model: StoredModel): JsonObject {
  if (model.stored.flag('expert_weights_norm', false)) {
    throw inexpressible(model.stored, "makes a softmax's chosen scores sum to one");
  }
  return { ...fromGguf(model, 'softmax'), topk_method: model.settings.text('topk_method') };
}

/** mlx-lm always runs YaRN, which does nothing with this factor. */
const NO_STRETCH = { type: 'yarn', rope_type: 'yarn', factor: pythonFloat(1) };

export const deepseekV2: Architecture = {
  label: 'DeepSeek V2',
  modelTypes: ['deepseek_v2'],
  className: 'DeepseekV2ForCausalLM',
  gguf: 'deepseek2',
  fitsGguf: (stored) => gatingFromGguf(stored, ['softmax', 'sigmoid']) === 'softmax',
  adoptedCode: deepseekV3.adoptedCode,
  text: {
    ...deepseekV3.text,
    defaults: { max_position_embeddings: 2048, n_shared_experts: 2, topk_method: 'greedy' },
    settings: V2_SETTINGS,
    assumes: {
      ...LATENT_ASSUMPTIONS,
      scoring_func: ['softmax'],
      norm_topk_prob: [false],
      moe_layer_freq: [1],
      // A group counts by its best score in this model, and by its two best in llama.cpp.
      topk_method: (config) => (config.size('n_group') > 1 ? ['greedy'] : ['greedy', 'group_limited_greedy']),
    },
    impliedSettings: (stored) => ({
      topk_method: stored.number('expert_group_count', 1) > 1 ? 'group_limited_greedy' : 'greedy',
    }),
    rules: (config) =>
      routedDecoder(config, {
        attention: () => latentAttention(config, ['mlx']),
        experts: routedExperts(config, ROUTED_NAMING),
      }),
    extras: (config) => extras(config, 'softmax'),
    fromGguf: v2FromGguf,
  },
  mlx: {
    ...LATENT_MLX,
    follows: ['topk_method'],
    assumes: { 'rope_scaling.type': ['yarn'], 'rope_parameters.rope_type': ['yarn', 'default'] },
    config: (settings) =>
      ropeParameters(settings).text('rope_type') === 'default' ? { rope_scaling: NO_STRETCH } : {},
  },
};

// DeepSeek V3.2 is V3 with sparse attention.

const V32_YARN: YarnReading = { logMultiplier: 'latent' };

export const deepseekV32: Architecture = {
  label: 'DeepSeek V3.2',
  modelTypes: ['deepseek_v32'],
  className: 'DeepseekV32ForCausalLM',
  gguf: 'deepseek32',
  text: {
    ...deepseekV3.text,
    defaults: { ...deepseekV3.text.defaults, max_position_embeddings: 163_840 },
    settings: [...deepseekV3.text.settings, ...INDEXER_SETTINGS],
    assumes: { ...deepseekV3.text.assumes, indexer_rope_interleave: [false] },
    reads: [...(deepseekV3.text.reads ?? []), 'layer_types'],
    rules: (config) =>
      routedDecoder(config, {
        attention: () => [...latentAttention(config), ...indexer(config)],
        experts: biasedExperts(config),
        keepsMtp: true,
      }),
    extras: (config) => latentExtras(config, 'sigmoid', yarnScalings(V32_YARN)),
    fromGguf: (model) => fromGguf(model, 'sigmoid', V32_YARN),
  },
  mtp: APPENDED_MTP,
  publishedAs: 'fp8',
  mlx: LATENT_MLX,
};
