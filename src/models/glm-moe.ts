import { WeightsmithError } from '../errors.js';
import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { pythonFloat } from '../text/json-document.js';
import { deepseekV3, deepseekV32, LATENT_MLX, latentExtras } from './deepseek.js';
import type { Architecture, GgufExtra, StoredModel } from './shared/architecture.js';
import { attentionInputs, attentionOutput, headNorms, headSize } from './shared/attention.js';
import { hasBiases, QKV, withBiases } from './shared/biases.js';
import { DECODER, SILU } from './shared/decoder.js';
import { INDEXER_KEYS, indexer, ownIndexers } from './shared/indexer.js';
import { latentAttention } from './shared/latent-attention.js';
import { ATTENTION_ORDER } from './shared/mlx.js';
import { APPENDED_MTP } from './shared/mtp.js';
import { COMMON_SCALINGS, ropeExtras, ropeParameters, rotaryDimensions, type Scalings } from './shared/rope.js';
import { partialRotaryFactor, ropeTheta } from './shared/rope-from-gguf.js';
import {
  BIASED_ROUTING,
  biasedExperts,
  ROUTED_KEYS,
  ROUTED_ORDER,
  routedDecoder,
  routedSettings,
} from './shared/routed-decoder.js';
import { feedForwardKinds, gatingExtra, gatingFromGguf } from './shared/router.js';
import { optional, type Rule } from './shared/rules.js';
import { APPENDED_MTP_KEY, MTP_GGUF_KEY } from './shared/settings.js';
import { yarnScalingFromGguf, yarnScalings } from './shared/yarn.js';

const DEFAULTS = { rms_norm_eps: 1e-5, n_shared_experts: 1, norm_topk_prob: true };

function glm4MoeRules(config: Config): Rule[] {
  const qkNorms = config.flag('use_qk_norm', false) ? headNorms(config) : [];
  const attention = [...withBiases(attentionInputs(config), 'attention_bias'), attentionOutput(config), ...qkNorms];
  return routedDecoder(config, {
    attention: () => attention,
    experts: biasedExperts(config),
    secondNorm: 'post_attention_norm',
    keepsMtp: true,
  });
}

function glm4MoeExtras(config: Config): GgufExtra[] {
  const dimensions = rotaryDimensions(config, headSize(config));
  return [
    { metadata: [['rope.dimension_count', 'uint32', dimensions]] },
    gatingExtra('sigmoid'),
    ...ropeExtras(ropeParameters(config), dimensions, yarnScalings()),
  ];
}

function glm4MoeFromGguf(model: StoredModel): JsonObject {
  gatingFromGguf(model.stored, ['sigmoid']);
  return {
    attention_bias: hasBiases(model, 'self_attn', QKV),
    rope_theta: ropeTheta(model),
    rope_scaling: yarnScalingFromGguf(model),
    partial_rotary_factor: partialRotaryFactor(model),
  };
}

/** GLM-4.5 to 4.7, and Air. */
export const glm4Moe: Architecture = {
  label: 'GLM-4.5',
  modelTypes: ['glm4_moe'],
  className: 'Glm4MoeForCausalLM',
  gguf: 'glm4moe',
  text: {
    ...DECODER,
    defaults: {
      ...DEFAULTS,
      max_position_embeddings: 131_072,
      num_key_value_heads: 8,
      num_experts_per_tok: 8,
      first_k_dense_replace: 1,
      partial_rotary_factor: 0.5,
    },
    settings: [...DECODER.settings, ...routedSettings(128)],
    assumes: { ...SILU, ...BIASED_ROUTING },
    reads: [...ROUTED_KEYS, APPENDED_MTP_KEY, 'num_mtp_layers', 'attention_bias', 'use_qk_norm'],
    impliedSettings: (_, shapeOf) => ({ use_qk_norm: shapeOf('blk.0.attn_q_norm.weight') !== undefined }),
    rules: glm4MoeRules,
    extras: glm4MoeExtras,
    fromGguf: glm4MoeFromGguf,
  },
  mtp: APPENDED_MTP,
  mlx: {
    ...LATENT_MLX,
    order: [...ATTENTION_ORDER, ...ROUTED_ORDER],
    ignores: ['rope_scaling'],
    config: (settings) => ({
      head_dim: headSize(settings),
      use_qk_norm: settings.flag('use_qk_norm', false),
      attention_bias: settings.flag('attention_bias', false),
      partial_rotary_factor: pythonFloat(rotaryDimensions(settings, headSize(settings)) / headSize(settings)),
      ...(ropeParameters(settings).text('rope_type') === 'default' && { rope_scaling: null }),
    }),
  },
};

