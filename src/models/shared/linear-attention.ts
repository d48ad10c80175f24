// The gated delta net, a linear attention that llama.cpp files under its names for state-space models.

import { WeightsmithError } from '../../errors.js';
import type { Step } from '../../tensor/steps.js';
import type { Config } from '../../text/config.js';
import type { JsonObject } from '../../text/json.js';
import type { GgufExtra, Setting, StoredModel } from './architecture.js';
import { count } from './decoder.js';
import { hasFullAttention, layerKinds } from './layers.js';
import { boundedCount, type Form, joined, layerNumbers, type Rule, sideOf, tensor, under, weight } from './rules.js';
import { MTP_CONFIG_KEY, MTP_GGUF_KEY } from './settings.js';

// Which layers have it.

const INTERVAL_KEY = 'full_attention_interval';
const RECURRENT_KEY = 'attention.recurrent_layers';

/** By the entries of `layer_types`, with those of earlier versions of transformers. */
const IS_LINEAR = {
  linear_attention: true,
  mamba: true,
  conv: true,
  full_attention: false,
  attention: false,
  qwen_sparse_attention: false,
};

/** Whether each layer has linear attention. As in transformers, `layer_types` overrules the interval. */
export function linearLayers(config: Config): boolean[] {
  const interval = config.size(INTERVAL_KEY, 4);
  return layerKinds(config, 'layer_types', IS_LINEAR, (layer) => !hasFullAttention(layer, interval));
}

export function linearLayerTypes(linear: readonly boolean[], other = 'full_attention'): string[] {
  return linear.map((isLinear) => (isLinear ? 'linear_attention' : other));
}

/** The n for which every nth layer has full attention, if there is one. */
function regularInterval(config: Config): number | undefined {
  const linear = linearLayers(config);
  const beyondLast = Math.max(config.size(INTERVAL_KEY, 4), linear.length + 1);
  const interval = linear.includes(false) ? linear.indexOf(false) + 1 : beyondLast;
  return linear.every((isLinear, layer) => isLinear !== hasFullAttention(layer, interval)) ? interval : undefined;
}

/** For mlx-lm, which reads the interval alone. */
export function checkRegularInterval(config: Config): void {
  if (regularInterval(config) !== undefined) return;
  const found = `${config.location} has layer_types with full attention at no regular interval`;
  throw new WeightsmithError('unsupported', `${found}, which mlx-lm cannot run. GGUF can hold them.`);
}

/** llama.cpp prefers its list to the interval. The list goes on into the layers for multi-token prediction. */
export function layerTypesFromGguf(stored: Config): JsonObject {
  const recurrent = stored.get(RECURRENT_KEY);
  if (recurrent === undefined) return {};
  const blocks = stored.size('block_count');
  if (!Array.isArray(recurrent) || recurrent.length !== blocks) throw stored.fault(RECURRENT_KEY, `${blocks} flags`);
  const own = recurrent.slice(0, blocks - stored.number(MTP_GGUF_KEY, 0));
  return { layer_types: linearLayerTypes(own.map(Boolean)) };
}

/** The same as `linearLayers`, for every block of a GGUF. */
export function recurrentBlocks(config: Config): boolean[] {
  const drafting = config.get(MTP_CONFIG_KEY) ? layerNumbers(config, MTP_CONFIG_KEY) : [];
  return [...linearLayers(config), ...drafting.map(() => false)];
}

// Its settings.

export const LINEAR_ATTENTION_SETTINGS: readonly Setting[] = [
  count('linear_conv_kernel_dim', 'ssm.conv_kernel', { default: () => 4 }),
  count('linear_key_head_dim', 'ssm.state_size', { default: () => 128 }),
  count('linear_num_key_heads', 'ssm.group_count', { default: () => 16 }),
  count('linear_num_value_heads', 'ssm.time_step_rank', { default: () => 32 }),
  count(INTERVAL_KEY, 'full_attention_interval', {
    resolve: (config) => regularInterval(config) ?? config.size(INTERVAL_KEY, 4),
  }),
];

/** llama.cpp has one size for the heads of keys and of values. */
function linearHeadSize(config: Config): number {
  const size = config.size('linear_key_head_dim');
  const valueSize = config.size('linear_value_head_dim', size);
  if (valueSize === size) return size;
  const found = `${config.location} has linear_key_head_dim = ${size} and linear_value_head_dim = ${valueSize}`;
  throw new WeightsmithError('unsupported', `${found}, but llama.cpp needs them to be equal.`);
}

function linearValueWidth(config: Config): number {
  return config.size('linear_num_value_heads') * linearHeadSize(config);
}

export function linearAttentionExtra(config: Config): GgufExtra {
  return {
    metadata: [
      ['ssm.inner_size', 'uint32', linearValueWidth(config)],
      [RECURRENT_KEY, 'bool', recurrentBlocks(config)],
    ],
  };
}

export function linearAttentionFromGguf({ settings, stored }: StoredModel): JsonObject {
  const width = linearValueWidth(settings);
  if (stored.size('ssm.inner_size', width) !== width) throw stored.fault('ssm.inner_size', String(width));
  return {
    linear_value_head_dim: settings.size('linear_key_head_dim'),
    layer_types: linearLayerTypes(linearLayers(settings)),
  };
}

