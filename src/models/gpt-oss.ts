import type { Config } from '../text/config.js';
import type { Architecture } from './shared/architecture.js';
import { headSize, plainAttention } from './shared/attention.js';
import { count, DECODER, inEveryLayer, norms, outerRules, USUAL_HEAD } from './shared/decoder.js';
import { type ExpertNaming, expertSettings, router } from './shared/experts.js';
import { type FusedNaming, fusedBiases, fusedExperts } from './shared/fused-experts.js';
import { slidingLayers, slidingLayerTypes, type WindowPattern, windowExtra, windowFromGguf } from './shared/layers.js';
import { ATTENTION_ORDER, NORM_ORDER } from './shared/mlx.js';
import { ropeExtras, ropeParameters } from './shared/rope.js';
import { ropeFromGguf } from './shared/rope-from-gguf.js';
import { biasOf, type Rule, tensor } from './shared/rules.js';
import { yarnScalingFromGguf, yarnScalings } from './shared/yarn.js';

const EXPERTS: FusedNaming = {
  count: 'num_local_experts',
  width: 'intermediate_size',
  tensors: [['mlp.experts.gate_up_proj', 'mlp.experts.down_proj']],
  transposed: 'always',
  alternates: true,
  hasBlocks: true,
  mlx: 'mlp.experts',
};

const ROUTER: ExpertNaming = { count: EXPERTS.count, router: ['router'] };
const EVERY_OTHER_LAYER: WindowPattern = { period: 2 };

/** What transformers takes where the config says nothing of RoPE's scaling. */
const USUAL_YARN = { rope_type: 'yarn', factor: 32, truncate: false, original_max_position_embeddings: 4096 };

function rules(config: Config): Rule[] {
  const biased = [...plainAttention(config), router(config, ROUTER)];
  const layer = [
    ...biased,
    ...biased.map(biasOf),
    tensor('state', 'self_attn.sinks', 'attn_sinks.weight', [config.size('num_attention_heads')]),
    ...fusedExperts(config, EXPERTS),
    ...fusedBiases(config, EXPERTS, [['mlp.experts.gate_up_proj_bias', 'mlp.experts.down_proj_bias']]),
    ...norms(config, { input_layernorm: 'attn_norm', post_attention_layernorm: 'post_attention_norm' }),
  ];
  return [...outerRules(config), ...inEveryLayer(config, layer)];
}

export const gptOss: Architecture = {
  label: 'gpt-oss',
  modelTypes: ['gpt_oss'],
  className: 'GptOssForCausalLM',
  gguf: 'gpt-oss',
  text: {
    ...DECODER,
    head: { ...USUAL_HEAD, inGguf: 'needed' },
    overflows: ['F16'],
    defaults: {
      max_position_embeddings: 131_072,
      num_key_value_heads: 8,
      head_dim: 64,
      num_experts_per_tok: 4,
      rms_norm_eps: 1e-5,
      sliding_window: 128,
      rope_theta: 150_000,
      rope_parameters: USUAL_YARN,
    },
    settings: [...DECODER.settings, ...expertSettings(128, ROUTER), count(EXPERTS.width, 'expert_feed_forward_length')],
    assumes: { attention_bias: [true], swiglu_limit: [7] },
    layoutKeys: ['attention_bias'],
    // Beside `layer_types`, these are published and no runtime reads them.
    reads: ['layer_types', 'hidden_act', 'experts_per_token', 'initial_context_length'],
    rules,
    extras: (config) => [
      ...ropeExtras(ropeParameters(config), headSize(config), yarnScalings()),
      windowExtra(config, slidingLayers(config, EVERY_OTHER_LAYER), EVERY_OTHER_LAYER),
    ],
    fromGguf: (model) => ({
      ...ropeFromGguf(model),
      rope_scaling: yarnScalingFromGguf(model) ?? { rope_type: 'default' },
      ...windowFromGguf(model, EVERY_OTHER_LAYER),
    }),
  },
  mlx: {
    order: ['sinks', ...ATTENTION_ORDER, 'gate_proj', 'up_proj', 'down_proj', 'router', ...NORM_ORDER],
    head: 'needed',
    preciseRoles: ['router'],
    config: (settings) => ({
      sliding_window: settings.size('sliding_window'),
      layer_types: slidingLayerTypes(slidingLayers(settings, EVERY_OTHER_LAYER)),
    }),
  },
};
