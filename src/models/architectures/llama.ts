import type { Architecture, GgufExtras, TensorRule } from '../architecture.js';
import type { Config } from '../config.js';
import { joinExtras } from '../extras.js';
import { ignoredSlidingWindow } from '../parts/attention-span.js';
import {
  biasOf,
  evenHeadSize,
  feedForward,
  headSize,
  llamaAttention,
  optional,
  plainDecoder,
} from '../parts/decoder.js';
import { count, decoderSettings, headSizeSettings, SILU, TEXT_NAMING } from '../parts/family.js';
import { LLAMA_SCALINGS, ropeExtras, ropeParameters } from '../rope.js';

function tensors(config: Config): TensorRule[] {
  const matrices = [...llamaAttention(config), ...feedForward(config)];
  return plainDecoder(config, [...matrices, ...matrices.map(biasOf).map(optional)]);
}

function extras(config: Config): GgufExtras {
  const rope = ropeExtras(ropeParameters(config), headSize(config), LLAMA_SCALINGS);
  return joinExtras(rope, ignoredSlidingWindow(config));
}

export const llama: Architecture = {
  ...TEXT_NAMING,
  label: 'Llama',
  modelTypes: ['llama', 'mistral'],
  gguf: 'llama',
  defaults: { max_position_embeddings: 2048 },
  settings: [
    ...decoderSettings(),
    ...headSizeSettings({ default: evenHeadSize }),
    count('head_dim', 'rope.dimension_count'),
    count('vocab_size', 'vocab_size'),
  ],
  assumes: SILU,
  tensors,
  extras,
};
