// The random models that transformers makes for the conformance tests.

const TOKENS = { vocab_size: 300, bos_token_id: 299, eos_token_id: 299, pad_token_id: null };

export const SMALL = {
  ...TOKENS,
  hidden_size: 256,
  intermediate_size: 512,
  num_hidden_layers: 2,
  num_attention_heads: 4,
  num_key_value_heads: 2,
  max_position_embeddings: 1024,
};

export const llama = (settings) => ({ model_type: 'llama', ...SMALL, ...settings });
export const gpt2 = (settings) => ({
  model_type: 'gpt2',
  ...TOKENS,
  n_embd: 256,
  n_head: 4,
  n_layer: 2,
  n_positions: 256,
  n_ctx: 256,
  ...settings,
});

export const TEXT = 'A quick brown fox, 12 lazy dogs and a naïve café owner walk into the archive.';
