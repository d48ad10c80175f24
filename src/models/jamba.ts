// Jamba: Mamba-1 with norms of its own. Attention and experts each recur at a period, from an offset on.

import { WeightsmithError } from '../errors.js';
import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import type { Architecture, GgufExtra, ShapeFinder } from './shared/architecture.js';
import { evenHeadSize, plainAttention } from './shared/attention.js';
import { count, DECODER, decoderSettings, feedForward, norms, outerRules, SILU } from './shared/decoder.js';
import { type ExpertNaming, expertSettings, routedExperts } from './shared/experts.js';
import { convolution, keyHeadsExtra, keyHeadsFromGguf } from './shared/hybrid.js';
import { inEachLayer } from './shared/layers.js';
import { MAMBA_IDLE_KEYS, MAMBA_IN_MLX, mambaWidthExtra, NEGATE_EXP } from './shared/mamba.js';
import { ATTENTION_ORDER } from './shared/mlx.js';
import { inexpressible } from './shared/rope-from-gguf.js';
import { biasOf, layerNumbers, type Rule, renamedInHf, tensor, under, weight } from './shared/rules.js';

type Recurring = 'attn' | 'expert';

const EXPERTS: ExpertNaming = { modules: ['feed_forward'], router: ['router'], width: 'intermediate_size' };

function recursAt(config: Config, module: Recurring, layer: number): boolean {
  return layer % config.size(`${module}_layer_period`) === config.number(`${module}_layer_offset`);
}

const mambaWidth = (config: Config): number => config.size('mamba_expand') * config.size('hidden_size');

function timeStepRank(config: Config): number {
  const usual = Math.ceil(config.size('hidden_size') / 16);
  return config.get('mamba_dt_rank') === 'auto' ? usual : config.size('mamba_dt_rank', usual);
}

function mamba(config: Config): Rule[] {
  const hidden = config.size('hidden_size');
  const width = mambaWidth(config);
  const state = config.size('mamba_d_state');
  const rank = config.size('mamba_dt_rank');
  const timeStep = weight('projection', 'dt_proj', 'ssm_dt', [width, rank]);
  const bias = tensor('convolution', 'conv1d.bias', 'ssm_conv1d.bias', [width]);
  return under('mamba.', '', [
    weight('projection', 'in_proj', 'ssm_in', [2 * width, hidden]),
    convolution('conv1d', 'ssm_conv1d', width, config.size('mamba_d_conv')),
    ...(config.flag('mamba_conv_bias', true) ? [bias] : []),
    weight('projection', 'x_proj', 'ssm_x', [rank + 2 * state, width]),
    weight('norm', 'dt_layernorm', 'ssm_dt_norm', [rank]),
    weight('norm', 'b_layernorm', 'ssm_b_norm', [state]),
    weight('norm', 'c_layernorm', 'ssm_c_norm', [state]),
    timeStep,
    biasOf(timeStep),
    tensor('state', 'A_log', 'ssm_a', [width, state], [NEGATE_EXP]),
    tensor('state', 'D', 'ssm_d', [width]),
    weight('projection', 'out_proj', 'ssm_out', [hidden, width]),
  ]);
}

function rules(config: Config): Rule[] {
  const hasExperts = (layer: number): boolean => config.size('num_experts') > 1 && recursAt(config, 'expert', layer);
  return [
    ...renamedInHf(outerRules(config), (name) => name.replace('model.norm', 'model.final_layernorm')),
    ...inEachLayer(config, (layer) => [
      ...norms(config, { input_layernorm: 'attn_norm', pre_ff_layernorm: 'ffn_norm' }),
      ...(recursAt(config, 'attn', layer) ? plainAttention(config) : mamba(config)),
      ...(hasExperts(layer) ? routedExperts(config, EXPERTS) : feedForward(config, { module: 'feed_forward' })),
    ]),
  ];
}

