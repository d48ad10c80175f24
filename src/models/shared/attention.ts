// The kinds of attention that families share: their rules, and which layers see the whole text.

import { WeightsmithError } from '../../errors.js';
import type { Step } from '../../tensor/steps.js';
import type { Config } from '../../text/config.js';
import { type GgufExtra, ignoredSetting, type Setting } from './architecture.js';
import { count } from './decoder.js';
import { boundedCount, layerNumbers, type Rule, tensor, under, weight } from './rules.js';

export function evenHeadSize(config: Config): number {
  return Math.floor(config.size('hidden_size') / config.size('num_attention_heads'));
}

export function headSize(config: Config): number {
  return config.size('head_dim', evenHeadSize(config));
}

interface AttentionLayout {
  /** For the rows of Q and K. */
  readonly rotarySteps?: readonly Step[];
  /** Q's matrix also holds a gate for each head. */
  readonly gated?: boolean;
}

export function attentionInputs(config: Config, { rotarySteps, gated }: AttentionLayout = {}): Rule[] {
  const hidden = config.size('hidden_size');
  const queries = config.size('num_attention_heads') * headSize(config);
  const keys = config.size('num_key_value_heads') * headSize(config);
  return [
    weight('attention-q', 'self_attn.q_proj', 'attn_q', [gated ? 2 * queries : queries, hidden], rotarySteps),
    weight('attention-k', 'self_attn.k_proj', 'attn_k', [keys, hidden], rotarySteps),
    weight('attention-v', 'self_attn.v_proj', 'attn_v', [keys, hidden]),
  ];
}

export function attentionOutput(config: Config): Rule {
  const queries = config.size('num_attention_heads') * headSize(config);
  return weight('attention-output', 'self_attn.o_proj', 'attn_output', [config.size('hidden_size'), queries]);
}

export function interleavedAttention(config: Config): Rule[] {
  if (headSize(config) % 2 !== 0) throw config.fault('head_dim', 'an even number');
  // Transformers rotates each row of a head's first half with its twin in the second; llama.cpp rotates neighbours.
  const rotarySteps: Step[] = [{ kind: 'interleave', groups: 2, length: headSize(config) / 2 }];
  return [...attentionInputs(config, { rotarySteps }), attentionOutput(config)];
}

/** Attention with a norm over each head of Q and K. */
export function normedAttention(config: Config, normSteps?: readonly Step[], layout?: AttentionLayout): Rule[] {
  return [
    ...attentionInputs(config, layout),
    attentionOutput(config),
    weight('norm', 'self_attn.q_norm', 'attn_q_norm', [headSize(config)], normSteps),
    weight('norm', 'self_attn.k_norm', 'attn_k_norm', [headSize(config)], normSteps),
  ];
}

// Which layers see the whole text, and what llama.cpp makes of those that do not.

const FULL_ATTENTION: readonly unknown[] = ['full_attention', 'attention'];

export function hasFullAttention(layer: number, period: number): boolean {
  return (layer + 1) % period === 0;
}

/** config.json's `layer_types`, where the layers between the full ones are of the type `other`. */
export function layerTypes(config: Config, period: number, other: string): string[] {
  return layerNumbers(config, 'num_hidden_layers').map((layer) =>
    hasFullAttention(layer, period) ? 'full_attention' : other,
  );
}

/** The n for which every nth layer has full attention. As in transformers, `layer_types` overrules `key`. */
export function fullAttentionPeriod(config: Config, key: string, fallback: number): number {
  const declared = config.size(key, fallback);
  if (!config.has('layer_types')) return declared;
  const types = config.get('layer_types');
  const layers = config.size('num_hidden_layers');
  if (!Array.isArray(types) || types.length !== layers) throw config.fault('layer_types', `a list of ${layers}`);

  const isFull = types.map((type) => FULL_ATTENTION.includes(type));
  const period = isFull.includes(true) ? isFull.indexOf(true) + 1 : Math.max(declared, layers + 1);
  const misfit = isFull.findIndex((full, layer) => full !== hasFullAttention(layer, period));
  if (misfit === -1) return period;
  const found = `${config.location} has layer_types in which layer ${misfit} is ${JSON.stringify(types[misfit])}`;
  throw new WeightsmithError('unsupported', `${found}, but llama.cpp needs full attention at a regular interval.`);
}

