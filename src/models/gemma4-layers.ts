// Gemma 4's layers differ by kind. Those that see the whole text have larger heads and may take their keys for values,
// and the last layers may use the keys and values of earlier ones.

import { WeightsmithError } from '../errors.js';
import type { Config } from '../text/config.js';
import { SANDWICH_NORMS } from './gemma3.js';
import { normedAttention } from './shared/attention.js';
import { feedForward, norms, outerRules } from './shared/decoder.js';
import { type FusedNaming, fusedExperts } from './shared/fused-experts.js';
import { inEachLayer, slidingLayers, type WindowPattern } from './shared/layers.js';
import { boundedCount, type Rule, ruleName, tensor, under, weight } from './shared/rules.js';

export const USUAL_WINDOWS: WindowPattern = { period: 6 };

/** transformers makes the last layer full, whatever the config says. */
export function slidesByLayer(config: Config): boolean[] {
  return slidingLayers(config, USUAL_WINDOWS).with(-1, false);
}

/** A count that may be zero. */
export function sizeOrZero(config: Config, key: string): number {
  return config.number(key) === 0 ? 0 : config.size(key);
}

/** How many layers, from the first, have keys and values of their own. */
export function cachingLayers(config: Config): number {
  const layers = config.size('num_hidden_layers');
  const shared = sizeOrZero(config, 'num_kv_shared_layers');
  if (shared >= layers) throw config.fault('num_kv_shared_layers', `less than ${layers}`);
  return layers - shared;
}

const HEAD_KEYS = ['head_dim', 'num_key_value_heads'] as const;

type Heads = Readonly<Record<(typeof HEAD_KEYS)[number], number>>;

function headsOf(config: Config): Heads {
  return { head_dim: config.size('head_dim'), num_key_value_heads: config.size('num_key_value_heads') };
}

/** From `per_layer_config`, which transformers saves in place of the published keys. Its numbers may have leading zeros. */
function savedFullHeads(config: Config): Heads {
  const sliding = slidesByLayer(config);
  const section = config.section('per_layer_config');
  const overrides = new Map(Object.keys(section.values).map((layer) => [Number(layer), section.section(layer).values]));
  const headsAt = (layer: number): Heads => headsOf(config.with(overrides.get(layer) ?? {}));
  const full = headsAt(sliding.length - 1);
  for (const [layer, slides] of sliding.entries()) {
    const hasOtherKeys = Object.keys(overrides.get(layer) ?? {}).some((key) => !Object.hasOwn(full, key));
    const expected = slides ? headsOf(config) : full;
    if (!hasOtherKeys && HEAD_KEYS.every((key) => headsAt(layer)[key] === expected[key])) continue;
    const known = `only ${HEAD_KEYS.join(' and ')} can be set there, and alike for all layers with full attention`;
    throw new WeightsmithError(
      'unsupported',
      `${config.location} sets layer ${layer} apart in per_layer_config, but ${known}.`,
    );
  }
  return full;
}

/** The heads of the layers with full attention. */
export function fullHeads(config: Config): Heads {
  if (config.has('per_layer_config')) return savedFullHeads(config);
  const usual = config.size('num_key_value_heads');
  const global = config.flag('attention_k_eq_v', false) ? config.size('num_global_key_value_heads', usual) : usual;
  return { head_dim: config.size('global_head_dim', 512), num_key_value_heads: global };
}

export function feedForwardWidth(config: Config, layer: number): number {
  const isDoubled = config.flag('use_double_wide_mlp', false) && layer >= cachingLayers(config);
  return config.size('intermediate_size') * (isDoubled ? 2 : 1);
}

// The tensor map.

const EXPERTS: FusedNaming = {
  count: 'num_experts',
  width: 'moe_intermediate_size',
  tensors: [['experts.gate_up_proj', 'experts.down_proj']],
  apart: 'experts',
  mlx: 'experts.switch_glu',
  isFusedInGguf: true,
};

export const EXPERT_NORMS = {
  post_feedforward_layernorm_1: 'post_ffw_norm_1',
  post_feedforward_layernorm_2: 'post_ffw_norm_2',
  pre_feedforward_layernorm_2: 'pre_ffw_norm_2',
};

function experts(config: Config): Rule[] {
  if (!config.flag('enable_moe_block', false)) return [];
  const [hidden, total] = [config.size('hidden_size'), boundedCount(config, 'num_experts')];
  if (config.size('top_k_experts') > total) throw config.fault('top_k_experts', `at most ${total}`);
  return [
    weight('router', 'router.proj', 'ffn_gate_inp', [total, hidden]),
    tensor('norm', 'router.scale', 'ffn_gate_inp.scale', [hidden]),
    tensor('norm', 'router.per_expert_scale', 'ffn_down_exps.scale', [total]),
    ...fusedExperts(config, EXPERTS),
    ...norms(config, EXPERT_NORMS),
  ];
}

/** The small models give each layer an embedding of the token. These rules take it into a layer. */
function layerInput(config: Config): Rule[] {
  const [hidden, width] = [config.size('hidden_size'), sizeOrZero(config, 'hidden_size_per_layer_input')];
  if (width === 0) return [];
  return [
    weight('projection', 'per_layer_input_gate', 'inp_gate', [width, hidden]),
    weight('projection', 'per_layer_projection', 'proj', [hidden, width]),
    weight('norm', 'post_per_layer_input_norm', 'post_norm', [hidden]),
  ];
}

function layerEmbeddings(config: Config): Rule[] {
  const width = sizeOrZero(config, 'hidden_size_per_layer_input');
  if (width === 0) return [];
  const all = width * config.size('num_hidden_layers');
  const rows = config.size('vocab_size_per_layer_input', config.size('vocab_size'));
  return under('model.', '', [
    weight('embedding', 'embed_tokens_per_layer', 'per_layer_token_embd', [rows, all]),
    weight('projection', 'per_layer_model_projection', 'per_layer_model_proj', [all, config.size('hidden_size')]),
    weight('norm', 'per_layer_projection_norm', 'per_layer_proj_norm', [width]),
  ]);
}

export function gemma4Rules(config: Config): Rule[] {
  const sliding = slidesByLayer(config);
  const full = config.with(fullHeads(config));

  function attention(layer: number): Rule[] {
    const all = normedAttention(sliding[layer] ? config : full);
    if (layer >= cachingLayers(config)) return all.filter((rule) => !/\.[kv]_/.test(ruleName(rule)));
    const hasValues = sliding[layer] || !config.flag('attention_k_eq_v', false);
    return all.filter(({ role }) => hasValues || role !== 'attention-v');
  }

  const layers = inEachLayer(config, (layer) => [
    ...attention(layer),
    ...feedForward(config.with({ intermediate_size: feedForwardWidth(config, layer) })),
    ...norms(config, SANDWICH_NORMS),
    ...experts(config),
    ...layerInput(config),
    tensor('norm', 'layer_scalar', 'layer_output_scale.weight', [1]),
  ]);
  return [...outerRules(config), ...layerEmbeddings(config), ...layers];
}
