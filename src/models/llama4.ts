import type { Config } from '../text/config.js';
import { LLAMA_ROPE_TYPES } from './llama.js';
import type { Architecture } from './shared/architecture.js';
import { headSize, plainAttention } from './shared/attention.js';
import {
  count,
  DECODER,
  decoderSettings,
  feedForward,
  headSizeSettings,
  MULTIMODAL_PREFIXES,
  norms,
  outerRules,
  SILU,
} from './shared/decoder.js';
import { type ExpertNaming, expertSettings, router, sharedExperts } from './shared/experts.js';
import { type FusedNaming, fusedExperts } from './shared/fused-experts.js';
import { hasFullAttention, inEachLayer, layerTypes } from './shared/layers.js';
import { ATTENTION_ORDER, NORM_ORDER } from './shared/mlx.js';
import { LLAMA3_SCALINGS, ropeExtras, ropeParameters } from './shared/rope.js';
import { ropeFromGguf } from './shared/rope-from-gguf.js';
import { layerNumbers, type Rule } from './shared/rules.js';

const MODULE = 'feed_forward';
const NAMING: ExpertNaming = {
  count: 'num_local_experts',
  modules: [MODULE],
  router: ['router'],
  shared: ['shared_expert'],
};

const EXPERTS: FusedNaming = {
  count: 'num_local_experts',
  width: 'intermediate_size',
  tensors: [[`${MODULE}.experts.gate_up_proj`, `${MODULE}.experts.down_proj`]],
  transposed: 'always',
  apart: `${MODULE}.experts`,
  mlx: `${MODULE}.experts`,
};

/** Every fourth layer sees the whole text, and has no RoPE. The others see their own chunk. */
const PERIOD = 4;
/** llama.cpp tells Maverick by its experts, and gives every other model a norm over Q and K. */
const EXPERTS_OF_MAVERICK = 128;

const layersOf = (config: Config): number[] => layerNumbers(config, 'num_hidden_layers');

function expertLayers(config: Config): number[] {
  return layersOf(config).filter((layer) => (layer + 1) % config.size('interleave_moe_layer_step') === 0);
}

/** transformers rotates neighbours here, as llama.cpp does, so Q and K keep their rows. */
function rules(config: Config): Rule[] {
  const common = [
    ...plainAttention(config),
    ...norms(config, { input_layernorm: 'attn_norm', post_attention_layernorm: 'ffn_norm' }),
  ];
  const dense = feedForward(config, { module: MODULE, width: 'intermediate_size_mlp' });
  const shared = sharedExperts(config, config.size(EXPERTS.width), NAMING);
  const sparse = [router(config, NAMING), ...fusedExperts(config, EXPERTS), ...shared];
  const withExperts = expertLayers(config);
  const layers = inEachLayer(config, (layer) => [...common, ...(withExperts.includes(layer) ? sparse : dense)]);
  return [...outerRules(config), ...layers];
}

const FOLLOWED_BY_MLX = ['use_qk_norm', 'attention_chunk_size', 'attn_temperature_tuning', 'floor_scale', 'attn_scale'];

export const llama4: Architecture = {
  label: 'Llama 4',
  modelTypes: ['llama4', 'llama4_text'],
  className: 'Llama4ForCausalLM',
  gguf: 'llama4',
  text: {
    ...DECODER,
    prefixes: MULTIMODAL_PREFIXES,
    defaults: {
      max_position_embeddings: 131_072,
      intermediate_size_mlp: 16_384,
      num_key_value_heads: 8,
      head_dim: 128,
      rms_norm_eps: 1e-5,
      rope_theta: 500_000,
      num_experts_per_tok: 1,
      interleave_moe_layer_step: 1,
      use_qk_norm: true,
    },
    settings: [
      ...decoderSettings({ config: 'intermediate_size_mlp' }),
      ...headSizeSettings(),
      count('head_dim', 'rope.dimension_count'),
      count('vocab_size', 'vocab_size'),
      ...expertSettings(16, NAMING),
      count(EXPERTS.width, 'expert_feed_forward_length'),
      count('interleave_moe_layer_step', 'interleave_moe_layer_step'),
    ],
    assumes: {
      ...SILU,
      attention_bias: [false],
      moe_layers: (config) => [expertLayers(config)],
      use_qk_norm: (config) => [config.size(EXPERTS.count) !== EXPERTS_OF_MAVERICK],
      attention_chunk_size: [8192],
      // Early configs have a number in place of the flag.
      attn_temperature_tuning: [true, 4],
      floor_scale: [8192],
      attn_scale: [0.1],
      no_rope_layer_interval: [PERIOD],
      no_rope_layers: (config) => [layersOf(config).map((layer) => (hasFullAttention(layer, PERIOD) ? 0 : 1)), []],
      layer_types: (config) => [layerTypes(config, PERIOD, 'chunked_attention')],
    },
    layoutKeys: ['attention_bias', 'moe_layers'],
    reads: ['for_llm_compressor'],
    rules,
    extras: (config) => ropeExtras(ropeParameters(config), headSize(config), LLAMA3_SCALINGS),
    fromGguf: (model) => ropeFromGguf(model, LLAMA_ROPE_TYPES),
  },
  vision: { tensors: /^(model\.)?(vision_model|multi_modal_projector)\./ },
  mlx: {
    rename: (name) => `language_model.${name}`,
    order: [
      ...ATTENTION_ORDER,
      ...['experts.gate_proj', 'experts.up_proj', 'experts.down_proj', 'router', 'gate_proj', 'down_proj', 'up_proj'],
      ...NORM_ORDER,
    ],
    head: 'needed',
    follows: FOLLOWED_BY_MLX,
    // mlx-lm's own llama4_text has no experts.
    needsTextConfig: true,
    config: (settings) => ({
      model_type: 'llama4',
      attention_bias: false,
      attention_chunk_size: settings.size('attention_chunk_size', 8192),
      use_qk_norm: settings.flag('use_qk_norm', true),
      ...(ropeParameters(settings).text('rope_type') === 'default' && { rope_scaling: null }),
    }),
  },
};
