// Granite 4. One `model_type` has models with and without Mamba-2, and with and without experts. In GGUF, those without
// Mamba-2 go by the names of Granite 3.

import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import {
  GRANITE_ROPE_KEY,
  granite,
  graniteAttention,
  graniteExperts,
  graniteRope,
  unsetMultipliers,
} from './granite.js';
import { LLAMA_ROPE_TYPES } from './llama.js';
import type { Architecture, GgufExtra, StoredModel, TextModel } from './shared/architecture.js';
import { hasBiases } from './shared/biases.js';
import { count, norms, outerRules } from './shared/decoder.js';
import { keyHeadsExtra, keyHeadsFromGguf } from './shared/hybrid.js';
import { inEachLayer, layerKinds } from './shared/layers.js';
import {
  FREE_TIME_STEP,
  impliedByMamba,
  MAMBA_DEFAULTS,
  MAMBA_IDLE_KEYS,
  MAMBA_IN_MLX,
  MAMBA_KEYS,
  MAMBA_ORDER,
  mambaMixer,
  mambaSettings,
  mambaWidthExtra,
  NO_TIME_STEP_LIMIT,
  UNLIMITED_CONTEXT,
} from './shared/mamba.js';
import { ATTENTION_ORDER, EXPERT_ORDER, FEED_FORWARD_ORDER } from './shared/mlx.js';
import { ropeFromGguf } from './shared/rope-from-gguf.js';
import { countOrZero } from './shared/router.js';
import { alsoInMlxAs, type Rule, split, under, weight } from './shared/rules.js';

const SHARED_WIDTH_KEY = 'expert_shared_feed_forward_length';

function attendingLayers(config: Config): boolean[] {
  const spellings = { attention: true, full_attention: true, mamba: false, linear_attention: false };
  return layerKinds(config, 'layer_types', spellings, () => false);
}

const hasMamba = (config: Config): boolean => attendingLayers(config).includes(false);
const hasExperts = (config: Config): boolean => config.number('num_local_experts', 8) > 0;
const hasRope = (config: Config): boolean => config.get('position_embedding_type') === 'rope';
const mambaWidth = (config: Config): number => config.size('mamba_expand') * config.size('hidden_size');

const layerTypesOf = (attends: readonly boolean[]): string[] => attends.map((each) => (each ? 'attention' : 'mamba'));

/** With no experts beside it, it is a plain feed-forward block to llama.cpp and mlx-lm. */
function sharedFeedForward(config: Config): Rule[] {
  const hidden = config.size('hidden_size');
  const inner = config.size('shared_intermediate_size');
  const isAlone = !hasExperts(config);
  const suffix = isAlone ? '' : '_shexp';
  const input = weight('feed-forward', 'shared_mlp.input_linear', '', [2 * inner, hidden]);
  const output = weight('feed-forward', 'shared_mlp.output_linear', `ffn_down${suffix}`, [hidden, inner]);
  const names = {
    gguf: [`ffn_gate${suffix}.weight`, `ffn_up${suffix}.weight`],
    mlx: isAlone ? ['mlp.gate_proj.weight', 'mlp.up_proj.weight'] : undefined,
  };
  return [
    split(input, [{ kind: 'split', axis: 0, sizes: [inner, inner] }], names),
    isAlone ? alsoInMlxAs(output, 'mlp.down_proj.weight') : output,
  ];
}

function rules(config: Config): Rule[] {
  const attends = attendingLayers(config);
  return [
    ...outerRules(config),
    ...inEachLayer(config, (layer) => [
      ...norms(config, { input_layernorm: 'attn_norm', post_attention_layernorm: 'ffn_norm' }),
      ...(attends[layer]
        ? graniteAttention(config)
        : under('mamba.', '', mambaMixer(config, MAMBA_KEYS, mambaWidth(config)))),
      ...(hasExperts(config) ? graniteExperts(config) : []),
      ...sharedFeedForward(config),
    ]),
  ];
}

function extras(config: Config): GgufExtra[] {
  return [
    ...graniteRope(config),
    { metadata: [[GRANITE_ROPE_KEY, 'bool', hasRope(config)], ...(hasRope(config) ? [] : [UNLIMITED_CONTEXT])] },
    keyHeadsExtra(config, attendingLayers(config)),
    mambaWidthExtra(mambaWidth(config)),
  ];
}

