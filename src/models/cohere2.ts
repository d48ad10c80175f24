import { WeightsmithError } from '../errors.js';
import type { Config } from '../text/config.js';
import type { Architecture, GgufExtra } from './shared/architecture.js';
import { evenHeadSize, headSize, plainAttention } from './shared/attention.js';
import {
  count,
  DECODER,
  feedForward,
  headSizeSettings,
  inEveryLayer,
  layerNormSettings,
  norms,
  outerRules,
  SILU,
  USUAL_HEAD,
} from './shared/decoder.js';
import { slidingLayers, type WindowPattern, windowExtra, windowFromGguf, windowPeriod } from './shared/layers.js';
import { ATTENTION_ORDER, NORM_ORDER } from './shared/mlx.js';
import { ropeExtras, ropeParameters } from './shared/rope.js';
import type { Rule } from './shared/rules.js';
import { yarnRopeFromGguf, yarnScalings } from './shared/yarn.js';

const WINDOWS: WindowPattern = { period: 4 };

/** Attention and the feed-forward block work side by side, after one norm. Q and K are stored as llama.cpp rotates them. */
function rules(config: Config): Rule[] {
  const layer = [...plainAttention(config), ...feedForward(config), ...norms(config, { input_layernorm: 'attn_norm' })];
  return [...outerRules(config), ...inEveryLayer(config, layer)];
}

function sliding(config: Config): boolean[] {
  return slidingLayers(config, { period: config.size('sliding_window_pattern', WINDOWS.period) });
}

function extras(config: Config): GgufExtra[] {
  return [
    { metadata: [['rope.scaling.type', 'string', 'none']] },
    ...ropeExtras(ropeParameters(config), headSize(config), yarnScalings()),
    { metadata: [['rope.dimension_count', 'uint32', headSize(config)]] },
    windowExtra(config, sliding(config), WINDOWS),
  ];
}

/** mlx-lm knows only a period, and takes a mask from the first layer that ends one. */
function periodForMlx(config: Config): number {
  const period = windowPeriod(sliding(config), WINDOWS);
  if (period !== undefined && period <= config.size('num_hidden_layers')) return period;
  const found = `${config.location} has layer_types without full attention at a regular interval`;
  throw new WeightsmithError('unsupported', `${found}, which mlx-lm cannot run. GGUF can hold them.`);
}

/** Command R7B and Command A. */
export const cohere2: Architecture = {
  label: 'Command',
  modelTypes: ['cohere2'],
  className: 'Cohere2ForCausalLM',
  gguf: 'cohere2',
  text: {
    ...DECODER,
    head: { ...USUAL_HEAD, isTiedByDefault: true, inGguf: 'none' },
    defaults: { max_position_embeddings: 8192, logit_scale: 0.0625, sliding_window: 4096 },
    settings: [
      ...layerNormSettings('layer_norm_eps'),
      ...headSizeSettings({ default: evenHeadSize }),
      { config: 'logit_scale', gguf: 'logit_scale', type: 'float32', onLogits: 'multiplies' },
      count('vocab_size', 'vocab_size'),
    ],
    assumes: {
      ...SILU,
      attention_bias: [false],
      head_dim: (config) => [evenHeadSize(config)],
      rotary_pct: [1],
      use_qk_norm: [false],
      use_gated_activation: [true],
      use_parallel_block: [true],
      position_embedding_type: ['rope_gptj'],
      order_of_interleaved_layers: ['local_attn_first'],
    },
    layoutKeys: ['attention_bias', 'use_qk_norm'],
    reads: ['layer_types', 'sliding_window_pattern', 'layer_switch', 'use_embedding_sharing', 'use_parallel_embedding'],
    rules,
    extras,
    fromGguf: (model) => ({ ...yarnRopeFromGguf(model), ...windowFromGguf(model, WINDOWS) }),
  },
  mlx: {
    order: [...ATTENTION_ORDER, 'gate_proj', 'up_proj', 'down_proj', ...NORM_ORDER],
    head: 'none',
    ignores: ['rope_scaling'],
    config: (settings) => ({
      sliding_window: settings.size('sliding_window'),
      sliding_window_pattern: periodForMlx(settings),
    }),
  },
};
