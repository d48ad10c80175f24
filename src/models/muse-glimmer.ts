import { WeightsmithError } from '../errors.js';
import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { pythonFloat } from '../text/json-document.js';
import { SANDWICH_NORMS } from './gemma3.js';
import type { Architecture, GgufExtra, ShapeFinder, StoredModel } from './shared/architecture.js';
import { headSize, interleavedAttention } from './shared/attention.js';
import { count, DECODER, feedForward, norms, PLUS_ONE, USUAL_HEAD } from './shared/decoder.js';
import {
  slidingLayers,
  slidingLayersFromGguf,
  slidingLayerTypes,
  type WindowPattern,
  windowExtra,
} from './shared/layers.js';
import { ATTENTION_ORDER, NORM_ORDER } from './shared/mlx.js';
import { DEFAULT_THETA, ropeExtras, ropeParameters } from './shared/rope.js';
import { inexpressible } from './shared/rope-from-gguf.js';
import { inLayers, layerNumbers, optional, type Rule, weight } from './shared/rules.js';

const PATTERN: WindowPattern = { period: 4 };
const TEXT = 'model.language_model.';

/** Unless the config lists them, every fourth layer from the last sees the whole text, and has no RoPE. */
function usuallyLocal(config: Config): boolean[] {
  const layers = layerNumbers(config, 'num_hidden_layers');
  return layers.map((layer) => (layers.length - 1 - layer) % PATTERN.period !== 0);
}

function slidingOf(config: Config): boolean[] {
  return config.has('layer_types') ? slidingLayers(config, PATTERN) : usuallyLocal(config);
}

/** Of `layer_rope_theta`, transformers heeds only which entries are zero. */
function rotatingLayers(config: Config): boolean[] {
  return config.has('layer_rope_theta') ? config.numbers('layer_rope_theta').map(Boolean) : usuallyLocal(config);
}

function layerThetas(rotating: readonly boolean[], theta: number): number[] {
  return rotating.map((rotates) => (rotates ? theta : 0));
}

function rules(config: Config): Rule[] {
  const hidden = config.size('hidden_size');
  const vocabulary = [config.size('vocab_size'), hidden];
  const queries = config.size('num_attention_heads') * headSize(config);
  const layer = [
    ...interleavedAttention(config),
    weight('projection', 'self_attn.gate_proj', 'attn_gate', [queries, hidden]),
    ...feedForward(config),
    ...norms(config, SANDWICH_NORMS, PLUS_ONE),
  ];
  return [
    weight('embedding', `${TEXT}embed_tokens`, 'token_embd', vocabulary),
    weight('norm', `${TEXT}norm`, 'output_norm', [hidden]),
    optional(weight('head', 'lm_head', 'output', vocabulary)),
    ...inLayers(`${TEXT}layers`, layerNumbers(config, 'num_hidden_layers'), layer),
  ];
}

/** The norms of Q and K have no weights in transformers, which scales Q by a setting. llama.cpp takes that as weights. */
function headNormWeights(config: Config, scale: number): { name: string; values: number[] }[] {
  const filled = (value: number): number[] => new Array<number>(headSize(config)).fill(value);
  return layerNumbers(config, 'num_hidden_layers').flatMap((layer) => [
    { name: `blk.${layer}.attn_q_norm.weight`, values: filled(scale) },
    { name: `blk.${layer}.attn_k_norm.weight`, values: filled(1) },
  ]);
}

function extras(config: Config): GgufExtra[] {
  const sliding = slidingOf(config);
  if (rotatingLayers(config).join() !== sliding.join()) {
    const found = `${config.location} has a layer_rope_theta that does not follow layer_types`;
    throw new WeightsmithError('unsupported', `${found}, but llama.cpp applies RoPE in just the sliding layers.`);
  }
  return [
    // llama.cpp never scales RoPE in sliding layers.
    ...ropeExtras(ropeParameters(config), headSize(config), new Map()),
    windowExtra(config, sliding),
    { constants: headNormWeights(config, config.number('qk_scale_factor')) },
  ];
}