function impliedSettings(stored: Config): JsonObject {
  const { count: heads, hasModule: attends } = keyHeadsFromGguf(stored);
  const sharedKey = stored.get('expert_count') ? SHARED_WIDTH_KEY : 'feed_forward_length';
  return {
    ...unsetMultipliers(stored),
    ...impliedByMamba(stored, MAMBA_KEYS),
    mamba_expand: stored.size('ssm.inner_size') / stored.size('embedding_length'),
    layer_types: layerTypesOf(attends),
    num_key_value_heads: heads,
    shared_intermediate_size: stored.size(sharedKey),
    position_embedding_type: stored.flag(GRANITE_ROPE_KEY, true) ? 'rope' : 'nope',
  };
}

function fromGguf(model: StoredModel): JsonObject {
  return {
    ...ropeFromGguf(model, LLAMA_ROPE_TYPES),
    attention_bias: hasBiases(model, 'self_attn'),
    time_step_limit: undefined,
  };
}

/** Without experts, transformers has no use for `intermediate_size`, and the others take it for the shared width. */
function feedForwardWidth(config: Config): number {
  return config.size(hasExperts(config) ? 'intermediate_size' : 'shared_intermediate_size');
}

function mlxConfig(settings: Config): JsonObject {
  return {
    ...(hasMamba(settings) && !settings.has('time_step_limit') && NO_TIME_STEP_LIMIT),
    intermediate_size: settings.size('intermediate_size'),
    layer_types: layerTypesOf(attendingLayers(settings)),
    position_embedding_type: hasRope(settings) ? 'rope' : 'nope',
    attention_bias: settings.flag('attention_bias', false),
    mamba_d_head: Math.floor(mambaWidth(settings) / settings.size(MAMBA_KEYS.heads)),
    mamba_conv_bias: settings.flag('mamba_conv_bias', true),
    mamba_proj_bias: false,
  };
}

const TEXT: TextModel = {
  ...granite.text,
  defaults: {
    ...granite.text.defaults,
    ...MAMBA_DEFAULTS,
    num_local_experts: 8,
    num_experts_per_tok: 2,
    shared_intermediate_size: 1024,
    position_embedding_type: 'nope',
  },
  settings: [
    count('intermediate_size', 'feed_forward_length', { resolve: feedForwardWidth }),
    ...granite.text.settings,
    countOrZero('num_local_experts', 'expert_count'),
    count('num_experts_per_tok', 'expert_used_count', {
      resolve: (config) => (hasExperts(config) ? config.size('num_experts_per_tok') : 0),
      whenAbsent: 0,
    }),
    count('shared_intermediate_size', SHARED_WIDTH_KEY, { optional: true }),
    ...mambaSettings(MAMBA_KEYS),
  ],
  assumes: { ...granite.text.assumes, normalization_function: ['rmsnorm'] },
  reads: [...MAMBA_IDLE_KEYS, 'attention_bias', 'layer_types', 'mamba_d_head', 'time_step_limit'],
  rules,
  extras,
  impliedSettings,
  fromGguf,
};

export const granite4Hybrid: Architecture = {
  label: 'Granite 4',
  modelTypes: ['granitemoehybrid'],
  className: 'GraniteMoeHybridForCausalLM',
  gguf: 'granitehybrid',
  text: {
    ...TEXT,
    assumes: {
      ...TEXT.assumes,
      ...FREE_TIME_STEP,
      mamba_expand: [2],
      // llama.cpp normalizes each group apart, and transformers all together.
      mamba_n_groups: [1],
      mamba_conv_bias: [true],
      mamba_proj_bias: [false],
    },
    layoutKeys: ['mamba_proj_bias'],
  },
  mlx: {
    ...MAMBA_IN_MLX,
    order: [
      ...['input_layernorm', ...MAMBA_ORDER, ...ATTENTION_ORDER, 'input_linear', 'output_linear'],
      ...[...EXPERT_ORDER, 'router', ...FEED_FORWARD_ORDER, 'post_attention_layernorm'],
    ],
    preciseRoles: ['router'],
    ignores: ['rope_scaling'],
    follows: ['time_step_limit', 'mamba_expand', 'mamba_n_groups', 'mamba_conv_bias'],
    config: mlxConfig,
  },
};

/** The converter writes Mamba's settings for every Granite 4, and for no other Granite. */
const isGranite4 = (stored: Config): boolean => stored.has('ssm.inner_size');

export const granite4Dense: Architecture = {
  ...granite4Hybrid,
  gguf: 'granite',
  fitsConfig: (config) => !hasMamba(config) && !hasExperts(config),
  fitsGguf: isGranite4,
  text: TEXT,
};

export const granite4Moe: Architecture = {
  ...granite4Hybrid,
  gguf: 'granitemoe',
  fitsConfig: (config) => !hasMamba(config) && hasExperts(config),
  fitsGguf: isGranite4,
  text: { ...TEXT, assumes: { ...TEXT.assumes, position_embedding_type: ['rope'] } },
};
