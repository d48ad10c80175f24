import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { pythonFloat } from '../text/json-document.js';
import type { Architecture, GgufExtra, StoredModel } from './shared/architecture.js';
import { count, DECODER, decoderSettings, feedForward, norms, outerRules, SILU, USUAL_HEAD } from './shared/decoder.js';
import {
  DELTA_ASSUMPTIONS,
  DELTA_SETTINGS,
  deltaAttention,
  deltaExtra,
  deltaLayersFromGguf,
  deltaSection,
} from './shared/delta-attention.js';
import {
  EXPERT_WIDTH,
  type ExpertNaming,
  expertSettings,
  routedExperts,
  selectionBias,
  sharedExperts,
} from './shared/experts.js';
import {
  LATENT_KEYS,
  LATENT_ORDER,
  LATENT_SETTINGS,
  latentAttention,
  latentFromGguf,
  latentSizes,
  rotatedSize,
  unrotatedSize,
} from './shared/latent-attention.js';
import { inEachLayer, layerKinds } from './shared/layers.js';
import { linearLayerTypes } from './shared/linear-attention.js';
import { EXPERT_ORDER, NORM_ORDER } from './shared/mlx.js';
import { DEFAULT_THETA } from './shared/rope.js';
import {
  feedForwardKinds,
  gatingExtra,
  gatingFromGguf,
  groupSettings,
  leadingDense,
  weightScale,
} from './shared/router.js';
import { alsoReadAs, type Rule, ruleName } from './shared/rules.js';

const EXPERTS: ExpertNaming = {
  used: 'num_experts_per_token',
  modules: ['block_sparse_moe', 'mlp'],
  matrices: { gate: 'w1', up: 'w3', down: 'w2' },
  mlx: { module: 'mlp', bias: 'e_score_correction_bias' },
};

/** The published config lists the layers of each kind, counting from one. `layer_types` overrules that. */
function isLinear(config: Config): boolean[] {
  const section = config.section('linear_attn_config');
  const listed = section.has('full_attn_layers') ? section.numbers('full_attn_layers') : undefined;
  const isFull = (layer: number): boolean => listed?.includes(layer + 1) ?? (layer > 0 && layer % 4 === 0);
  return layerKinds(
    config,
    'layer_types',
    { linear_attention: true, full_attention: false },
    (layer) => !isFull(layer),
  );
}

function linearSection(config: Config): JsonObject {
  const numbersOf = (kind: boolean): number[] =>
    isLinear(config).flatMap((each, layer) => (each === kind ? layer + 1 : []));
  return { ...deltaSection(config), full_attn_layers: numbersOf(false), kda_layers: numbersOf(true) };
}

/** transformers 5 saves a dense layer under the name of those with experts. */
function denseFeedForward(config: Config): Rule[] {
  return feedForward(config).map((rule) => alsoReadAs(rule, ruleName(rule).replace('mlp.', 'block_sparse_moe.')));
}

function experts(config: Config): Rule[] {
  const sharedWidth = config.size('num_shared_experts') * config.size('moe_intermediate_size');
  return [
    ...routedExperts(config, EXPERTS),
    selectionBias(config, EXPERTS),
    ...sharedExperts(config, sharedWidth, EXPERTS),
  ];
}

function rules(config: Config): Rule[] {
  const linear = isLinear(config);
  const layerRules = (layer: number): Rule[] => [
    ...(linear[layer] ? deltaAttention(config, (heads) => [1, 1, heads, 1]) : latentAttention(config)),
    ...(layer < config.number('first_k_dense_replace') ? denseFeedForward(config) : experts(config)),
    ...norms(config, { input_layernorm: 'attn_norm', post_attention_layernorm: 'ffn_norm' }),
  ];
  return [...outerRules(config), ...inEachLayer(config, layerRules)];
}

function extras(config: Config): GgufExtra[] {
  // As from llama.cpp's converter, which takes transformers' `head_dim`. The cache holds no values apart from the keys.
  const valueLength = rotatedSize(config) || config.size('kv_lora_rank');
  return [
    latentSizes(config),
    { metadata: [['attention.value_length', 'uint32', valueLength]] },
    deltaExtra(config, isLinear(config)),
    gatingExtra('sigmoid'),
  ];
}

