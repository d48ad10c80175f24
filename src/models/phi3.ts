import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import type { Architecture, GgufExtra, StoredModel } from './shared/architecture.js';
import { attentionOutput, evenHeadSize, headSize } from './shared/attention.js';
import { count, DECODER, decoderSettings, fusedFeedForward, plainDecoder, SILU } from './shared/decoder.js';
import { ignoredSlidingWindow, slidingWindow } from './shared/layers.js';
import { DENSE_MLX } from './shared/mlx.js';
import { LONG_ROPE_SCALINGS, ropeExtras, ropeParameters, rotaryDimensions } from './shared/rope.js';
import { partialRotaryFactor, ropeScaling, ropeTheta } from './shared/rope-from-gguf.js';
import { type Rule, weight } from './shared/rules.js';

function rules(config: Config): Rule[] {
  const hidden = config.size('hidden_size');

  const heads = config.size('num_attention_heads') + 2 * config.size('num_key_value_heads');
  return plainDecoder(config, [
    weight('attention-qkv', 'self_attn.qkv_proj', 'attn_qkv', [heads * headSize(config), hidden]),
    attentionOutput(config),
    ...fusedFeedForward(config),
  ]);
}

function extras(config: Config): GgufExtra[] {
  // For Phi-3, transformers takes the original context from the top level alone.
  const original = config.size('original_max_position_embeddings');
  const declared = ropeParameters(config);
  const rope = declared.with({
    original_max_position_embeddings: original,
    factor: declared.number('factor', config.size('max_position_embeddings') / original),
  });
  const dimensions = rotaryDimensions(config, headSize(config));
  const window = config.get('sliding_window') ? config.size('sliding_window') : 0;
  return [
    { metadata: [['rope.dimension_count', 'uint32', dimensions]] },
    { metadata: [['attention.sliding_window', 'uint32', window]] },
    ...ropeExtras(rope, dimensions, LONG_ROPE_SCALINGS),
    ignoredSlidingWindow(slidingWindow(config)),
  ];
}

function fromGguf(model: StoredModel): JsonObject {
  return {
    rope_theta: ropeTheta(model),
    rope_scaling: ropeScaling(model, ['longrope']),
    partial_rotary_factor: partialRotaryFactor(model),
    sliding_window: model.stored.number('attention.sliding_window', 0) || null,
  };
}

/** Phi-3, Phi-3.5, Phi-4 and Phi-4-mini. */
export const phi3: Architecture = {
  label: 'Phi',
  modelTypes: ['phi3'],
  className: 'Phi3ForCausalLM',
  gguf: 'phi3',
  adoptedCode: /(^|--)(modeling|configuration)_phi3\.Phi3\w+$/,
  text: {
    ...DECODER,
    defaults: { max_position_embeddings: 4096, original_max_position_embeddings: 4096, rms_norm_eps: 1e-5 },
    settings: [...decoderSettings(), count('original_max_position_embeddings', 'rope.scaling.original_context_length')],
    assumes: { ...SILU, head_dim: (config) => [evenHeadSize(config)] },
    reads: ['partial_rotary_factor', 'sliding_window'],
    rules,
    extras,
    fromGguf,
  },
  tokenizer: { strippingLabel: 'Phi-3' },
  mlx: { ...DENSE_MLX, lostWindow: slidingWindow },
};