function extras(config: Config): GgufExtra[] {
  const attends = layerNumbers(config, 'num_hidden_layers').map((layer) => recursAt(config, 'attn', layer));
  return [keyHeadsExtra(config, attends), mambaWidthExtra(mambaWidth(config))];
}

/** The period and the offset that give a module to these layers. */
function recurrence(stored: Config, module: Recurring, hasModule: readonly boolean[]): JsonObject {
  const offset = hasModule.includes(true) ? hasModule.indexOf(true) : hasModule.length;
  const second = hasModule.indexOf(true, offset + 1);
  const period = second === -1 ? Math.max(hasModule.length, offset + 1) : second - offset;
  if (hasModule.every((has, layer) => has === (layer % period === offset))) {
    return { [`${module}_layer_period`]: period, [`${module}_layer_offset`]: offset };
  }
  throw inexpressible(stored, `has layers that follow no ${module}_layer_period`);
}

function impliedSettings(stored: Config, shapeOf: ShapeFinder): JsonObject {
  const { count: heads, hasModule: attends } = keyHeadsFromGguf(stored);
  const routes = attends.map((_, layer) => shapeOf(`blk.${layer}.ffn_gate_inp.weight`) !== undefined);
  return {
    ...recurrence(stored, 'attn', attends),
    ...recurrence(stored, 'expert', routes),
    num_key_value_heads: heads,
    mamba_expand: stored.size('ssm.inner_size') / stored.size('embedding_length'),
  };
}

const RECURRENCES = { attn_layer_period: 8, attn_layer_offset: 4, expert_layer_period: 2, expert_layer_offset: 1 };

function mlxConfig(settings: Config): JsonObject {
  if (settings.size('num_experts') === 1) {
    return Object.fromEntries([...Object.keys(RECURRENCES), 'mamba_expand'].map((key) => [key, settings.number(key)]));
  }
  const found = `${settings.location} has num_experts = ${settings.size('num_experts')}`;
  const difference = "mlx-lm makes the weights of Jamba's chosen experts sum to one, so it would give other results";
  throw new WeightsmithError('unsupported', `${found}, but ${difference}. llama.cpp runs it as transformers does.`);
}

export const jamba: Architecture = {
  label: 'Jamba',
  modelTypes: ['jamba'],
  className: 'JambaForCausalLM',
  gguf: 'jamba',
  adoptedCode: /(^|--)(modeling|configuration)_jamba\.Jamba\w+$/,
  text: {
    ...DECODER,
    defaults: {
      ...RECURRENCES,
      max_position_embeddings: 262_144,
      num_key_value_heads: 8,
      num_experts_per_tok: 2,
      mamba_d_state: 16,
      mamba_d_conv: 4,
      mamba_expand: 2,
    },
    settings: [
      ...decoderSettings(),
      ...expertSettings(16),
      count('mamba_d_conv', 'ssm.conv_kernel'),
      count('mamba_d_state', 'ssm.state_size'),
      count('mamba_dt_rank', 'ssm.time_step_rank', { resolve: timeStepRank }),
    ],
    assumes: {
      ...SILU,
      head_dim: (config) => [evenHeadSize(config)],
      mamba_expand: [2],
      mamba_conv_bias: [true],
      mamba_proj_bias: [false],
    },
    layoutKeys: ['mamba_proj_bias'],
    reads: [...MAMBA_IDLE_KEYS, 'num_local_experts', 'use_mambapy', 'use_associative_scan'],
    rules,
    extras,
    impliedSettings,
  },
  mlx: {
    ...MAMBA_IN_MLX,
    order: [
      ...ATTENTION_ORDER,
      ...[
        'in_proj',
        'conv1d',
        'x_proj',
        'dt_proj',
        'A_log',
        'D',
        'out_proj',
        'dt_layernorm',
        'b_layernorm',
        'c_layernorm',
      ],
      ...['gate_proj', 'up_proj', 'down_proj', 'input_layernorm', 'pre_ff_layernorm'],
    ],
    rope: 'none',
    follows: ['mamba_expand', 'mamba_conv_bias'],
    config: mlxConfig,
  },
};
