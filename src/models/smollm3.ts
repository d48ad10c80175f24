import type { Config } from '../text/config.js';
import type { Architecture } from './shared/architecture.js';
import { headSize, interleavedAttention } from './shared/attention.js';
import { count, DECODER, feedForward, plainDecoder, SILU, USUAL_HEAD } from './shared/decoder.js';
import { ignoredSlidingWindow, slidingWindow } from './shared/layers.js';
import { DENSE_MLX } from './shared/mlx.js';
import { ropeExtras, ropeParameters } from './shared/rope.js';
import { layerNumbers } from './shared/rules.js';
import { yarnRopeFromGguf, yarnScalings } from './shared/yarn.js';

/** llama.cpp leaves RoPE out of every fourth layer. */
const ROPE_INTERVAL = 4;

/** As `no_rope_layers` has it, in spite of its name: 1 for a layer with RoPE. */
function ropeLayers(config: Config): number[] {
  return layerNumbers(config, 'num_hidden_layers').map((layer) => ((layer + 1) % ROPE_INTERVAL === 0 ? 0 : 1));
}

function usedWindow(config: Config): number | undefined {
  return config.flag('use_sliding_window', false) ? slidingWindow(config) : undefined;
}

export const smollm3: Architecture = {
  label: 'SmolLM3',
  modelTypes: ['smollm3'],
  className: 'SmolLM3ForCausalLM',
  gguf: 'smollm3',
  text: {
    ...DECODER,
    head: { ...USUAL_HEAD, isTiedByDefault: true },
    defaults: { max_position_embeddings: 32_768, num_key_value_heads: 4, rope_theta: 2_000_000 },
    settings: [...DECODER.settings, count('vocab_size', 'vocab_size')],
    assumes: {
      ...SILU,
      attention_bias: [false],
      mlp_bias: [false],
      no_rope_layers: (config) => [ropeLayers(config)],
      no_rope_layer_interval: [ROPE_INTERVAL],
    },
    layoutKeys: ['attention_bias', 'mlp_bias'],
    reads: ['use_sliding_window', 'sliding_window', 'max_window_layers', 'layer_types'],
    rules: (config) => plainDecoder(config, [...interleavedAttention(config), ...feedForward(config)]),
    extras: (config) => [
      ...ropeExtras(ropeParameters(config), headSize(config), yarnScalings()),
      { metadata: [['rope.dimension_count', 'uint32', headSize(config)]] },
      ignoredSlidingWindow(usedWindow(config)),
    ],
    fromGguf: yarnRopeFromGguf,
  },
  mlx: {
    ...DENSE_MLX,
    follows: ['no_rope_layers', 'no_rope_layer_interval'],
    // mlx-lm slides only the layers that layer_types names.
    lostWindow: (settings) => (settings.has('layer_types') ? undefined : usedWindow(settings)),
  },
};