/** Undefined where the window is as long as any text, or there is none. */
export function slidingWindow(config: Config): number | undefined {
  const context = config.size('max_position_embeddings');
  const window = config.number('sliding_window', context);
  return window === 0 || window >= context ? undefined : window;
}

/** For a model that `runtime` runs with full attention throughout. */
export function ignoredSlidingWindow(window: number | undefined, runtime = 'llama.cpp'): GgufExtra {
  if (window === undefined) return {};
  return ignoredSetting(
    `${runtime} runs this model without its sliding window (sliding_window): it matches transformers only up to ${window} tokens.`,
  );
}

// The gated delta net, a linear attention that llama.cpp files under its names for state-space models.

export const LINEAR_ATTENTION_SETTINGS: readonly Setting[] = [
  count('linear_conv_kernel_dim', 'ssm.conv_kernel', { default: () => 4 }),
  count('linear_key_head_dim', 'ssm.state_size', { default: () => 128 }),
  count('linear_num_key_heads', 'ssm.group_count', { default: () => 16 }),
  count('linear_num_value_heads', 'ssm.time_step_rank', { default: () => 32 }),
];

/** llama.cpp has one size for the heads of keys and of values. */
function linearHeadSize(config: Config): number {
  const size = config.size('linear_key_head_dim');
  const valueSize = config.size('linear_value_head_dim', size);
  if (valueSize === size) return size;
  const found = `${config.location} has linear_key_head_dim = ${size} and linear_value_head_dim = ${valueSize}`;
  throw new WeightsmithError('unsupported', `${found}, but llama.cpp needs them to be equal.`);
}

export function linearValueWidth(config: Config): number {
  return config.size('linear_num_value_heads') * linearHeadSize(config);
}

export function linearAttention(config: Config): Rule[] {
  const hidden = config.size('hidden_size');
  const size = linearHeadSize(config);
  const keyHeads = config.size('linear_num_key_heads');
  const valueHeads = boundedCount(config, 'linear_num_value_heads');
  if (valueHeads % keyHeads !== 0) throw config.fault('linear_num_value_heads', `a multiple of ${keyHeads} key heads`);
  const values = linearValueWidth(config);
  const channels = 2 * keyHeads * size + values;

  // Transformers keeps the value heads of one key head together; llama.cpp cycles through the key heads.
  const order = { groups: keyHeads, length: valueHeads / keyHeads };
  const ifMoved = (step: Step): Step[] => (order.length > 1 ? [step] : []);
  const singleRows = ifMoved({ kind: 'interleave', ...order });
  const rows = ifMoved({ kind: 'interleave-row-heads', size, ...order });
  const columns = ifMoved({ kind: 'interleave-column-heads', size, ...order });
  const kernel = config.size('linear_conv_kernel_dim');
  return under('linear_attn.', '', [
    weight('attention-qkv', 'in_proj_qkv', 'attn_qkv', [channels, hidden], rows),
    weight('projection', 'in_proj_z', 'attn_gate', [values, hidden], rows),
    weight('projection', 'in_proj_a', 'ssm_alpha', [valueHeads, hidden], singleRows),
    weight('projection', 'in_proj_b', 'ssm_beta', [valueHeads, hidden], singleRows),
    weight('convolution', 'conv1d', 'ssm_conv1d', [channels, 1, kernel], [{ kind: 'drop-axis', axis: 1 }, ...rows]),
    tensor('state', 'A_log', 'ssm_a', [valueHeads], [...singleRows, { kind: 'map', map: 'negate-exp' }]),
    tensor('state', 'dt_bias', 'ssm_dt.bias', [valueHeads], singleRows),
    // The one norm that transformers applies without adding one.
    weight('norm', 'norm', 'ssm_norm', [size]),
    weight('attention-output', 'out_proj', 'ssm_out', [hidden, values], columns),
  ]);
}
