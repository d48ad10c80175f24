import type { Config } from '../text/config.js';
import type { Architecture } from './shared/architecture.js';
import { attentionInputs, attentionOutput, evenHeadSize, headSize } from './shared/attention.js';
import { DECODER, feedForward, plainDecoder, SILU } from './shared/decoder.js';
import { ignoredSlidingWindow, slidingWindow } from './shared/layers.js';
import { DENSE_MLX } from './shared/mlx.js';
import { ropeExtras, ropeParameters } from './shared/rope.js';
import { ropeFromGguf } from './shared/rope-from-gguf.js';
import { biasOf, type Rule } from './shared/rules.js';

function rules(config: Config): Rule[] {
  const inputs = attentionInputs(config);
  return plainDecoder(config, [...inputs, ...inputs.map(biasOf), attentionOutput(config), ...feedForward(config)]);
}

export function usedWindow(config: Config): number | undefined {
  return config.flag('use_sliding_window', false) ? slidingWindow(config) : undefined;
}

export const qwen2: Architecture = {
  label: 'Qwen2',
  modelTypes: ['qwen2'],
  className: 'Qwen2ForCausalLM',
  gguf: 'qwen2',
  text: {
    ...DECODER,
    defaults: { max_position_embeddings: 32_768, sliding_window: 4096 },
    assumes: { ...SILU, is_causal: [true], head_dim: (config) => [evenHeadSize(config)] },
    reads: ['use_sliding_window', 'max_window_layers', 'layer_types'],
    rules,
    extras: (config) => [
      ...ropeExtras(ropeParameters(config), headSize(config)),
      ignoredSlidingWindow(usedWindow(config)),
    ],
    fromGguf: (model) => ({ ...ropeFromGguf(model), use_sliding_window: false }),
  },
  tokenizer: { className: 'Qwen2Tokenizer' },
  mlx: { ...DENSE_MLX, lostWindow: usedWindow },
};
