// Gemma 4: its settings in a GGUF, in config.json and in mlx-lm.

import { WeightsmithError } from '../errors.js';
import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { pythonFloat } from '../text/json-document.js';
import { wordsIn } from '../text/phrases.js';
import { TANH_GELU } from './gemma3.js';
import {
  cachingLayers,
  EXPERT_NORMS,
  feedForwardWidth,
  fullHeads,
  gemma4Rules,
  sizeOrZero,
  slidesByLayer,
  USUAL_WINDOWS,
} from './gemma4-layers.js';
import type {
  Architecture,
  GgufExtra,
  MetadataEntry,
  MlxLayout,
  Setting,
  ShapeFinder,
  StoredModel,
} from './shared/architecture.js';
import { count, DECODER, decoderSettings, MULTIMODAL_PREFIXES, USUAL_HEAD } from './shared/decoder.js';
import { slidingLayersFromGguf, slidingLayerTypes, windowExtra } from './shared/layers.js';
import { DENSE_MLX } from './shared/mlx.js';
import { proportionalRopeExtras, proportionalRopeFromGguf } from './shared/proportional-rope.js';
import { DEFAULT_THETA, forLayersOfKind, ropeParameters, slidingTheta } from './shared/rope.js';
import { inexpressible, ropeTheta } from './shared/rope-from-gguf.js';
import { INNER_TEXT, innerModule } from './shared/vlm.js';

// To GGUF.

/** llama.cpp takes the last layer with keys for a full one, and the one before it for a sliding one. */
function checkSharing(config: Config): void {
  const sliding = slidesByLayer(config);
  const own = cachingLayers(config);
  const isAsAssumed = (slides: boolean): boolean => sliding.lastIndexOf(slides, own - 1) === own - (slides ? 2 : 1);
  if (own >= 2 && sliding.slice(own).every(isAsAssumed)) return;
  const found = `${config.location} has num_kv_shared_layers = ${sliding.length - own}`;
  const needed = 'llama.cpp needs the layers with keys of their own to end with a sliding one and then a full one';
  throw new WeightsmithError('unsupported', `${found}, but ${needed}.`);
}

function extras(config: Config): GgufExtra[] {
  checkSharing(config);
  const sliding = slidesByLayer(config);
  const full = fullHeads(config);
  const metadata: MetadataEntry[] = [
    ['attention.shared_kv_layers', 'uint32', sizeOrZero(config, 'num_kv_shared_layers')],
    ['embedding_length_per_layer_input', 'uint32', sizeOrZero(config, 'hidden_size_per_layer_input')],
    // Without this key, llama.cpp would cap the logits at 30.
    ['final_logit_softcapping', 'float32', config.number('final_logit_softcapping', 0)],
    ['rope.freq_base_swa', 'float32', slidingTheta(config, DEFAULT_THETA)],
  ];
  if (config.flag('use_double_wide_mlp', false)) {
    metadata.push(['feed_forward_length', 'int32', sliding.map((_, layer) => feedForwardWidth(config, layer))]);
  }
  const usual = config.size('num_key_value_heads');
  if (full.num_key_value_heads !== usual) {
    const counts = sliding.map((slides) => (slides ? usual : full.num_key_value_heads));
    metadata.push(['attention.head_count_kv', 'int32', counts]);
  }
  const rope = ropeParameters(forLayersOfKind(config, 'full_attention'));
  return [{ metadata }, windowExtra(config, sliding), ...proportionalRopeExtras(rope, full.head_dim)];
}

// From GGUF.

/** A key that holds one number for all layers, or one for each. */
function storedAt(stored: Config, key: string, layer: number): unknown {
  const value = stored.get(key);
  return Array.isArray(value) ? value[layer] : value;
}

