import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { wordsIn } from '../text/phrases.js';
import type { Architecture, GgufExtra, MetadataEntry, StoredModel } from './shared/architecture.js';
import { headSize, normedAttention } from './shared/attention.js';
import { DECODER, inEveryLayer, norms, outerRules, SILU, USUAL_HEAD } from './shared/decoder.js';
import { EXPERT_WIDTH, expertSettings, routedExperts } from './shared/experts.js';
import {
  slidingLayers,
  slidingLayersFromGguf,
  slidingLayerTypes,
  type WindowPattern,
  windowExtra,
  windowFromGguf,
} from './shared/layers.js';
import { ATTENTION_ORDER, EXPERT_ORDER, NORM_ORDER } from './shared/mlx.js';
import { DEFAULT_THETA, forLayersOfKind, ropeExtras, ropeParameters, slidingTheta } from './shared/rope.js';
import { ropeByKind } from './shared/rope-from-gguf.js';
import { gatingFromGguf, weightNorm } from './shared/router.js';
import { layerNumbers, type Rule, under, weight } from './shared/rules.js';
import { APPENDED_MTP_KEY } from './shared/settings.js';
import { yarnScalingFromGguf, yarnScalings } from './shared/yarn.js';

const BUILT_IN_WINDOWS: WindowPattern = { period: 4 };

const DEFAULT_ROPE = {
  full_attention: { rope_type: 'default', rope_theta: 500_000 },
  sliding_attention: { rope_type: 'default', rope_theta: 10_000 },
};

const MTP_NORMS = { pre_fc_norm_embedding: 'enorm', pre_fc_norm_hidden: 'hnorm', norm: 'shared_head_norm' };

/** Layers for multi-token prediction are stored under `mtp.`, and follow the model's own in GGUF. */
function mtpRules(config: Config, layer: readonly Rule[]): Rule[] {
  if (!config.get(APPENDED_MTP_KEY)) return [];
  const first = config.size('num_hidden_layers');
  const hidden = config.size('hidden_size');
  const shared = [weight('projection', 'fc', 'eh_proj', [hidden, 2 * hidden]), ...norms(config, MTP_NORMS)];
  return [
    ...under('mtp.', `blk.${first}.nextn.`, shared),
    ...layerNumbers(config, APPENDED_MTP_KEY).flatMap((number) =>
      under(`mtp.layers.${number}.`, `blk.${first + number}.`, layer),
    ),
  ];
}

function rules(config: Config): Rule[] {
  const layerNorms = norms(config, { input_layernorm: 'attn_norm', post_attention_layernorm: 'ffn_norm' });
  const layer = [...normedAttention(config), ...routedExperts(config), ...layerNorms];
  return [...outerRules(config), ...inEveryLayer(config, layer), ...mtpRules(config, layer)];
}

function slidingMtpLayers(config: Config): boolean[] {
  if (!config.get(APPENDED_MTP_KEY)) return [];
  const own = { num_hidden_layers: config.get(APPENDED_MTP_KEY), layer_types: config.get('mtp_layer_types') };
  return slidingLayers(config.with(own), { period: 0 });
}

function extras(config: Config): GgufExtra[] {
  const rope = ropeExtras(ropeParameters(forLayersOfKind(config, 'full_attention')), headSize(config), yarnScalings());
  const sliding = [...slidingLayers(config, { period: 1 }), ...slidingMtpLayers(config)];
  if (!sliding.includes(true)) return rope;
  const base: MetadataEntry = ['rope.freq_base_swa', 'float32', slidingTheta(config, DEFAULT_THETA)];
  return [...rope, windowExtra(config, sliding), { metadata: [base] }];
}

function fromGguf(model: StoredModel): JsonObject {
  const { settings, stored } = model;
  gatingFromGguf(stored, ['softmax']);
  const blocks = settings.with({ num_hidden_layers: stored.size('block_count') });
  const ofMtp = slidingLayersFromGguf({ ...model, settings: blocks }, BUILT_IN_WINDOWS).slice(
    settings.size('num_hidden_layers'),
  );
  return {
    ...windowFromGguf(model, BUILT_IN_WINDOWS),
    ...(ofMtp.length > 0 && { mtp_layer_types: slidingLayerTypes(ofMtp) }),
    rope_parameters: ropeByKind(model, yarnScalingFromGguf(model)),
  };
}

/** Qwen3-MoE with sliding windows, and RoPE by kind of layer. */
export const mellum: Architecture = {
  label: 'Mellum',
  modelTypes: ['mellum'],
  className: 'MellumForCausalLM',
  gguf: 'mellum',
  text: {
    ...DECODER,
    head: { ...USUAL_HEAD, inGguf: 'needed' },
    defaults: {
      max_position_embeddings: 131_072,
      intermediate_size: 7168,
      num_key_value_heads: 4,
      head_dim: 128,
      sliding_window: 1024,
      rope_parameters: DEFAULT_ROPE,
      num_experts_per_tok: 8,
      moe_intermediate_size: 896,
      norm_topk_prob: true,
    },
    settings: [...DECODER.settings, ...expertSettings(64), EXPERT_WIDTH, { ...weightNorm(), whenAbsent: true }],
    assumes: {
      ...SILU,
      attention_bias: [false],
      mlp_layer_types: (config) => [layerNumbers(config, 'num_hidden_layers').map(() => 'sparse')],
    },
    layoutKeys: ['attention_bias', 'mlp_layer_types'],
    reads: wordsIn(`
      layer_types num_local_experts use_sliding_window max_window_layers num_nextn_predict_layers num_mtp_layers
      mtp_layer_types mtp_mlp_layer_types
    `),
    rules,
    extras,
    fromGguf,
  },
  mtp: { layers: /^(?:mtp\.layers|blk)\.(\d+)\.(?:input_layernorm|nextn\.eh_proj)\./, appended: 'kept' },
  mlx: {
    order: [...ATTENTION_ORDER, ...EXPERT_ORDER, ...NORM_ORDER],
    preciseRoles: ['router'],
    rope: 'none',
    assumes: { 'rope_parameters.full_attention.rope_type': ['default', 'yarn', 'llama3'] },
    config: (settings) => ({
      ...(settings.get('rope_parameters') === DEFAULT_ROPE && { rope_parameters: DEFAULT_ROPE }),
      sliding_window: settings.size('sliding_window', settings.size('max_position_embeddings')),
      layer_types: slidingLayerTypes(slidingLayers(settings, { period: 1 })),
    }),
  },
};
