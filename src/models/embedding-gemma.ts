// EmbeddingGemma: Gemma 3 whose tokens see in both directions, with dense layers after the pooling.

import type { Config } from '../text/config.js';
import { gemma3 } from './gemma3.js';
import { type Architecture, extrasOf, type GgufExtra } from './shared/architecture.js';
import { headSize } from './shared/attention.js';
import { denseExtra, denseRules, denseSettingsFromGguf, WITHOUT_DENSE_SETTINGS } from './shared/dense-layers.js';

const BIDIRECTIONAL = 'use_bidirectional_attention';

/** llama.cpp wants a window and its pattern even where no layer slides. */
function extras(config: Config): GgufExtra[] {
  const ofGemma = extrasOf(gemma3, config);
  const hasWindow = ofGemma.metadata.some(([key]) => key === 'attention.sliding_window');
  const unused: GgufExtra['metadata'] = [
    ['attention.sliding_window', 'uint32', config.size('sliding_window')],
    ['attention.sliding_window_pattern', 'uint32', 1],
  ];
  return [ofGemma, hasWindow ? {} : { metadata: unused }, denseExtra(config)];
}

export const embeddingGemma: Architecture = {
  label: 'EmbeddingGemma',
  modelTypes: ['gemma3_text'],
  className: 'Gemma3TextModel',
  gguf: 'gemma-embedding',
  fitsConfig: (config) => config.get(BIDIRECTIONAL) === true,
  hasDenseLayers: true,
  text: {
    ...gemma3.text,
    assumes: { ...gemma3.text.assumes, [BIDIRECTIONAL]: [true], query_pre_attn_scalar: (config) => [headSize(config)] },
    reads: [...(gemma3.text.reads ?? []), ...Object.keys(WITHOUT_DENSE_SETTINGS)],
    rules: (config) => [...gemma3.text.rules(config), ...denseRules(config)],
    extras,
    impliedSettings: (stored, shapeOf) => ({ [BIDIRECTIONAL]: true, ...denseSettingsFromGguf(stored, shapeOf) }),
    fromGguf: (model) => ({ ...gemma3.text.fromGguf?.(model), ...WITHOUT_DENSE_SETTINGS }),
  },
  tokenizer: gemma3.tokenizer,
  // mlx-lm loads it as Gemma 3, whose tokens see only those before them.
  mlx: gemma3.mlx && { ...gemma3.mlx, assumes: { [BIDIRECTIONAL]: [false] } },
};
