// The indexer of sparse attention, which scores the earlier tokens so that latent attention need see only the best.

import type { Config } from '../../text/config.js';
import type { Setting } from './architecture.js';
import { count } from './decoder.js';
import { layerKinds } from './layers.js';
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

/** For `reads`: the ways of saying which layers have one. */
export const INDEXER_KEYS = ['indexer_types', 'index_topk_pattern', 'index_topk_freq', 'index_skip_topk_offset'];

/** For each layer, whether it has an indexer of its own. */
export function ownIndexers(config: Config): boolean[] {
  const pattern = config.get('index_topk_pattern');
  const listed = config.get('indexer_types') ?? (typeof pattern === 'string' ? [...pattern] : pattern);
  const period = Math.max(config.number('index_topk_freq', 1), 1);
  const offset = config.number('index_skip_topk_offset', 2);
  const usual = (layer: number): boolean => Math.max(layer - offset + 1, 0) % period === 0;
  const spellings = { full: true, shared: false, F: true, S: false };
  return layerKinds(config.with({ indexer_types: listed }), 'indexer_types', spellings, usual);
}
