// EmbeddingGemma: Gemma 3 whose tokens see in both directions, with dense layers after the pooling.

import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { gemma3, USUAL_PERIOD } from './gemma3.js';
import {
  type Architecture,
  extrasOf,
  type GgufExtra,
  type MetadataEntry,
  type StoredModel,
} from './shared/architecture.js';
import { headSize } from './shared/attention.js';
import { denseExtra, denseRules, denseSettingsFromGguf, WITHOUT_DENSE_SETTINGS } from './shared/dense-layers.js';
import { BIDIRECTIONAL, checkBidirectional, oneKindOfLayer } from './shared/encoder.js';
import { fullAttentionPeriod } from './shared/layers.js';

const BOTH_WAYS = 'use_bidirectional_attention';

function windowExtras(config: Config): GgufExtra[] {
  const period = fullAttentionPeriod(config, 'sliding_window_pattern', USUAL_PERIOD);
  if (period > config.size('num_hidden_layers')) return [oneKindOfLayer('a sliding window')];
  if (period > 1) return [];
  // Unlike Gemma 3, it must state a window even where no layer slides.
  const metadata: MetadataEntry[] = [
    ['attention.sliding_window', 'uint32', config.size('sliding_window')],
    ['attention.sliding_window_pattern', 'uint32', period],
  ];
  return [{ metadata }, oneKindOfLayer('full attention')];
}

function fromGguf(model: StoredModel): JsonObject {
  checkBidirectional(model.stored);
  return { ...gemma3.text.fromGguf?.(model), ...WITHOUT_DENSE_SETTINGS };
}

export const embeddingGemma: Architecture = {
  label: 'EmbeddingGemma',
  modelTypes: ['gemma3_text'],
  className: 'Gemma3TextModel',
  gguf: 'gemma-embedding',
  fitsConfig: (config) => config.get(BOTH_WAYS) === true,
  hasDenseLayers: true,
  text: {
    ...gemma3.text,
    assumes: { ...gemma3.text.assumes, [BOTH_WAYS]: [true], query_pre_attn_scalar: (config) => [headSize(config)] },
    reads: [...(gemma3.text.reads ?? []), ...Object.keys(WITHOUT_DENSE_SETTINGS)],
    rules: (config) => [...gemma3.text.rules(config), ...denseRules(config)],
    extras: (config) => [extrasOf(gemma3, config), BIDIRECTIONAL, ...windowExtras(config), denseExtra(config)],
    impliedSettings: (stored, shapeOf) => ({ [BOTH_WAYS]: true, ...denseSettingsFromGguf(stored, shapeOf) }),
    fromGguf,
  },
  tokenizer: gemma3.tokenizer,
  // mlx-lm loads it as Gemma 3, whose tokens see only those before them.
  mlx: gemma3.mlx && { ...gemma3.mlx, assumes: { [BOTH_WAYS]: [false] } },
};
