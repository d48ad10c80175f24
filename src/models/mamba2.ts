import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import {
  type Architecture,
  type GgufExtra,
  ignoredSetting,
  type MetadataEntry,
  type StoredModel,
} from './shared/architecture.js';
import { count, DECODER, norms, SILU } from './shared/decoder.js';
import {
  BACKBONE,
  backboneRules,
  FREE_TIME_STEP,
  impliedByMamba,
  MAMBA_IDLE_KEYS,
  MAMBA_IN_MLX,
  MAMBA_ORDER,
  type MambaKeys,
  mambaMixer,
  mambaSettings,
  mambaWidthExtra,
  NO_TIME_STEP_LIMIT,
  UNLIMITED_CONTEXT,
} from './shared/mamba.js';
import { inexpressible } from './shared/rope-from-gguf.js';
import { inLayers, layerNumbers, type Rule, under } from './shared/rules.js';

const KEYS: MambaKeys = {
  heads: 'num_heads',
  headSize: 'head_dim',
  groups: 'n_groups',
  state: 'state_size',
  kernel: 'conv_kernel',
  convolutionBias: 'use_conv_bias',
};

const widthOf = (config: Config): number => config.size('num_heads') * config.size('head_dim');

function rules(config: Config): Rule[] {
  const layer = [
    ...norms(config, { norm: 'attn_norm' }),
    ...under('mixer.', '', mambaMixer(config, KEYS, widthOf(config))),
  ];
  return [...backboneRules(config), ...inLayers('backbone.layers', layerNumbers(config, 'num_hidden_layers'), layer)];
}

/** llama.cpp wants them, though the model has neither. */
const ABSENT_MODULES = ['feed_forward_length', 'attention.head_count'];

function extras(config: Config): GgufExtra[] {
  const groups = config.size('n_groups');
  const normed = `llama.cpp normalizes each of the ${groups} groups (n_groups) apart, as Mamba-2's own code does. transformers normalizes them together, so its results differ.`;
  return [
    { metadata: [UNLIMITED_CONTEXT, ...ABSENT_MODULES.map((key): MetadataEntry => [key, 'uint32', 0])] },
    mambaWidthExtra(widthOf(config)),
    groups > 1 ? ignoredSetting(normed) : {},
  ];
}

function fromGguf({ settings, stored }: StoredModel): JsonObject {
  for (const key of ['context_length', ...ABSENT_MODULES]) stored.get(key);
  const expand = widthOf(settings) / settings.size('hidden_size');
  if (!Number.isInteger(expand)) throw inexpressible(stored, 'has an ssm.inner_size that is no multiple of its width');
  return { expand, time_step_limit: undefined };
}

export const mamba2: Architecture = {
  label: 'Mamba-2',
  modelTypes: ['mamba2'],
  className: 'Mamba2ForCausalLM',
  gguf: 'mamba2',
  text: {
    ...DECODER,
    ...BACKBONE,
    defaults: { num_heads: 128, head_dim: 64, n_groups: 8, state_size: 128, conv_kernel: 4, layer_norm_epsilon: 1e-5 },
    settings: [
      count('num_hidden_layers', 'block_count'),
      count('hidden_size', 'embedding_length'),
      ...mambaSettings(KEYS),
      { config: 'layer_norm_epsilon', gguf: 'attention.layer_norm_rms_epsilon', type: 'float32' },
    ],
    assumes: { ...SILU, ...FREE_TIME_STEP, use_bias: [false], use_conv_bias: [true], rms_norm: [true] },
    layoutKeys: ['use_bias'],
    reads: [...MAMBA_IDLE_KEYS, 'expand', 'intermediate_size', 'norm_before_gate'],
    rules,
    extras,
    impliedSettings: (stored) => impliedByMamba(stored, KEYS),
    fromGguf,
  },
  mlx: {
    ...MAMBA_IN_MLX,
    order: MAMBA_ORDER,
    rope: 'none',
    follows: ['use_conv_bias', 'time_step_limit'],
    assumes: { layer_norm_epsilon: [1e-5] },
    config: (settings) => ({
      ...(!settings.has('time_step_limit') && NO_TIME_STEP_LIMIT),
      head_dim: settings.size('head_dim'),
      intermediate_size: widthOf(settings),
      time_step_rank: settings.get('time_step_rank') ?? 'auto',
      use_bias: false,
      use_conv_bias: settings.flag('use_conv_bias', true),
    }),
  },
};
