import type { Config } from '../text/config.js';
import type { Architecture } from './shared/architecture.js';
import { evenHeadSize, headSize, plainAttention } from './shared/attention.js';
import {
  DECODER,
  gatelessFeedForward,
  headSizeSettings,
  layerNormSettings,
  plainDecoder,
  USUAL_HEAD,
} from './shared/decoder.js';
import { ignoredSlidingWindow, slidingWindow } from './shared/layers.js';
import { ATTENTION_ORDER, NORM_ORDER } from './shared/mlx.js';
import { ropeExtras, ropeParameters } from './shared/rope.js';
import { biasOf, type Rule } from './shared/rules.js';
import { yarnRopeFromGguf, yarnScalings } from './shared/yarn.js';

/** Every norm and matrix but the embedding and the head has a bias. */
function rules(config: Config): Rule[] {
  const layer = [...plainAttention(config), ...gatelessFeedForward(config, 'mlp.c_fc', 'mlp.c_proj')];
  return plainDecoder(config, layer).flatMap((rule) =>
    rule.role === 'embedding' || rule.role === 'head' ? [rule] : [rule, biasOf(rule)],
  );
}

export const starcoder2: Architecture = {
  label: 'StarCoder2',
  modelTypes: ['starcoder2'],
  className: 'Starcoder2ForCausalLM',
  gguf: 'starcoder2',
  text: {
    ...DECODER,
    head: { ...USUAL_HEAD, isTiedByDefault: true },
    defaults: { max_position_embeddings: 4096, num_key_value_heads: 2 },
    settings: [...layerNormSettings('norm_epsilon'), ...headSizeSettings()],
    assumes: {
      hidden_act: ['gelu_pytorch_tanh', 'gelu_new', 'gelu_fast', 'gelu'],
      use_bias: [true],
      head_dim: (config) => [evenHeadSize(config)],
      mlp_type: ['default'],
      norm_type: ['layer_norm'],
    },
    layoutKeys: ['use_bias'],
    reads: ['sliding_window'],
    rules,
    extras: (config) => [
      ...ropeExtras(ropeParameters(config), headSize(config), yarnScalings()),
      ignoredSlidingWindow(slidingWindow(config)),
    ],
    fromGguf: yarnRopeFromGguf,
  },
  mlx: {
    order: [...ATTENTION_ORDER, 'c_fc', 'c_proj', ...NORM_ORDER],
    ignores: ['rope_scaling'],
    lostWindow: slidingWindow,
  },
};
