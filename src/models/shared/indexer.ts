// The indexer of sparse attention, which scores the earlier tokens so that latent attention need see only the best.

import type { Config } from '../../text/config.js';
import type { Setting } from './architecture.js';
import { count } from './decoder.js';
import { biasOf, type Rule, under, weight } from './rules.js';

export const INDEXER_SETTINGS: readonly Setting[] = [
  count('index_n_heads', 'attention.indexer.head_count'),
  count('index_head_dim', 'attention.indexer.key_length'),
  count('index_topk', 'attention.indexer.top_k'),
];

export const INDEXER_ORDER = ['wq_b', 'wk', 'k_norm', 'weights_proj'];

export function indexer(config: Config): Rule[] {
  const hidden = config.size('hidden_size');
  const [heads, size] = [config.size('index_n_heads'), config.size('index_head_dim')];
  const norm = weight('norm', 'k_norm', 'k_norm', [size]);
  return under('self_attn.indexer.', 'indexer.', [
    weight('projection', 'wq_b', 'attn_q_b', [heads * size, config.size('q_lora_rank')]),
    weight('projection', 'wk', 'attn_k', [size, hidden]),
    norm,
    biasOf(norm),
    // It weighs the heads' scores, and is kept as precise as a router.
    weight('router', 'weights_proj', 'proj', [heads, hidden]),
  ]);
}
