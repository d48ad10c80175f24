import type { Step } from '../tensor/steps.js';
import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { pythonFloat } from '../text/json-document.js';
import { type Architecture, type GgufExtra, type StoredModel, textModelOf } from './shared/architecture.js';
import { attentionInputs, attentionOutput, evenHeadSize, headSize } from './shared/attention.js';
import { hasBiases, QKV, withBiases } from './shared/biases.js';
import {
  DECODER,
  fusedFeedForward,
  inEveryLayer,
  MULTIMODAL_PREFIXES,
  norms,
  outerRules,
  SILU,
  VISION_TOWER,
} from './shared/decoder.js';
import { DENSE_MLX } from './shared/mlx.js';
import { ropeExtras, ropeParameters, rotaryDimensions, sectionExtra, sectionsFromGguf } from './shared/rope.js';
import { partialRotaryFactor, ropeTheta } from './shared/rope-from-gguf.js';
import { biasOf, type Rule, sideOf } from './shared/rules.js';
import { yarnScalingFromGguf, yarnScalings } from './shared/yarn.js';

const LAYER_NORMS = {
  input_layernorm: 'attn_norm',
  post_self_attn_layernorm: 'post_attention_norm',
  post_attention_layernorm: 'ffn_norm',
  post_mlp_layernorm: 'post_ffw_norm',
};

function rulesWith(config: Config, inputs: readonly Rule[]): Rule[] {
  const layer = [...inputs, attentionOutput(config), ...fusedFeedForward(config), ...norms(config, LAYER_NORMS)];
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
    rules: (config) => rulesWith(config, withBiases(attentionInputs(config), 'attention_bias')),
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

// With vision, llama.cpp rotates each row of the rotated part's first half with its twin in the second half.
// transformers rotates neighbours, with vision or without.

const USUAL_SECTIONS = [8, 12, 12];

/** Within the rotated part of each head, the even rows come first and then the odd ones. */
function withPairsApart(rule: Rule, config: Config): Rule {
  const [[rows = 1, ...columns] = []] = rule.shapes;
  const size = headSize(config);
  const rotated = rotaryDimensions(config, size);
  const sizes = rotated < size ? [rotated, size - rotated] : [size];
  const steps: Step[] = [
    { kind: 'unflatten', axis: 0, count: rows / size },
    { kind: 'split', axis: 1, sizes },
    { kind: 'unflatten', axis: 1, count: rotated / 2, only: 0 },
    { kind: 'permute', axes: columns.length > 0 ? [0, 2, 1, 3] : [0, 2, 1], only: 0 },
    { kind: 'flatten', axis: 1, count: 2, only: 0 },
    { kind: 'concatenate', axis: 1, sizes },
    { kind: 'flatten', axis: 0, count: rows / size },
  ];
  return { ...rule, gguf: sideOf({ ...rule.gguf.written, steps }) };
}

function visionRules(config: Config): Rule[] {
  const matrices = attentionInputs(config);
  const inputs = [...matrices, ...matrices.map(biasOf)];
  return rulesWith(
    config,
    inputs.map((rule) => (rule.role === 'attention-v' ? rule : withPairsApart(rule, config))),
  );
}

/** Each axis has a run of frequencies here, so none is left unrotated. */
function visionExtras(config: Config): GgufExtra[] {
  const rope = ropeParameters(config);
  const sectioned = rope.with({ mrope_section: rope.numbers('mrope_section', USUAL_SECTIONS) });
  const { metadata } = sectionExtra(sectioned, rotaryDimensions(config, headSize(config)));
  return [...extras(config), { metadata }];
}

/** On text the sections change nothing, so the language model comes back as a GLM-4, which transformers runs alone. */
function visionFromGguf(model: StoredModel): JsonObject {
  sectionsFromGguf(model.stored);
  return { ...fromGguf(model), ...textModelOf(glm4) };
}

/** GLM-4.1V and GLM-4.6V-Flash. */
export const glm4v: Architecture = {
  label: 'GLM-4V',
  modelTypes: ['glm4v'],
  className: glm4.className,
  gguf: 'glm4',
  fitsGguf: (stored) => stored.has('rope.dimension_sections'),
  text: {
    ...DECODER,
    prefixes: MULTIMODAL_PREFIXES,
    defaults: { max_position_embeddings: 32_768, num_key_value_heads: 2, rms_norm_eps: 1e-5 },
    assumes: { ...SILU, attention_bias: [true], head_dim: (config) => [evenHeadSize(config)] },
    reads: ['partial_rotary_factor'],
    rules: visionRules,
    extras: visionExtras,
    fromGguf: visionFromGguf,
    impliedSettings: (stored, _, settings) => ({
      partial_rotary_factor: Number(partialRotaryFactor({ stored, settings }).text),
    }),
  },
  vision: VISION_TOWER,
};
