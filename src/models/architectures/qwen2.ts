import type { Architecture, GgufExtras, TensorRule } from '../architecture.js';
import type { Config } from '../config.js';
import { joinExtras } from '../extras.js';
import { DENSE_MLX } from '../mlx.js';
import { ignoredSlidingWindow, slidingWindow } from '../parts/attention-span.js';
import {
  attentionInputs,
  attentionOutput,
  biasOf,
  evenHeadSize,
  feedForward,
  headSize,
  plainDecoder,
} from '../parts/decoder.js';
import { decoderSettings, headSizeSettings, SILU, TEXT_NAMING } from '../parts/family.js';
import { restoreRope } from '../restore/rope.js';
import { ropeExtras, ropeParameters } from '../rope.js';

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
  restore: (model) => ({ ...restoreRope(model), use_sliding_window: false }),
};
