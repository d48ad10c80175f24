import type { Architecture, GgufExtras, TensorRule } from '../architecture.js';
import type { Config } from '../config.js';
import { joinExtras } from '../extras.js';
import { ignoredSlidingWindow } from '../parts/attention-span.js';
import {
  attentionInputs,
  attentionOutput,
  biasOf,
  evenHeadSize,
  feedForward,
  headSize,
  optional,
  plainDecoder,
} from '../parts/decoder.js';
import { count, decoderSettings, headSizeSettings, SILU, TEXT_NAMING } from '../parts/family.js';
import { LLAMA_SCALINGS, ropeExtras, ropeParameters } from '../rope.js';
import type { Step } from '../steps.js';

export function llamaAttention(config: Config): TensorRule[] {
  if (headSize(config) % 2 !== 0) throw config.fault('head_dim', 'an even number');
  // Transformers rotates each row of a head's first half with its twin in the second; llama.cpp rotates neighbours.
  const rotarySteps: Step[] = [{ kind: 'interleave', groups: 2, length: headSize(config) / 2 }];
  return [...attentionInputs(config, { rotarySteps }), attentionOutput(config)];
}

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
  classes: ['LlamaForCausalLM', 'LLaMAForCausalLM', 'LlamaModel', 'MistralForCausalLM', 'MistralModel'],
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
