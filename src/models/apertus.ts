import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { pythonFloat } from '../text/json-document.js';
import { LLAMA_ROPE_TYPES } from './llama.js';
import type { Architecture, GgufExtra, StoredModel } from './shared/architecture.js';
import { evenHeadSize, headNorms, headSize, plainAttention } from './shared/attention.js';
import { hasBiases, withBiases } from './shared/biases.js';
import { count, DECODER, gatelessFeedForward, inEveryLayer, norms, outerRules, USUAL_HEAD } from './shared/decoder.js';
import { ATTENTION_ORDER } from './shared/mlx.js';
import { LLAMA3_SCALINGS, ropeExtras, ropeParameters } from './shared/rope.js';
import { inMetadata, type Rule } from './shared/rules.js';
import { yarnRopeFromGguf, yarnScalings } from './shared/yarn.js';

const LAYER_NORMS = { attention_layernorm: 'attn_norm', feedforward_layernorm: 'ffn_norm' };

/** What transformers takes where the config has no section on RoPE, whatever its `rope_theta`. */
const USUAL_ROPE = {
  rope_type: 'llama3',
  rope_theta: 12_000_000,
  factor: 8,
  original_max_position_embeddings: 8192,
  low_freq_factor: 1,
  high_freq_factor: 4,
};

/** The activation, xIELU, has four numbers of its own in each layer. */
const ACTIVATION: readonly Rule[] = [
  inMetadata('mlp.act_fn.alpha_n', 'xielu.alpha_n', [1]),
  inMetadata('mlp.act_fn.alpha_p', 'xielu.alpha_p', [1]),
  inMetadata('mlp.act_fn.beta', 'xielu.beta', []),
  inMetadata('mlp.act_fn.eps', 'xielu.eps', []),
];

function rules(config: Config): Rule[] {
  const attention = [...withBiases(plainAttention(config), 'attention_bias'), ...headNorms(config)];
  const layer = [...attention, ...gatelessFeedForward(config), ...ACTIVATION, ...norms(config, LAYER_NORMS)];
  return [...outerRules(config), ...inEveryLayer(config, layer)];
}

const statesRope = (config: Config): boolean => config.has('rope_scaling') || config.has('rope_parameters');

function extras(config: Config): GgufExtra[] {
  const rope = ropeParameters(statesRope(config) ? config : config.with({ rope_parameters: USUAL_ROPE }));
  return [
    ...ropeExtras(rope, headSize(config), yarnScalings({}, LLAMA3_SCALINGS)),
    { metadata: [['rope.dimension_count', 'uint32', headSize(config)]] },
  ];
}

function fromGguf(model: StoredModel): JsonObject {
  const rope = yarnRopeFromGguf(model, LLAMA_ROPE_TYPES);
  return {
    ...rope,
    rope_scaling: rope.rope_scaling ?? { rope_type: 'default' },
    attention_bias: hasBiases(model, 'self_attn'),
  };
}

function mlxKeys(settings: Config): JsonObject {
  const { rope_theta: theta, ...scaling } = USUAL_ROPE;
  return {
    attention_bias: settings.flag('attention_bias', false),
    mlp_bias: false,
    post_norm: false,
    qk_norm: true,
    ...(!statesRope(settings) && { rope_theta: pythonFloat(theta), rope_scaling: scaling }),
  };
}

export const apertus: Architecture = {
  label: 'Apertus',
  modelTypes: ['apertus'],
  className: 'ApertusForCausalLM',
  gguf: 'apertus',
  text: {
    ...DECODER,
    head: { ...USUAL_HEAD, inGguf: 'needed' },
    defaults: { max_position_embeddings: 65_536, rms_norm_eps: 1e-5, rope_theta: USUAL_ROPE.rope_theta },
    settings: [...DECODER.settings, count('vocab_size', 'vocab_size')],
    assumes: { hidden_act: ['xielu'], mlp_bias: [false], qk_norm: [true], post_norm: [false] },
    layoutKeys: ['hidden_act', 'mlp_bias', 'qk_norm'],
    reads: ['attention_bias'],
    rules,
    extras,
    fromGguf,
  },
  mlx: {
    steps: [{ pattern: /\.act_fn\.alpha_[np]$/, steps: [{ kind: 'drop-axis', axis: 0 }] }],
    order: [
      ...ATTENTION_ORDER,
      ...['up_proj', 'down_proj', 'alpha_p', 'alpha_n', 'beta', 'eps'],
      ...Object.keys(LAYER_NORMS),
    ],
    assumes: { attention_bias: [false], head_dim: (config) => [evenHeadSize(config)] },
    config: mlxKeys,
  },
};