// Its tensors.

interface Sizes {
  readonly hidden: number;
  /** Of a head. */
  readonly size: number;
  readonly keyHeads: number;
  readonly valueHeads: number;
  /** The widths of all value heads, and of the queries, keys and values together. */
  readonly values: number;
  readonly channels: number;
}

function sizesOf(config: Config): Sizes {
  const size = linearHeadSize(config);
  const keyHeads = config.size('linear_num_key_heads');
  const valueHeads = boundedCount(config, 'linear_num_value_heads');
  if (valueHeads % keyHeads !== 0) throw config.fault('linear_num_value_heads', `a multiple of ${keyHeads} key heads`);
  const values = valueHeads * size;
  const channels = 2 * keyHeads * size + values;
  return { hidden: config.size('hidden_size'), size, keyHeads, valueHeads, values, channels };
}

/** The steps that reorder the value heads, by what a head is in a tensor. */
type HeadMoves = Readonly<Record<'singleRows' | 'rows' | 'columns', readonly Step[]>>;

/** Transformers keeps the value heads of one key head together; llama.cpp cycles through the key heads. */
function cycledHeads({ size, keyHeads, valueHeads }: Sizes): HeadMoves {
  const order = { groups: keyHeads, length: valueHeads / keyHeads };
  const ifMoved = (step: Step): Step[] => (order.length > 1 ? [step] : []);
  return {
    singleRows: ifMoved({ kind: 'interleave', ...order }),
    rows: ifMoved({ kind: 'interleave-row-heads', size, ...order }),
    columns: ifMoved({ kind: 'interleave-column-heads', size, ...order }),
  };
}

/** All that follows the projections of the input. */
function afterInputs(config: Config, { singleRows, rows, columns }: HeadMoves): Rule[] {
  const { hidden, size, valueHeads, values, channels } = sizesOf(config);
  const kernel = config.size('linear_conv_kernel_dim');
  return [
    weight('convolution', 'conv1d', 'ssm_conv1d', [channels, 1, kernel], [{ kind: 'drop-axis', axis: 1 }, ...rows]),
    tensor('state', 'A_log', 'ssm_a', [valueHeads], [...singleRows, { kind: 'map', map: 'negate-exp' }]),
    tensor('state', 'dt_bias', 'ssm_dt.bias', [valueHeads], singleRows),
    // The one norm that transformers applies without adding one.
    weight('norm', 'norm', 'ssm_norm', [size]),
    weight('attention-output', 'out_proj', 'ssm_out', [hidden, values], columns),
  ];
}

/** With four matrices for the input. `merged` writes them to GGUF as two. */
export function linearAttention(config: Config, { merged = false } = {}): Rule[] {
  const sizes = sizesOf(config);
  const { hidden, valueHeads, values, channels } = sizes;
  const moves = cycledHeads(sizes);
  const qkv = weight('attention-qkv', 'in_proj_qkv', 'attn_qkv', [channels, hidden], moves.rows);
  const gate = weight('projection', 'in_proj_z', 'attn_gate', [values, hidden], moves.rows);
  const alpha = weight('projection', 'in_proj_a', 'ssm_alpha', [valueHeads, hidden], moves.singleRows);
  const beta = weight('projection', 'in_proj_b', 'ssm_beta', [valueHeads, hidden], moves.singleRows);
  const inputs = merged
    ? [
        joined('attention-qkv', 'attn_qkv_gate.weight', [qkv, gate]),
        joined('projection', 'ssm_beta_alpha.weight', [beta, alpha]),
      ]
    : [qkv, gate, alpha, beta];
  return under('linear_attn.', '', [...inputs, ...afterInputs(config, moves)]);
}

/** From each key head's query, key, values and gates in turn, to all queries, keys and values, and all gates apart. */
function ungrouped({ size, keyHeads, values, channels }: Sizes): Step[] {
  const inGroup = [size, size, values / keyHeads, values / keyHeads];
  return [
    { kind: 'unflatten', axis: 0, count: keyHeads },
    { kind: 'split', axis: 1, sizes: inGroup },
    { kind: 'flatten', axis: 0, count: keyHeads },
    { kind: 'concatenate', axis: 0, sizes: inGroup.map((rows) => rows * keyHeads) },
    { kind: 'split', axis: 0, sizes: [channels, values] },
  ];
}

/** With two matrices for the input, whose rows are grouped by key head. llama.cpp keeps the order of these heads. */
export function groupedLinearAttention(config: Config): Rule[] {
  const sizes = sizesOf(config);
  const { hidden, valueHeads, values, channels } = sizes;
  // The first GGUFs have it whole, as ssm_in.
  const whole = weight('attention-qkv', 'in_proj_qkvz', 'ssm_in', [channels + values, hidden]);
  const apart: Form = {
    names: ['attn_qkv.weight', 'attn_gate.weight'],
    steps: ungrouped(sizes),
    roles: ['attention-qkv', 'projection'],
  };
  return under('linear_attn.', '', [
    { ...whole, gguf: sideOf(apart, whole.gguf.written) },
    weight('projection', 'in_proj_ba', 'ssm_ba', [2 * valueHeads, hidden]),
    ...afterInputs(config, { singleRows: [], rows: [], columns: [] }),
  ]);
}
