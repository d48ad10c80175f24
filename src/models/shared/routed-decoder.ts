// A decoder whose first layers are dense, and whose others have routed and shared experts, under DeepSeek's keys.

import type { Config } from '../../text/config.js';
import type { Setting } from './architecture.js';
import { count, feedForward, norms, outerRules } from './decoder.js';
import {
  EXPERT_WIDTH,
  type ExpertNaming,
  expertSettings,
  routedExperts,
  selectionBias,
  sharedExperts,
} from './experts.js';
import { inEachLayer } from './layers.js';
import { NORM_ORDER } from './mlx.js';
import { appendedMtpRules } from './mtp.js';
import { groupSettings, leadingDense, weightNorm, weightScale } from './router.js';
import type { Rule } from './rules.js';

export const ROUTED_NAMING: ExpertNaming = { count: 'n_routed_experts' };

/** `defaultCount` is transformers' number of experts. */
export function routedSettings(defaultCount: number): Setting[] {
  return [
    ...expertSettings(defaultCount, ROUTED_NAMING),
    EXPERT_WIDTH,
    count('n_shared_experts', 'expert_shared_count'),
    ...groupSettings(),
    leadingDense(),
    weightScale(),
    weightNorm(),
  ];
}

/** For `reads`: other spellings of those settings, and what only training reads. */
export const ROUTED_KEYS = [
  'num_experts',
  'num_local_experts',
  'mlp_layer_types',
  'aux_loss_alpha',
  'seq_aux',
  'ep_size',
];

/** Experts are scored by a sigmoid, and chosen with a bias. */
export const BIASED_ROUTING = { scoring_func: ['sigmoid'], topk_method: ['noaux_tc'], moe_layer_freq: [1] };

export function biasedExperts(config: Config): Rule[] {
  return [...routedExperts(config, ROUTED_NAMING), selectionBias(config, ROUTED_NAMING)];
}

interface RoutedLayers {
  /** Also asked for the first layer past the model's own, where that predicts further tokens. */
  readonly attention: (layer: number) => readonly Rule[];
  /** The router and the routed experts. */
  readonly experts: readonly Rule[];
  /** GGUF's name for the norm after attention. */
  readonly secondNorm?: string;
  readonly keepsMtp?: boolean;
}

export function routedDecoder(config: Config, layers: RoutedLayers): Rule[] {
  const { attention, experts, secondNorm = 'ffn_norm', keepsMtp } = layers;
  const layerNorms = norms(config, { input_layernorm: 'attn_norm', post_attention_layernorm: secondNorm });
  const shared = sharedExperts(config, config.size('n_shared_experts') * config.size(EXPERT_WIDTH.config));

  function rulesOf(layer: number): Rule[] {
    const isDense = layer < config.number('first_k_dense_replace');
    return [...attention(layer), ...(isDense ? feedForward(config) : [...experts, ...shared]), ...layerNorms];
  }

  const mtp = keepsMtp ? appendedMtpRules(config, rulesOf(config.size('num_hidden_layers'))) : [];
  return [...outerRules(config), ...inEachLayer(config, rulesOf), ...mtp];
}

const MATRICES = ['gate_proj', 'up_proj', 'down_proj'];
const matricesOf = (module: string): string[] => MATRICES.map((matrix) => `${module}.${matrix}`);

/** The order of mlx-lm's modules after attention. */
export const ROUTED_ORDER = [
  ...matricesOf('mlp'),
  ...matricesOf('switch_mlp'),
  'gate.weight',
  'gate',
  ...matricesOf('shared_experts'),
  ...NORM_ORDER,
];
