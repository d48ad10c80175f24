// The language models of Mistral Small 3, Ministral 3 and Devstral 2. They have Llama's tensors.

import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { LLAMA_ROPE_TYPES, llama, mistralWindow } from './llama.js';
import type { Architecture, GgufExtra, MlxLayout, StoredModel } from './shared/architecture.js';
import { headSize, interleavedAttention } from './shared/attention.js';
import { DECODER, feedForward, MULTIMODAL_PREFIXES, plainDecoder, VISION_TOWER } from './shared/decoder.js';
import { ignoredSlidingWindow } from './shared/layers.js';
import { DENSE_MLX } from './shared/mlx.js';
import { LLAMA3_SCALINGS, ropeExtras, ropeParameters } from './shared/rope.js';
import { ropeFromGguf } from './shared/rope-from-gguf.js';
import { nestedTower, OUTER_TEXT, outerModule } from './shared/vlm.js';
import {
  temperatureExtra,
  temperatureFromGguf,
  type YarnReading,
  yarnScalingFromGguf,
  yarnScalings,
} from './shared/yarn.js';

const YARN: YarnReading = { betas: true, logMultiplier: 'plain' };

/** What transformers takes for a Ministral 3 whose config says nothing of RoPE. */
const USUAL_YARN = {
  rope_type: 'yarn',
  factor: 16,
  original_max_position_embeddings: 16_384,
  mscale: 1,
  mscale_all_dim: 1,
  llama_4_scaling_beta: 0.1,
};

function extras(config: Config): GgufExtra[] {
  const rope = ropeParameters(config);
  return [
    ...ropeExtras(rope, headSize(config), yarnScalings(YARN, LLAMA3_SCALINGS)),
    temperatureExtra(rope, YARN),
    ignoredSlidingWindow(mistralWindow(config)),
  ];
}

const scalingOf = (model: StoredModel): JsonObject | null => yarnScalingFromGguf(model, YARN, LLAMA_ROPE_TYPES);

const VLM_ASSUMES = { 'vision_config.hidden_act': ['silu'], projector_hidden_act: ['gelu'] };

/** mlx-vlm scales RoPE in other ways only for a Ministral 3. */
const LINEAR_ROPE = Object.fromEntries(
  ['rope_scaling.type', 'rope_scaling.rope_type', 'rope_parameters.rope_type'].map((key) => [
    key,
    ['default', 'linear'],
  ]),
);

const VLM: NonNullable<MlxLayout['vlm']> = {
  ...OUTER_TEXT,
  modelTypes: ['mistral3'],
  vision: [nestedTower('flat'), outerModule('multi_modal_projector.')],
  convolutions: /patch_conv\.weight$/,
  defaults: { image_token_index: 10 },
  config(settings) {
    const tower = settings.section('vision_config');
    const theta = tower.section('rope_parameters').number('rope_theta', tower.number('rope_theta', 10_000));
    const headSize = tower.size('hidden_size') / tower.size('num_attention_heads');
    return { vision_config: { rope_theta: theta, head_dim: headSize } };
  },
  text: { spared: ['head'], assumes: VLM_ASSUMES },
};

/** A plain Mistral, which has this name in GGUF only where it comes with a vision encoder. */
export const mistral3: Architecture = {
  label: 'Mistral 3',
  modelTypes: ['mistral'],
  wrappers: ['mistral3'],
  className: 'MistralForCausalLM',
  gguf: 'mistral3',
  text: {
    ...DECODER,
    prefixes: MULTIMODAL_PREFIXES,
    defaults: { max_position_embeddings: 131_072, num_attention_heads: 32, num_key_value_heads: 8 },
    settings: llama.text.settings,
    reads: ['sliding_window'],
    rules: (config) => plainDecoder(config, [...interleavedAttention(config), ...feedForward(config)]),
    extras,
    fromGguf: (model) => ({
      ...ropeFromGguf(model, LLAMA_ROPE_TYPES),
      rope_scaling: scalingOf(model),
      sliding_window: null,
    }),
  },
  vision: VISION_TOWER,
  mlx: {
    ...DENSE_MLX,
    lostWindow: mistralWindow,
    vlm: { ...VLM, text: { ...VLM.text, assumes: { ...VLM_ASSUMES, ...LINEAR_ROPE } } },
  },
};

/** It adds a temperature to attention. Only transformers 5 has it, so RoPE goes under its key. */
export const ministral3: Architecture = {
  ...mistral3,
  label: 'Ministral 3',
  modelTypes: ['ministral3'],
  className: 'Ministral3ForCausalLM',
  fitsGguf: (stored) => stored.has('attention.temperature_scale'),
  text: {
    ...mistral3.text,
    defaults: {
      ...mistral3.text.defaults,
      max_position_embeddings: 262_144,
      head_dim: 128,
      rms_norm_eps: 1e-5,
      rope_theta: 1_000_000,
      rope_parameters: USUAL_YARN,
    },
    reads: ['sliding_window', 'llama_4_scaling_beta'],
    fromGguf: (model) => ({
      rope_parameters: {
        rope_type: 'default',
        ...scalingOf(model),
        rope_theta: ropeFromGguf(model, LLAMA_ROPE_TYPES).rope_theta,
        ...temperatureFromGguf(model),
      },
    }),
  },
  mlx: { ...DENSE_MLX, lostWindow: mistralWindow, rope: 'parameters', vlm: VLM },
};