function impliedSettings(stored: Config, _shapeOf: ShapeFinder, settings: Config): JsonObject {
  const sliding = slidingLayersFromGguf({ settings, stored }, PATTERN);
  const theta = stored.number('rope.freq_base_swa', stored.number('rope.freq_base', DEFAULT_THETA));
  return { layer_types: slidingLayerTypes(sliding), layer_rope_theta: layerThetas(sliding, theta), rope_theta: theta };
}

function fromGguf({ settings, stored, vectors }: StoredModel): JsonObject {
  const [scale = 1] = vectors.get('blk.0.attn_q_norm.weight') ?? [];
  const odd = headNormWeights(settings, scale).find(({ name, values }) => vectors.get(name)?.join() !== values.join());
  if (odd) throw inexpressible(stored, `goes with a ${odd.name} that is not the model's one scale`);
  return {
    qk_scale_factor: pythonFloat(scale),
    rope_theta: undefined,
    rope_parameters: { rope_type: 'default', rope_theta: pythonFloat(settings.number('rope_theta')) },
  };
}

export const museGlimmer: Architecture = {
  label: 'Muse Glimmer',
  modelTypes: ['muse_glimmer'],
  className: 'MuseGlimmerForConditionalGeneration',
  gguf: 'muse-glimmer',
  enclosingConfig: {
    vision_config: { hidden_size: 16, intermediate_size: 16, num_hidden_layers: 1, num_attention_heads: 1 },
    out_hidden_size: 64,
    projector_hidden_size: 16,
  },
  text: {
    prefixes: [
      ['model.', TEXT],
      ['language_model.model.', TEXT],
      ['language_model.', ''],
    ],
    embedding: `${TEXT}embed_tokens.weight`,
    head: { ...USUAL_HEAD, inGguf: 'needed' },
    drops: [
      ...DECODER.drops,
      { pattern: /^blk\.\d+\.attn_[qk]_norm\.weight$/, reason: 'constants, which transformers takes from config.json' },
    ],
    defaults: {
      num_hidden_layers: 52,
      max_position_embeddings: 131_072,
      hidden_size: 6656,
      intermediate_size: 19_968,
      num_attention_heads: 32,
      num_key_value_heads: 2,
      head_dim: 128,
      rms_norm_eps: 1e-5,
      sliding_window: 2048,
      final_logit_softcapping: 20,
      qk_scale_factor: 3.87,
      output_multiplier: 0.19611613513818404,
    },
    settings: [
      ...DECODER.settings,
      count('sliding_window', 'attention.sliding_window'),
      { config: 'final_logit_softcapping', gguf: 'final_logit_softcapping', type: 'float32' },
      { config: 'output_multiplier', gguf: 'logit_scale', type: 'float32', onLogits: 'multiplies' },
    ],
    assumes: { hidden_activation: ['silu', 'swish'], attention_bias: [false], post_norm_eps: [1e-8] },
    layoutKeys: ['attention_bias'],
    reads: ['layer_types', 'layer_rope_theta', 'out_hidden_size', 'projector_hidden_size', 'projector_hidden_act'],
    rules,
    extras,
    impliedSettings,
    fromGguf,
  },
  vision: { tensors: /^(model\.)?vision_(tower|adapter|projection)\./ },
  mlx: {
    rename: (name) => name.replace(TEXT, 'model.'),
    order: [...ATTENTION_ORDER, 'self_attn.gate_proj', 'mlp.gate_proj', 'mlp.up_proj', 'mlp.down_proj', ...NORM_ORDER],
    follows: ['post_norm_eps'],
    ignores: ['rope_scaling'],
    // mlx-lm counts the usual layers from the first.
    config: (settings) => ({
      layer_types: slidingLayerTypes(slidingOf(settings)),
      layer_rope_theta: layerThetas(rotatingLayers(settings), ropeParameters(settings).number('rope_theta')),
    }),
  },
};
