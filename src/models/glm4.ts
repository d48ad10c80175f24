import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { pythonFloat } from '../text/json-document.js';
import type { Architecture, GgufExtra, StoredModel } from './shared/architecture.js';
import { attentionInputs, attentionOutput, headSize } from './shared/attention.js';
import { hasBiases, QKV, withBiases } from './shared/biases.js';
import { DECODER, fusedFeedForward, inEveryLayer, norms, outerRules } from './shared/decoder.js';
import { DENSE_MLX } from './shared/mlx.js';
import { ropeExtras, ropeParameters, rotaryDimensions } from './shared/rope.js';
import { inexpressible, partialRotaryFactor, ropeTheta } from './shared/rope-from-gguf.js';
import type { Rule } from './shared/rules.js';
import { yarnScalingFromGguf, yarnScalings } from './shared/yarn.js';

const LAYER_NORMS = {
  input_layernorm: 'attn_norm',
  post_self_attn_layernorm: 'post_attention_norm',
  post_attention_layernorm: 'ffn_norm',
  post_mlp_layernorm: 'post_ffw_norm',
};

function rules(config: Config): Rule[] {
  const attention = [...withBiases(attentionInputs(config), 'attention_bias'), attentionOutput(config)];
  const layer = [...attention, ...fusedFeedForward(config), ...norms(config, LAYER_NORMS)];
  return [...outerRules(config), ...inEveryLayer(config, layer)];
}

function extras(config: Config): GgufExtra[] {
  const dimensions = rotaryDimensions(config, headSize(config));
  return [
    ...ropeExtras(ropeParameters(config), dimensions, yarnScalings()),
    { metadata: [['rope.dimension_count', 'uint32', dimensions]] },
  ];
}

function fromGguf(model: StoredModel): JsonObject {
  if (model.stored.has('rope.dimension_sections')) {
    throw inexpressible(model.stored, 'has the RoPE sections of a model with vision, whose Q and K are reordered');
  }
  return {
    rope_theta: ropeTheta(model),
    rope_scaling: yarnScalingFromGguf(model),
    partial_rotary_factor: partialRotaryFactor(model),
    attention_bias: hasBiases(model, 'self_attn', QKV),
  };
}

/** GLM-4-0414 and GLM-Z1. */
export const glm4: Architecture = {
  label: 'GLM-4',
  modelTypes: ['glm4'],
  className: 'Glm4ForCausalLM',
  gguf: 'glm4',
  text: {
    ...DECODER,
    defaults: {
      max_position_embeddings: 131_072,
      num_key_value_heads: 2,
      head_dim: 128,
      rms_norm_eps: 1.5625e-7,
      partial_rotary_factor: 0.5,
      attention_bias: true,
    },
    rules,
    extras,
    fromGguf,
  },
  mlx: {
    order: [...DENSE_MLX.order, 'post_self_attn_layernorm', 'post_mlp_layernorm'],
    head: 'needed',
    ignores: ['rope_scaling'],
    config: (settings) => ({
      attention_bias: settings.flag('attention_bias', true),
      partial_rotary_factor: pythonFloat(
        ropeParameters(settings).number('partial_rotary_factor', settings.number('partial_rotary_factor', 0.5)),
      ),
    }),
  },
};
