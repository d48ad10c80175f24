import type { Config } from '../text/config.js';
import { SANDWICH_NORMS, TANH_GELU } from './gemma3.js';
import type { Architecture, Setting } from './shared/architecture.js';
import { evenHeadSize, headSize, plainAttention } from './shared/attention.js';
import { DECODER, feedForward, inEveryLayer, norms, outerRules, PLUS_ONE, USUAL_HEAD } from './shared/decoder.js';
import { slidingLayers, slidingWindow, type WindowPattern, windowExtra, windowFromGguf } from './shared/layers.js';
import { ATTENTION_ORDER, FEED_FORWARD_ORDER } from './shared/mlx.js';
import { ropeExtras, ropeParameters } from './shared/rope.js';
import { ropeFromGguf } from './shared/rope-from-gguf.js';
import type { Rule } from './shared/rules.js';

const PATTERN: WindowPattern = { period: 2 };

/** llama.cpp tells the 27B model by its depth, and scales its queries in another way. */
const LAYERS_OF_27B = 46;

function queryScalar(config: Config): number {
  return config.size('num_hidden_layers') === LAYERS_OF_27B ? evenHeadSize(config) : headSize(config);
}

/** A null turns the cap off in transformers, and neither llama.cpp nor mlx-lm can do that. */
function softCap(key: string, usual: number): Setting {
  function resolve(config: Config): number {
    if (config.values[key] === null || config.get(key) === 0) throw config.fault(key, 'a number above zero');
    return config.number(key, usual);
  }
  return { config: key, gguf: key, type: 'float32', resolve };
}

function rules(config: Config): Rule[] {
  const layer = [...plainAttention(config), ...feedForward(config), ...norms(config, SANDWICH_NORMS, PLUS_ONE)];
  return [...outerRules(config, PLUS_ONE), ...inEveryLayer(config, layer)];
}

export const gemma2: Architecture = {
  label: 'Gemma 2',
  modelTypes: ['gemma2'],
  className: 'Gemma2ForCausalLM',
  gguf: 'gemma2',
  text: {
    ...DECODER,
    head: { ...USUAL_HEAD, isTiedByDefault: true, inGguf: 'none' },
    defaults: {
      max_position_embeddings: 8192,
      num_key_value_heads: 4,
      head_dim: 256,
      query_pre_attn_scalar: 256,
      sliding_window: 4096,
    },
    settings: [...DECODER.settings, softCap('attn_logit_softcapping', 50), softCap('final_logit_softcapping', 30)],
    assumes: {
      hidden_activation: TANH_GELU,
      attention_bias: [false],
      use_bidirectional_attention: [false],
      query_pre_attn_scalar: (config) => [queryScalar(config)],
    },
    layoutKeys: ['attention_bias'],
    // transformers passes over the last two.
    reads: ['layer_types', 'hidden_act', 'sliding_window_size'],
    rules,
    extras: (config) => [
      ...ropeExtras(ropeParameters(config), headSize(config)),
      windowExtra(config, slidingLayers(config, PATTERN), PATTERN),
    ],
    impliedSettings: (_stored, _shapeOf, settings) => ({ query_pre_attn_scalar: queryScalar(settings) }),
    fromGguf: (model) => ({
      ...ropeFromGguf(model),
      // The first GGUFs state no window, and llama.cpp then takes the usual one.
      ...(model.stored.has('attention.sliding_window') && windowFromGguf(model, PATTERN)),
    }),
  },
  mlx: {
    order: [
      ...ATTENTION_ORDER,
      ...FEED_FORWARD_ORDER,
      ...['input_layernorm', 'pre_feedforward_layernorm', 'post_feedforward_layernorm', 'post_attention_layernorm'],
    ],
    head: 'none',
    follows: ['query_pre_attn_scalar'],
    ignores: ['rope_scaling'],
    lostWindow: slidingWindow,
    config: (settings) => ({ query_pre_attn_scalar: settings.number('query_pre_attn_scalar') }),
  },
};