function impliedSettings(stored: Config, shapeOf: ShapeFinder, settings: Config): JsonObject {
  const sliding = slidingLayersFromGguf({ settings, stored }, USUAL_WINDOWS);
  const last = sliding.length - 1;
  const keyHeadsAt = (layer: number): unknown =>
    storedAt(stored, 'attention.head_count_kv', layer) ?? settings.get('num_key_value_heads');
  const heads = { head_dim: settings.get('global_head_dim'), num_key_value_heads: keyHeadsAt(last) };
  const hasTensor = (name: string): boolean => shapeOf(name) !== undefined;
  const fullLayers = [...sliding.keys()].filter((layer) => !sliding[layer]);
  const hasValues = (layer: number): boolean =>
    ['v', 'qkv'].some((name) => hasTensor(`blk.${layer}.attn_${name}.weight`));
  const softCap = stored.number('final_logit_softcapping', 30);
  return {
    layer_types: slidingLayerTypes(sliding),
    num_key_value_heads: keyHeadsAt(Math.max(sliding.indexOf(true), 0)),
    num_global_key_value_heads: heads.num_key_value_heads,
    per_layer_config: Object.fromEntries(fullLayers.map((layer) => [layer, heads])),
    attention_k_eq_v: !fullLayers.some(hasValues),
    num_kv_shared_layers: stored.number('attention.shared_kv_layers', 0),
    use_double_wide_mlp: storedAt(stored, 'feed_forward_length', last) !== settings.get('intermediate_size'),
    hidden_size_per_layer_input: stored.number('embedding_length_per_layer_input', 0),
    enable_moe_block: hasTensor('blk.0.ffn_gate_inp.weight'),
    final_logit_softcapping: softCap > 0 ? softCap : null,
  };
}

function fromGguf(model: StoredModel): JsonObject {
  const { settings, stored } = model;
  if (slidingLayersFromGguf(model, USUAL_WINDOWS).at(-1)) throw inexpressible(stored, 'ends with a sliding layer');
  const sizes = { 'rope.dimension_count': 'global_head_dim', 'rope.dimension_count_swa': 'head_dim' };
  for (const [key, size] of Object.entries(sizes)) {
    if (stored.size(key, settings.size(size)) !== settings.size(size))
      throw stored.fault(key, String(settings.size(size)));
  }
  const softCap = settings.number('final_logit_softcapping', 0);
  return {
    final_logit_softcapping: softCap > 0 ? pythonFloat(softCap) : null,
    rope_parameters: {
      full_attention: proportionalRopeFromGguf(model, settings.size('global_head_dim')),
      sliding_attention: { rope_type: 'default', rope_theta: ropeTheta(model, 'rope.freq_base_swa') },
    },
  };
}

// The family.

/** Its own defaults are those of the smallest model, and it reads only the published keys. */
function mlxConfig(settings: Config): JsonObject {
  const full = fullHeads(settings);
  const spelledOut = ['num_kv_shared_layers', 'hidden_size_per_layer_input', 'use_double_wide_mlp', 'vocab_size'];
  return {
    ...Object.fromEntries(spelledOut.map((key) => [key, settings.get(key)])),
    ...(!settings.has('final_logit_softcapping') && { final_logit_softcapping: null }),
    ...(!settings.has('text_config') && { model_type: 'gemma4_text' }),
    layer_types: slidingLayerTypes(slidesByLayer(settings)),
    global_head_dim: full.head_dim,
    num_global_key_value_heads: full.num_key_value_heads,
  };
}

const MLX: MlxLayout = {
  rename: (name, config) => (config.has('text_config') ? `language_model.${name}` : name),
  order: [
    ...DENSE_MLX.order,
    ...['router.proj', 'router', 'switch_glu.gate_proj', 'switch_glu.up_proj', 'switch_glu.down_proj'],
    ...Object.keys(EXPERT_NORMS),
    ...['per_layer_input_gate', 'per_layer_projection', 'post_per_layer_input_norm'],
  ],
  preciseRoles: ['router'],
  rope: 'none',
  follows: ['vocab_size_per_layer_input'],
  needs: {
    // Only then does it give the full layers their own number of key heads.
    attention_k_eq_v: (config) =>
      fullHeads(config).num_key_value_heads === config.size('num_key_value_heads') ? [false, true] : [true],
  },
  config: mlxConfig,
  vlm: {
    ...INNER_TEXT,
    modelTypes: ['gemma4'],
    vision: [innerModule('vision_tower.'), innerModule('embed_vision.')],
    audio: [innerModule('audio_tower.'), innerModule('embed_audio.')],
    convolutions: /(\.conv|depthwise_conv1d)\.weight$/,
    defaults: { video_token_id: 258_884 },
    text: {
      head: 'none',
      assumes: {
        'vision_config.hidden_activation': TANH_GELU,
        // An image takes the per-layer inputs of this token.
        pad_token_id: (config) => [
          sizeOrZero(config, 'hidden_size_per_layer_input') > 0 ? 0 : config.get('pad_token_id'),
        ],
      },
    },
  },
};

