import type { Config } from '../text/config.js';
import type { Architecture, GgufExtras, TensorRule } from './shared/architecture.js';
import { ignoredSlidingWindow, slidingWindow } from './shared/attention-span.js';
import {
  attentionInputs,
  attentionOutput,
  biasOf,
  evenHeadSize,
  feedForward,
  headSize,
  plainDecoder,
} from './shared/decoder.js';
import { joinExtras } from './shared/extras.js';
import { decoderSettings, headSizeSettings, SILU, TEXT_NAMING } from './shared/family.js';
import { DENSE_MLX } from './shared/mlx.js';
import { ropeExtras, ropeParameters } from './shared/rope.js';
import { ropeFromGguf } from './shared/rope-from-gguf.js';

function tensors(config: Config): TensorRule[] {
  const inputs = attentionInputs(config);
  return plainDecoder(config, [...inputs, ...inputs.map(biasOf), attentionOutput(config), ...feedForward(config)]);
}

function usedWindow(config: Config): number | undefined {
  return config.flag('use_sliding_window', false) ? slidingWindow(config) : undefined;
}

function extras(config: Config): GgufExtras {
  return joinExtras(ropeExtras(ropeParameters(config), headSize(config)), ignoredSlidingWindow(usedWindow(config)));
}

export const qwen2: Architecture = {
  ...TEXT_NAMING,
  label: 'Qwen2',
  modelTypes: ['qwen2'],
  className: 'Qwen2ForCausalLM',
  gguf: 'qwen2',
  defaults: { max_position_embeddings: 32_768, sliding_window: 4096 },
  settings: [...decoderSettings(), ...headSizeSettings()],
  assumes: { ...SILU, is_causal: [true], head_dim: (config) => [evenHeadSize(config)] },
  reads: ['use_sliding_window', 'max_window_layers', 'layer_types'],
  mlx: { ...DENSE_MLX, lostWindow: usedWindow },
  tensors,
  extras,
  fromGguf: (model) => ({ ...ropeFromGguf(model), use_sliding_window: false }),
};
