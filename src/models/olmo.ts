import type { Config } from '../text/config.js';
import type { Architecture, GgufExtra, MlxLayout } from './shared/architecture.js';
import { allHeadNorms, evenHeadSize, headSize, plainAttention } from './shared/attention.js';
import {
  DECODER,
  feedForward,
  inEveryLayer,
  norms,
  outerRules,
  POST_NORMS,
  SILU,
  USUAL_HEAD,
} from './shared/decoder.js';
import { slidingLayers, type WindowPattern, windowExtra, windowFromGguf } from './shared/layers.js';
import { DENSE_MLX } from './shared/mlx.js';
import { forLayersOfKind, ropeExtras, ropeParameters } from './shared/rope.js';
import { ropeByKind } from './shared/rope-from-gguf.js';
import type { Rule } from './shared/rules.js';
import { yarnRopeFromGguf, yarnScalingFromGguf, yarnScalings } from './shared/yarn.js';

/** Three layers slide, and then one sees the whole text. */
const WINDOWS: WindowPattern = { period: 4 };

function rules(config: Config): Rule[] {
  const layer = [
    ...plainAttention(config),
    ...allHeadNorms(config),
    ...feedForward(config),
    ...norms(config, POST_NORMS),
  ];
  return [...outerRules(config), ...inEveryLayer(config, layer)];
}

const MLX: MlxLayout = { ...DENSE_MLX, follows: ['head_dim'] };

export const olmo2: Architecture = {
  label: 'OLMo 2',
  modelTypes: ['olmo2'],
  className: 'Olmo2ForCausalLM',
  gguf: 'olmo2',
  text: {
    ...DECODER,
    head: { ...USUAL_HEAD, inGguf: 'needed' },
    defaults: { max_position_embeddings: 2048, rms_norm_eps: 1e-5 },
    assumes: { ...SILU, attention_bias: [false], head_dim: (config) => [evenHeadSize(config)] },
    layoutKeys: ['attention_bias'],
    rules,
    extras: (config) => ropeExtras(ropeParameters(config), headSize(config), yarnScalings()),
    fromGguf: yarnRopeFromGguf,
  },
  mlx: MLX,
};

const fullLayerRope = (config: Config): Config => ropeParameters(forLayersOfKind(config, 'full_attention'));

function extras(config: Config): GgufExtra[] {
  const rope = fullLayerRope(config);
  return [
    ...ropeExtras(rope, headSize(config), yarnScalings()),
    { metadata: [['rope.freq_base_swa', 'float32', rope.number('rope_theta')]] },
    windowExtra(config, slidingLayers(config, WINDOWS)),
  ];
}

/** In GGUF it is an OLMo 2 with a window. */
export const olmo3: Architecture = {
  label: 'Olmo 3',
  modelTypes: ['olmo3'],
  className: 'Olmo3ForCausalLM',
  gguf: 'olmo2',
  fitsGguf: (stored) => stored.number('attention.sliding_window', 0) > 0,
  text: {
    ...olmo2.text,
    defaults: { ...olmo2.text.defaults, rope_theta: 500_000, sliding_window: 4096 },
    assumes: {
      ...olmo2.text.assumes,
      'rope_parameters.sliding_attention.rope_type': ['default'],
      'rope_parameters.sliding_attention.rope_theta': (config) => [fullLayerRope(config).number('rope_theta')],
    },
    reads: ['layer_types', 'rope_local_base_freq'],
    extras,
    fromGguf: (model) => ({
      ...windowFromGguf(model, WINDOWS),
      rope_parameters: ropeByKind(model, yarnScalingFromGguf(model)),
    }),
  },
  mlx: { ...MLX, config: (settings) => ({ sliding_window: settings.size('sliding_window') }) },
};
