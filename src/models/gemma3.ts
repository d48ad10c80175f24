import { WeightsmithError } from '../errors.js';
import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { pythonFloat } from '../text/json-document.js';
import type { Architecture, GgufExtra, MetadataEntry, MlxLayout, StoredModel } from './shared/architecture.js';
import { evenHeadSize, headSize, normedAttention } from './shared/attention.js';
import {
  DECODER,
  feedForward,
  inEveryLayer,
  MULTIMODAL_PREFIXES,
  norms,
  outerRules,
  PLUS_ONE,
  USUAL_HEAD,
  VISION_TOWER,
} from './shared/decoder.js';
import { fullAttentionPeriod, layerTypes } from './shared/layers.js';
import { DENSE_MLX } from './shared/mlx.js';
import { forLayersOfKind, ropeExtras, ropeParameters } from './shared/rope.js';
import { ropeFromGguf, ropeTheta } from './shared/rope-from-gguf.js';
import type { Rule } from './shared/rules.js';
import { nestedTower, OUTER_TEXT, outerModule, SIGLIP_ASSUMES } from './shared/vlm.js';

/** Every sixth layer sees the whole text, in transformers and llama.cpp alike, unless they are told otherwise. */
export const USUAL_PERIOD = 6;
/** llama.cpp tells the 27B model by its depth, and scales its queries in another way. */
const LAYERS_OF_27B = 62;

/** A norm on each side of attention, and of the feed-forward block. */
export const SANDWICH_NORMS = {
  input_layernorm: 'attn_norm',
  post_attention_layernorm: 'post_attention_norm',
  pre_feedforward_layernorm: 'ffn_norm',
  post_feedforward_layernorm: 'post_ffw_norm',
};

export const TANH_GELU = ['gelu_pytorch_tanh', 'gelu_new', 'gelu_fast'];

function rules(config: Config): Rule[] {
  const layer = [
    ...normedAttention(config, PLUS_ONE),
    ...feedForward(config),
    ...norms(config, SANDWICH_NORMS, PLUS_ONE),
  ];
  return [...outerRules(config, PLUS_ONE), ...inEveryLayer(config, layer)];
}

function slidingLayerTheta(config: Config): number {
  const rope = config.section('rope_parameters').section('sliding_attention');
  const type = rope.text('rope_type', 'default');
  if (type === 'default') return rope.number('rope_theta', config.number('rope_local_base_freq'));
  const found = `${rope.location} has the RoPE scaling type "${type}"`;
  throw new WeightsmithError('unsupported', `${found}, but llama.cpp never scales RoPE in sliding-window layers.`);
}

function extras(config: Config): GgufExtra[] {
  const period = fullAttentionPeriod(config, 'sliding_window_pattern', USUAL_PERIOD);
  const softCap = config.number('final_logit_softcapping', 0);
  const metadata: MetadataEntry[] = [['rope.freq_base_swa', 'float32', slidingLayerTheta(config)]];
  if (period > 1) metadata.push(['attention.sliding_window', 'uint32', config.size('sliding_window')]);
  if (period > 1 && period !== USUAL_PERIOD) metadata.push(['attention.sliding_window_pattern', 'uint32', period]);
  if (softCap > 0) metadata.push(['final_logit_softcapping', 'float32', softCap]);
  // Transformers 5 keeps RoPE's settings by kind of layer. In 4, the usual keys are those of the full layers.
  const fullLayers = config.with({
    rope_parameters: config.section('rope_parameters').section('full_attention').values,
  });
  return [...ropeExtras(ropeParameters(fullLayers), headSize(config)), { metadata }];
}

function fromGguf(model: StoredModel): JsonObject {
  const { settings, stored } = model;
  const window = stored.number('attention.sliding_window', 0);
  const period = window > 0 ? stored.size('attention.sliding_window_pattern', USUAL_PERIOD) : 1;
  const softCap = stored.number('final_logit_softcapping', 0);
  return {
    ...ropeFromGguf(model),
    rope_local_base_freq: ropeTheta(model, 'rope.freq_base_swa'),
    sliding_window: window || settings.size('max_position_embeddings'),
    sliding_window_pattern: period,
    layer_types: layerTypes(settings, period, 'sliding_attention'),
    final_logit_softcapping: softCap > 0 ? pythonFloat(softCap) : null,
  };
}

function queryScalar(config: Config): number {
  return config.size('num_hidden_layers') === LAYERS_OF_27B ? evenHeadSize(config) : headSize(config);
}

const VLM: MlxLayout['vlm'] = {
  ...OUTER_TEXT,
  modelTypes: ['gemma3'],
  vision: [nestedTower('nested'), outerModule('multi_modal_projector.')],
  convolutions: /patch_embedding\.weight$/,
  defaults: { vision_config: { model_type: 'siglip_vision_model' } },
  config: (settings) => ({
    text_config: {
      mm_tokens_per_image: settings.size('mm_tokens_per_image'),
      rope_global_base_freq: ropeParameters(forLayersOfKind(settings, 'full_attention')).number('rope_theta'),
    },
  }),
  text: { head: 'copy', assumes: SIGLIP_ASSUMES },
};

export const gemma3: Architecture = {
  label: 'Gemma 3',
  modelTypes: ['gemma3', 'gemma3_text'],
  className: 'Gemma3ForCausalLM',
  gguf: 'gemma3',
  text: {
    ...DECODER,
    prefixes: MULTIMODAL_PREFIXES,
    head: { ...USUAL_HEAD, isTiedByDefault: true },
    overflows: ['F16'],
    // A multimodal model's config lists only what differs from these.
    defaults: {
      num_hidden_layers: 26,
      max_position_embeddings: 131_072,
      hidden_size: 2304,
      intermediate_size: 9216,
      num_attention_heads: 8,
      num_key_value_heads: 4,
      head_dim: 256,
      query_pre_attn_scalar: 256,
      sliding_window: 4096,
      rope_theta: 1_000_000,
      rope_local_base_freq: 10_000,
    },
    assumes: {
      hidden_activation: TANH_GELU,
      attention_bias: [false],
      attn_logit_softcapping: [null],
      use_bidirectional_attention: [false],
      query_pre_attn_scalar: (config) => [queryScalar(config)],
    },
    layoutKeys: ['attention_bias'],
    reads: ['layer_types', 'sliding_window_pattern', 'final_logit_softcapping', 'rope_global_base_freq'],
    rules,
    extras,
    fromGguf,
  },
  vision: VISION_TOWER,
  tokenizer: { unusedTokens: ['<image_soft_token>'] },
  mlx: {
    ...DENSE_MLX,
    rename: (name, config) => (config.has('text_config') ? `language_model.${name}` : name),
    head: 'stored',
    vlm: VLM,
    follows: ['query_pre_attn_scalar'],
    ignores: ['final_logit_softcapping'],
    config: (settings) => ({
      sliding_window: settings.size('sliding_window'),
      sliding_window_pattern: fullAttentionPeriod(settings, 'sliding_window_pattern', USUAL_PERIOD),
      // For a multimodal model, mlx-lm overwrites the text model's size with this one or with its own default.
      vocab_size: settings.size('vocab_size'),
    }),
  },
};
