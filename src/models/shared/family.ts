// What the tables of Llama-like decoders share besides their tensors.

import type { Architecture, Assumption, DropRule, Setting } from './architecture.js';
import { DENSE_MLX } from './mlx.js';

const STORED_FREQUENCIES: DropRule = {
  pattern: /\.rotary_emb\.inv_freq$/,
  reason: 'RoPE frequencies, which the runtime computes itself',
};
const SCALING_FACTORS: DropRule = {
  pattern: /^rope_(freqs|factors_long|factors_short)\.weight$/,
  reason: 'RoPE scaling, which transformers takes from config.json',
};
const VISION: DropRule = {
  pattern: /^(model\.|language_model\.)*(visual|vision_tower|multi_modal_projector)\./,
  reason: 'the vision encoder, since only the language model is converted',
};

type Naming = Pick<Architecture, 'prefixes' | 'embedding' | 'head' | 'tiedByDefault' | 'drops' | 'mlx'>;

export const TEXT_NAMING: Naming = {
  prefixes: [['', 'model.']],
  embedding: 'model.embed_tokens.weight',
  head: 'lm_head.weight',
  tiedByDefault: false,
  drops: [STORED_FREQUENCIES, SCALING_FACTORS],
  mlx: DENSE_MLX,
};

/** For a language model that may be stored beside a vision encoder. */
export const MULTIMODAL_NAMING: Naming = {
  ...TEXT_NAMING,
  prefixes: [...TEXT_NAMING.prefixes, ['model.language_model.', 'model.'], ['language_model.', '']],
  drops: [...TEXT_NAMING.drops, VISION],
};

export const SILU: Readonly<Record<string, Assumption>> = { hidden_act: ['silu', 'swish'] };

export function count(config: string, gguf: string, more?: Partial<Setting>): Setting {
  return { config, gguf, type: 'uint32', ...more };
}

/** `feedForward` qualifies the dense width, which a model with experts may lack. */
export function decoderSettings(feedForward?: Partial<Setting>): Setting[] {
  return [
    count('num_hidden_layers', 'block_count'),
    count('max_position_embeddings', 'context_length'),
    count('hidden_size', 'embedding_length'),
    count('intermediate_size', 'feed_forward_length', feedForward),
    count('num_attention_heads', 'attention.head_count'),
    count('num_key_value_heads', 'attention.head_count_kv', {
      default: (config) => config.size('num_attention_heads'),
    }),
    { config: 'rms_norm_eps', gguf: 'attention.layer_norm_rms_epsilon', type: 'float32', default: () => 1e-6 },
  ];
}

/** Without them, llama.cpp divides the hidden size among the heads. */
export function headSizeSettings(more: Partial<Setting> = { optional: true }): Setting[] {
  return [count('head_dim', 'attention.key_length', more), count('head_dim', 'attention.value_length', more)];
}