function fromGguf(model: StoredModel): JsonObject {
  const { settings, stored } = model;
  gatingFromGguf(stored, ['sigmoid']);
  return {
    ...latentFromGguf(model),
    linear_attn_config: linearSection(settings),
    mlp_layer_types: feedForwardKinds(settings),
  };
}

/** mlx-lm reads the published keys, and demands a base for the RoPE that this model does not apply. */
function mlxConfig(settings: Config): JsonObject {
  return {
    linear_attn_config: linearSection(settings),
    first_k_dense_replace: settings.number('first_k_dense_replace'),
    num_key_value_heads: settings.size('num_attention_heads'),
    qk_nope_head_dim: unrotatedSize(settings),
    head_dim: settings.number('head_dim', rotatedSize(settings)),
    rope_theta: pythonFloat(settings.number('rope_theta', DEFAULT_THETA)),
  };
}

export const kimiLinear: Architecture = {
  label: 'Kimi Linear',
  modelTypes: ['kimi_linear'],
  className: 'KimiLinearForCausalLM',
  gguf: 'kimi-linear',
  adoptedCode: /(^|--)(modeling|configuration)_kimi\.KimiLinear\w+$/,
  text: {
    ...DECODER,
    unadaptable: /\.(attn_\w+|ssm_\w+)\.weight$|^output\./,
    head: { ...USUAL_HEAD, inGguf: 'needed' },
    defaults: {
      rms_norm_eps: 1e-5,
      kv_lora_rank: 512,
      qk_rope_head_dim: 64,
      v_head_dim: 128,
      moe_intermediate_size: 1024,
      num_experts_per_token: 8,
      num_shared_experts: 1,
      first_k_dense_replace: 1,
      routed_scaling_factor: 2.446,
    },
    settings: [
      ...decoderSettings().filter(({ gguf }) => gguf !== 'context_length' && gguf !== 'attention.head_count_kv'),
      count('model_max_length', 'context_length', {
        default: (config) => config.size('max_position_embeddings', 2 ** 20),
      }),
      ...DELTA_SETTINGS,
      ...LATENT_SETTINGS,
      ...expertSettings(256, EXPERTS),
      ...groupSettings('num_experts', 'num_expert_group'),
      EXPERT_WIDTH,
      count('num_shared_experts', 'expert_shared_count'),
      leadingDense(),
      weightScale(),
    ],
    assumes: {
      ...SILU,
      ...DELTA_ASSUMPTIONS,
      attention_bias: [false],
      q_lora_rank: [null],
      mla_use_nope: [true],
      moe_layer_freq: [1],
      moe_renormalize: [true],
      moe_router_activation_func: ['sigmoid'],
      use_grouped_topk: [true],
      num_nextn_predict_layers: [0],
    },
    layoutKeys: ['attention_bias', 'moe_layer_freq'],
    reads: [...LATENT_KEYS, 'layer_types', 'mlp_layer_types', 'max_position_embeddings', 'num_local_experts'],
    rules,
    extras,
    impliedSettings: (stored) => ({ layer_types: linearLayerTypes(deltaLayersFromGguf(stored)) }),
    fromGguf,
  },
  mlx: {
    order: [
      ...['q_proj', 'k_proj', 'v_proj', 'q_conv', 'k_conv', 'v_conv', 'f_a_proj', 'f_b_proj', 'b_proj'],
      ...['g_a_proj', 'g_b_proj', 'A_log', 'dt_bias', 'o_norm', ...LATENT_ORDER],
      ...['mlp.gate_proj', 'mlp.up_proj', 'mlp.down_proj', ...EXPERT_ORDER, 'e_score_correction_bias'],
      ...['shared_experts.gate_proj', 'shared_experts.up_proj', 'shared_experts.down_proj', ...NORM_ORDER],
    ],
    preciseRoles: ['router'],
    rope: 'none',
    needs: { q_lora_rank: [null] },
    follows: ['moe_renormalize', ...Object.keys(DELTA_ASSUMPTIONS)],
    config: mlxConfig,
  },
};