const FULL_HEAD_SIZE: Partial<Setting> = { resolve: (config) => fullHeads(config).head_dim };

export const gemma4: Architecture = {
  label: 'Gemma 4',
  modelTypes: ['gemma4', 'gemma4_text'],
  className: 'Gemma4ForCausalLM',
  gguf: 'gemma4',
  text: {
    ...DECODER,
    prefixes: MULTIMODAL_PREFIXES,
    // The experts' outputs are scaled before an adapter's product is added, which so misses that scale.
    unadaptable: /^per_layer_(token_embd|model_proj)\.|\.ffn_down_exps\./,
    head: { ...USUAL_HEAD, isTiedByDefault: true },
    drops: [
      ...DECODER.drops,
      {
        pattern: /^(model\.)?(audio_tower|embed_audio)\./,
        reason: 'the audio encoder, since only the language model is converted',
      },
      {
        pattern: /^blk\.\d+\.attn_(k|v|k_norm)\.weight$/,
        reason: "keys and values of layers that use another layer's",
      },
    ],
    defaults: {
      num_hidden_layers: 30,
      max_position_embeddings: 131_072,
      hidden_size: 2304,
      intermediate_size: 9216,
      num_attention_heads: 8,
      num_key_value_heads: 4,
      head_dim: 256,
      sliding_window: 512,
      hidden_size_per_layer_input: 256,
      num_kv_shared_layers: 0,
      attention_k_eq_v: false,
      use_double_wide_mlp: false,
      rope_parameters: {
        full_attention: { rope_type: 'proportional', partial_rotary_factor: 0.25, rope_theta: 1_000_000 },
        sliding_attention: { rope_type: 'default', rope_theta: 10_000 },
      },
    },
    settings: [
      ...decoderSettings(),
      count('sliding_window', 'attention.sliding_window'),
      count('head_dim', 'attention.key_length_swa'),
      count('head_dim', 'attention.value_length_swa'),
      count('head_dim', 'rope.dimension_count_swa'),
      count('global_head_dim', 'attention.key_length', FULL_HEAD_SIZE),
      count('global_head_dim', 'attention.value_length'),
      count('global_head_dim', 'rope.dimension_count'),
      count('num_experts', 'expert_count', { optional: true }),
      count('top_k_experts', 'expert_used_count', { optional: true }),
      count('moe_intermediate_size', 'expert_feed_forward_length', { optional: true }),
    ],
    assumes: {
      hidden_activation: TANH_GELU,
      attention_bias: [false],
      // Text is causal where images are not.
      use_bidirectional_attention: [null, 'vision'],
      vocab_size_per_layer_input: (config) => {
        const isUsed = sizeOrZero(config, 'hidden_size_per_layer_input') > 0;
        const rows = config.size('vocab_size');
        return isUsed ? [rows] : [rows, config.number('vocab_size_per_layer_input', rows)];
      },
    },
    layoutKeys: ['attention_bias'],
    reads: wordsIn(`
      layer_types per_layer_config num_global_key_value_heads enable_moe_block final_logit_softcapping
      partial_rotary_factor audio_config vision_soft_tokens_per_image
    `),
    rules: gemma4Rules,
    extras,
    impliedSettings,
    fromGguf,
  },
  vision: { tensors: /^(model\.)?(vision_tower|vision_embedder|embed_vision|multi_modal_projector)\./ },
  tokenizer: { model: 'gemma4' },
  mlx: MLX,
};

/** The same language model, with images and sound fed to it without encoders. Its GGUF comes back as a Gemma 4. */
export const gemma4Unified: Architecture = {
  ...gemma4,
  label: 'Gemma 4 Unified',
  modelTypes: ['gemma4_unified', 'gemma4_unified_text'],
  className: 'Gemma4UnifiedForCausalLM',
  text: {
    ...gemma4.text,
    defaults: {
      ...gemma4.text.defaults,
      max_position_embeddings: 262_144,
      sliding_window: 1024,
      hidden_size_per_layer_input: 0,
    },
  },
};
