// Multi-head latent attention (MLA). Keys and values are unfolded from one short vector for each token, and queries may
// be too. Each head of a query or key has a part that RoPE leaves alone, and after it one that is rotated.

import type { Step } from '../../tensor/steps.js';
import type { Config } from '../../text/config.js';
import type { JsonObject } from '../../text/json.js';
import type { GgufExtra, Setting, StoredModel } from './architecture.js';
import { count } from './decoder.js';
import { boundedCount, type Rule, sideOf, under, weight } from './rules.js';

/** Zero in a model without RoPE. */
export function rotatedSize(config: Config): number {
  const size = config.number('qk_rope_head_dim');
  if (size % 2 === 0) return size;
  throw config.fault('qk_rope_head_dim', 'an even number');
}

/** A GGUF states only the whole size of a head, and how much of it is rotated. */
export function unrotatedSize(config: Config): number {
  if (config.has('qk_nope_head_dim') || !config.has('qk_head_dim')) return config.size('qk_nope_head_dim');
  const size = config.size('qk_head_dim') - rotatedSize(config);
  if (size > 0) return size;
  throw config.fault('qk_head_dim', `more than the ${rotatedSize(config)} values that are rotated`);
}

/** For a GGUF that holds `kv_b_proj` whole. */
export const WHOLE_LATENT_SETTINGS: readonly Setting[] = [
  count('q_lora_rank', 'attention.q_lora_rank', { optional: true }),
  count('kv_lora_rank', 'attention.kv_lora_rank'),
  count('qk_rope_head_dim', 'rope.dimension_count', { resolve: rotatedSize }),
  count('qk_head_dim', 'attention.key_length', { resolve: (config) => unrotatedSize(config) + rotatedSize(config) }),
];

/** Goes with `latentSizes`. Older files lack the keys that end in `_mla`, and have the heads' sizes under the plain ones. */
export const LATENT_SETTINGS: readonly Setting[] = [
  count('qk_head_dim', 'attention.key_length_mla', { optional: true }),
  count('v_head_dim', 'attention.value_length_mla', { optional: true }),
  ...WHOLE_LATENT_SETTINGS,
  count('v_head_dim', 'attention.value_length'),
];

/** llama.cpp attends to the latent itself, as one head that all queries share. The plain keys then describe that head. */
export function latentSizes(config: Config): GgufExtra {
  const rank = config.size('kv_lora_rank');
  return {
    metadata: [
      ['attention.key_length', 'uint32', rank + rotatedSize(config)],
      ['attention.value_length', 'uint32', rank],
    ],
  };
}

/** The keys of config.json that are not among the settings. A rank that is left out would get a default. */
export function latentFromGguf({ settings }: Pick<StoredModel, 'settings'>): JsonObject {
  return {
    num_key_value_heads: settings.size('num_attention_heads'),
    q_lora_rank: settings.get('q_lora_rank') ?? null,
    qk_nope_head_dim: unrotatedSize(settings),
  };
}

/** For `reads`. transformers works `head_dim` out from the others. */
export const LATENT_KEYS = ['num_key_value_heads', 'qk_nope_head_dim', 'head_dim'];

export const LATENT_ORDER = [
  ...['q_proj', 'q_a_proj', 'q_a_layernorm', 'q_b_proj'],
  ...['kv_a_proj_with_mqa', 'kv_a_layernorm', 'kv_b_proj', 'embed_q', 'unembed_out', 'o_proj'],
];

function queries(config: Config): Rule[] {
  const hidden = config.size('hidden_size');
  const rows = config.size('num_attention_heads') * (unrotatedSize(config) + rotatedSize(config));
  if (!config.has('q_lora_rank')) return [weight('attention-q', 'q_proj', 'attn_q', [rows, hidden])];
  const rank = config.size('q_lora_rank');
  return [
    weight('projection', 'q_a_proj', 'attn_q_a', [rank, hidden]),
    weight('norm', 'q_a_layernorm', 'attn_q_a_norm', [rank]),
    weight('projection', 'q_b_proj', 'attn_q_b', [rows, rank]),
  ];
}

type Runtime = 'gguf' | 'mlx';

/** Each head's rows are its keys and then its values. The keys are transposed, to take a query into the latent's space. */
function unfolding(config: Config, wholeIn: readonly Runtime[]): Rule {
  const heads = boundedCount(config, 'num_attention_heads');
  const [keys, values] = [unrotatedSize(config), config.size('v_head_dim')];
  const whole = weight('projection', 'kv_b_proj', 'attn_kv_b', [heads * (keys + values), config.size('kv_lora_rank')]);
  const steps: Step[] = [
    { kind: 'unflatten', axis: 0, count: heads },
    { kind: 'split', axis: 1, sizes: [keys, values] },
    { kind: 'permute', axes: [0, 2, 1], only: 0 },
  ];
  const sideIn = (runtime: Runtime, names: readonly string[]): Rule[Runtime] =>
    wholeIn.includes(runtime) ? whole[runtime] : sideOf({ names, steps }, whole[runtime].written);
  return {
    ...whole,
    gguf: sideIn('gguf', ['attn_k_b.weight', 'attn_v_b.weight']),
    mlx: sideIn('mlx', ['embed_q.weight', 'unembed_out.weight']),
  };
}

/** `wholeIn` names the formats whose runtime takes `kv_b_proj` as it is, and not cut by heads. */
export function latentAttention(config: Config, wholeIn: readonly Runtime[] = []): Rule[] {
  const hidden = config.size('hidden_size');
  const rank = config.size('kv_lora_rank');
  const values = config.size('num_attention_heads') * config.size('v_head_dim');
  return under('self_attn.', '', [
    ...queries(config),
    weight('projection', 'kv_a_proj_with_mqa', 'attn_kv_a_mqa', [rank + rotatedSize(config), hidden]),
    weight('norm', 'kv_a_layernorm', 'attn_kv_a_norm', [rank]),
    unfolding(config, wholeIn),
    weight('attention-output', 'o_proj', 'attn_output', [hidden, values]),
  ]);
}
