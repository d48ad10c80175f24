import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { cohere2 } from './cohere2.js';
import type { Architecture, GgufExtra, MetadataEntry, StoredModel } from './shared/architecture.js';
import { headSize, plainAttention } from './shared/attention.js';
import {
  count,
  feedForward,
  headSizeSettings,
  layerNormSettings,
  norms,
  outerRules,
  USUAL_HEAD,
} from './shared/decoder.js';
import {
  EXPERT_WIDTH,
  type ExpertNaming,
  expertSettings,
  routedExperts,
  SHARED_WIDTH,
  sharedExperts,
} from './shared/experts.js';
import {
  hasFullAttention,
  inEachLayer,
  layerKinds,
  type WindowPattern,
  windowExtra,
  windowFromGguf,
} from './shared/layers.js';
import { APPENDED_MTP, appendedMtpRules } from './shared/mtp.js';
import { ropeExtras, ropeParameters } from './shared/rope.js';
import {
  feedForwardKinds,
  gatingExtra,
  gatingFromGguf,
  gatingOf,
  leadingDense,
  sharedCount,
  sharedCountFromGguf,
} from './shared/router.js';
import type { Rule } from './shared/rules.js';
import { APPENDED_MTP_KEY } from './shared/settings.js';
import { yarnRopeFromGguf, yarnScalings } from './shared/yarn.js';

const EXPERTS: ExpertNaming = { width: 'intermediate_size' };
const DENSE_WIDTH = 'prefix_dense_intermediate_size';
const DENSE_PERIOD = 'prefix_dense_sliding_window_pattern';
const BUILT_IN_WINDOWS: WindowPattern = { period: 4, isFullFirst: true };

function sharedWidth(config: Config): number {
  return config.number('num_shared_experts') * config.size('intermediate_size');
}

/** Attention and the feed-forward block run side by side, after one norm. */
function rules(config: Config): Rule[] {
  const common = [...norms(config, { input_layernorm: 'attn_norm' }), ...plainAttention(config)];
  const dense = feedForward(config, { width: DENSE_WIDTH });
  const experts = [...routedExperts(config, EXPERTS), ...sharedExperts(config, sharedWidth(config))];
  const leading = config.number('first_k_dense_replace');
  const layers = inEachLayer(config, (layer) => [...common, ...(layer < leading ? dense : experts)]);
  return [...outerRules(config), ...layers, ...appendedMtpRules(config, [...common, ...experts])];
}

/** Without `layer_types`, the dense layers and those after them each have a period of their own. */
function sliding(config: Config): boolean[] {
  const leading = config.number('first_k_dense_replace');
  const isFull = (layer: number): boolean =>
    layer < leading
      ? hasFullAttention(layer, config.size(DENSE_PERIOD, 1))
      : hasFullAttention(layer - leading, config.size('sliding_window_pattern', 4));
  return layerKinds(
    config,
    'layer_types',
    { sliding_attention: true, full_attention: false },
    (layer) => !isFull(layer),
  );
}

/** llama.cpp rotates in every dense layer. transformers does so in the full ones only where their period is 1. */
function densePeriods(config: Config): number[] {
  const hasFullDenseLayer = sliding(config).slice(0, config.number('first_k_dense_replace')).includes(false);
  return [hasFullDenseLayer ? 1 : config.size(DENSE_PERIOD, 1)];
}

function extras(config: Config): GgufExtra[] {
  const gating = gatingOf(config, 'expert_selection_fn', 'softmax');
  // transformers takes the softmax of the chosen experts alone, so their weights always sum to one.
  const normalizes = gating === 'softmax' || config.flag('norm_topk_prob', true);
  const metadata: MetadataEntry[] = [['expert_weights_norm', 'bool', normalizes]];
  if (sharedWidth(config) > 0) metadata.push([SHARED_WIDTH.gguf, 'uint32', sharedWidth(config)]);
  return [
    { metadata: [['rope.scaling.type', 'string', 'none']] },
    ...ropeExtras(ropeParameters(config), headSize(config), yarnScalings()),
    windowExtra(config, sliding(config)),
    gatingExtra(gating),
    { metadata },
  ];
}

function fromGguf(model: StoredModel): JsonObject {
  const { settings, stored } = model;
  const { rope_theta, rope_scaling } = yarnRopeFromGguf(model);
  return {
    ...windowFromGguf(model, BUILT_IN_WINDOWS),
    rope_theta,
    rope_parameters: { rope_type: 'default', ...(rope_scaling as JsonObject | null), rope_theta },
    mlp_layer_types: feedForwardKinds(settings),
    expert_selection_fn: gatingFromGguf(stored, ['sigmoid', 'softmax']),
    norm_topk_prob: stored.flag('expert_weights_norm', false),
  };
}

/** Cohere's North. Its norms are RMS norms where the config has their epsilon. */
export const cohere2Moe: Architecture = {
  label: 'Cohere2 MoE',
  modelTypes: ['cohere2_moe'],
  className: 'Cohere2MoeForCausalLM',
  gguf: 'cohere2moe',
  text: {
    ...cohere2.text,
    head: { ...USUAL_HEAD, isTiedByDefault: true },
    defaults: { max_position_embeddings: 8192, head_dim: 128, sliding_window: 4096, num_experts_per_tok: 2 },
    settings: [
      count('intermediate_size', EXPERT_WIDTH.gguf),
      count(DENSE_WIDTH, 'feed_forward_length', { default: (config) => config.size('intermediate_size') }),
      ...layerNormSettings('layer_norm_eps').filter(({ config }) => config !== 'intermediate_size'),
      { config: 'rms_norm_eps', gguf: 'attention.layer_norm_rms_epsilon', type: 'float32', optional: true },
      { config: 'logit_scale', gguf: 'logit_scale', type: 'float32', onLogits: 'multiplies', default: () => 0.0625 },
      ...headSizeSettings(),
      count('head_dim', 'rope.dimension_count'),
      count('vocab_size', 'vocab_size'),
      ...expertSettings(8),
      sharedCount('num_shared_experts'),
      leadingDense(),
    ],
    assumes: {
      ...cohere2.text.assumes,
      head_dim: (config) => [headSize(config)],
      [DENSE_PERIOD]: densePeriods,
      shared_expert_combination_strategy: (config) => (sharedWidth(config) > 0 ? ['average'] : ['average', 'sum']),
    },

    reads: [
      ...(cohere2.text.reads ?? []),
      'mlp_layer_types',
      'expert_selection_fn',
      'norm_topk_prob',
      APPENDED_MTP_KEY,
    ],
    rules,
    extras,
    impliedSettings: (stored) => ({ num_shared_experts: sharedCountFromGguf(stored, 0) }),
    fromGguf,
  },
  mtp: APPENDED_MTP,
};