// GLM-4.7-Flash is DeepSeek V3, whose name it shares in GGUF.

/** llama.cpp knows it by its vocabulary. No other family of that name keeps its layers for multi-token prediction. */
function isFlash(stored: Config): boolean {
  return stored.get('vocab_size') === 154_880 || Boolean(stored.get(MTP_GGUF_KEY));
}

export const glm4MoeLite: Architecture = {
  label: 'GLM-4.7-Flash',
  modelTypes: ['glm4_moe_lite'],
  className: 'Glm4MoeLiteForCausalLM',
  gguf: 'deepseek2',
  fitsGguf: isFlash,
  text: {
    ...deepseekV3.text,
    defaults: {
      ...DEFAULTS,
      max_position_embeddings: 202_752,
      num_experts_per_tok: 4,
      first_k_dense_replace: 1,
      routed_scaling_factor: 1.8,
    },
    rules: (config) =>
      routedDecoder(config, {
        attention: () => latentAttention(config),
        experts: biasedExperts(config),
        keepsMtp: true,
      }),
    fromGguf: (model) => ({ ...deepseekV3.text.fromGguf?.(model), mlp_layer_types: feedForwardKinds(model.settings) }),
  },
  mtp: APPENDED_MTP,
  mlx: LATENT_MLX,
};

// GLM-5 is DeepSeek V3.2, but a layer may take the tokens that the last indexer before it chose.

const INDEXER_TYPES = 'attention.indexer.types';

/** Where a GGUF has no list, llama.cpp tells GLM-5.2, with an indexer in every fourth layer, by its long context. */
function indexersFromGguf(stored: Config): JsonObject {
  const types = stored.get(INDEXER_TYPES);
  if (Array.isArray(types)) return { indexer_types: types.map((isOwn) => (isOwn ? 'full' : 'shared')) };
  return stored.size('context_length') < 2 ** 20 ? {} : { index_topk_freq: 4, index_skip_topk_offset: 3 };
}

function sparseRules(config: Config): Rule[] {
  const isOwn = ownIndexers(config);
  if (!isOwn[0]) throw config.fault('indexer_types', 'a list that begins with "full"');
  const attention = (layer: number): Rule[] => [
    ...latentAttention(config),
    ...(isOwn[layer] ? indexer(config) : indexer(config).map(optional)),
  ];
  return routedDecoder(config, { attention, experts: biasedExperts(config), keepsMtp: true });
}

/** For this family llama.cpp does not read YaRN's multiplier, without which it scales the scores otherwise. */
const SPARSE_SCALINGS: Scalings = new Map([...COMMON_SCALINGS].filter(([type]) => type !== 'yarn'));

function sparseMlxConfig(settings: Config): JsonObject {
  if (ownIndexers(settings).includes(false)) {
    const found = `${settings.location} has indexer_types in which layers share an indexer`;
    throw new WeightsmithError('unsupported', `${found}, but mlx-lm needs one in every layer. GGUF does not.`);
  }
  return { topk_method: 'noaux_tc', scoring_func: 'sigmoid', moe_layer_freq: 1, attention_bias: false };
}

export const glmMoeDsa: Architecture = {
  label: 'GLM-5',
  modelTypes: ['glm_moe_dsa'],
  className: 'GlmMoeDsaForCausalLM',
  gguf: 'glm-dsa',
  text: {
    ...deepseekV32.text,
    defaults: {
      ...DEFAULTS,
      max_position_embeddings: 202_752,
      num_experts_per_tok: 8,
      first_k_dense_replace: 3,
      routed_scaling_factor: 2.5,
    },
    assumes: { ...deepseekV32.text.assumes, indexer_rope_interleave: [true] },
    reads: [...(deepseekV32.text.reads ?? []), ...INDEXER_KEYS, 'index_share_for_mtp_iteration'],
    impliedSettings: indexersFromGguf,
    rules: sparseRules,
    extras: (config) => [
      ...latentExtras(config, 'sigmoid', SPARSE_SCALINGS),
      { metadata: [[INDEXER_TYPES, 'bool', ownIndexers(config)]] },
    ],
    fromGguf: deepseekV32.text.fromGguf,
  },
  mtp: APPENDED_MTP,
  mlx: { ...LATENT_MLX, rope: 'parameters', config: sparseMlxConfig },
};
