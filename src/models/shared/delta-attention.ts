// Kimi delta attention (KDA): a linear attention whose state decays at a rate of its own in each channel. Its models
// have latent attention in their other layers.
import type { Step } from '../../tensor/steps.js';

import type { Config } from '../../text/config.js';
import type { JsonObject } from '../../text/json.js';
import type { Assumption, GgufExtra, Setting } from './architecture.js';
import { count } from './decoder.js';
import { alsoReadAs, type Form, type Rule, ruleName, sideOf, tensor, under, weight } from './rules.js';
import { MTP_GGUF_KEY } from './settings.js';

/** Published configs keep the sizes in this section, which overrules transformers' own keys. */
const SECTION = 'linear_attn_config';
const KV_HEADS_KEY = 'attention.head_count_kv';

function sectionSetting(key: string, inSection: string, gguf: string, fallback: number): Setting {
  return count(key, gguf, { resolve: (config) => config.section(SECTION).size(inSection, config.size(key, fallback)) });
}

export const DELTA_SETTINGS: readonly Setting[] = [
  sectionSetting('linear_conv_kernel_dim', 'short_conv_kernel_size', 'ssm.conv_kernel', 4),
  sectionSetting('linear_head_dim', 'head_dim', 'kda.head_dim', 128),
];

const attentionHeads: Assumption = (config) => [config.size('num_attention_heads')];

/** llama.cpp has one count of heads for both kinds of layer. */
export const DELTA_ASSUMPTIONS = { linear_num_heads: attentionHeads, [`${SECTION}.num_heads`]: attentionHeads };

function deltaHeads(config: Config): number {
  return config.section(SECTION).size('num_heads', config.size('linear_num_heads', config.size('num_attention_heads')));
}

/** What every model has in `linear_attn_config`. */
export function deltaSection(config: Config): JsonObject {
  return {
    head_dim: config.size('linear_head_dim'),
    num_heads: deltaHeads(config),
    short_conv_kernel_size: config.size('linear_conv_kernel_dim'),
  };
}

/** A GGUF marks the blocks with linear attention by giving them no head of keys and values. */
export function deltaExtra(config: Config, linear: readonly boolean[]): GgufExtra {
  return {
    metadata: [
      [KV_HEADS_KEY, 'int32', linear.map((isLinear) => (isLinear ? 0 : 1))],
      ['vocab_size', 'uint32', config.size('vocab_size')],
    ],
  };
}

/** Whether each of the model's own layers has linear attention. */
export function deltaLayersFromGguf(stored: Config): boolean[] {
  const blocks = stored.size('block_count');
  const heads = stored.numbers(KV_HEADS_KEY);
  if (heads.length !== blocks) throw stored.fault(KV_HEADS_KEY, `a list of ${blocks}`);
  return heads.slice(0, blocks - stored.number(MTP_GGUF_KEY, 0)).map((each) => each === 0);
}

/** One for each of the queries, keys and values. transformers joins them as it loads them. */
function convolutions(width: number, kernel: number): Rule {
  const inputs = ['q', 'k', 'v'];
  const apart: Form = { names: inputs.map((input) => `${input}_conv1d.weight`) };
  const sizes = inputs.map(() => width);
  const channelsLast: Step[] = [
    { kind: 'drop-axis', axis: 1 },
    { kind: 'add-axis', axis: 2 },
  ];
  return {
    role: 'convolution',
    shapes: inputs.map(() => [width, 1, kernel]),
    hf: sideOf(apart, { names: ['conv1d.weight'], steps: [{ kind: 'concatenate', axis: 0, sizes }] }),
    gguf: sideOf({
      names: inputs.map((input) => `ssm_conv1d_${input}.weight`),
      steps: [{ kind: 'add-axis', axis: 0 }],
    }),
    mlx: sideOf({ names: inputs.map((input) => `${input}_conv.conv.weight`), steps: channelsLast }, apart),
  };
}

/** `ratesShape` gives the shape of `A_log`, which has a value for each head. */
export function deltaAttention(config: Config, ratesShape = (heads: number): number[] => [heads]): Rule[] {
  const hidden = config.size('hidden_size');
  const size = config.size('linear_head_dim');
  const heads = deltaHeads(config);
  const width = heads * size;
  const forgetGate = [
    weight('projection', 'f_a_proj', 'ssm_f_a', [size, hidden]),
    weight('projection', 'f_b_proj', 'ssm_f_b', [width, size]),
    tensor('state', 'A_log', 'ssm_a', ratesShape(heads), [{ kind: 'map', map: 'negate-exp' }]),
    tensor('state', 'dt_bias', 'ssm_dt.bias', [width]),
  ];
  return under('self_attn.', '', [
    weight('attention-q', 'q_proj', 'attn_q', [width, hidden]),
    weight('attention-k', 'k_proj', 'attn_k', [width, hidden]),
    weight('attention-v', 'v_proj', 'attn_v', [width, hidden]),
    convolutions(width, config.size('linear_conv_kernel_dim')),
    ...forgetGate.map((rule) => alsoReadAs(rule, `forget_gate.${ruleName(rule)}`)),
    weight('projection', 'b_proj', 'ssm_beta', [heads, hidden]),
    weight('projection', 'g_a_proj', 'ssm_g_a', [size, hidden]),
    weight('projection', 'g_b_proj', 'ssm_g_b', [width, size]),
    weight('norm', 'o_norm', 'ssm_norm', [size]),
    weight('attention-output', 'o_proj', 'attn_output', [hidden, width]),
  ]);
}
