// The gated delta net, a linear attention that llama.cpp files under its names for state-space models.

import { WeightsmithError } from '../../errors.js';
import type { Step } from '../../tensor/steps.js';
import type { Config } from '../../text/config.js';
import type { Setting } from './architecture.js';
import { count } from './decoder.js';
import { boundedCount, type Rule, tensor, under, weight } from './rules.js';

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
