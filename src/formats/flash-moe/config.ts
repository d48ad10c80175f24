import { layerNumbers } from '../../models/shared/architecture.js';
import { hasFullAttention } from '../../models/shared/attention-span.js';
import { ropeParameters } from '../../models/shared/rope.js';
import type { Config } from '../../text/config.js';
import type { JsonObject } from '../../text/json.js';
import { pythonFloat } from '../../text/json-document.js';

/** The `config` of model_weights.json, in flash-moe's order. `config` has every setting filled in. */
export function engineConfig(config: Config): JsonObject {
  const sizes = (...keys: readonly string[]): JsonObject =>
    Object.fromEntries(keys.map((key) => [key, config.size(key)]));
  const period = config.size('full_attention_interval');
  const rope = ropeParameters(config);
  return {
    ...sizes(
      'hidden_size',
      'num_hidden_layers',
      'num_attention_heads',
      'num_key_value_heads',
      'head_dim',
      'vocab_size',
    ),
    rms_norm_eps: pythonFloat(config.number('rms_norm_eps')),
    ...sizes('num_experts', 'num_experts_per_tok', 'moe_intermediate_size', 'shared_expert_intermediate_size'),
    ...sizes('full_attention_interval', 'linear_num_value_heads', 'linear_num_key_heads', 'linear_key_head_dim'),
    linear_value_head_dim: config.size('linear_value_head_dim', config.size('linear_key_head_dim')),
    ...sizes('linear_conv_kernel_dim'),
    partial_rotary_factor: pythonFloat(rope.number('partial_rotary_factor', config.number('partial_rotary_factor'))),
    rope_theta: pythonFloat(rope.number('rope_theta')),
    layer_types: layerNumbers(config, 'num_hidden_layers').map((layer) =>
      hasFullAttention(layer, period) ? 'full_attention' : 'linear_attention',
    ),
  };
}
