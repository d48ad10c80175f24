// For each architecture, llama.cpp on our F32 GGUF must compute what transformers computes on the source.
import { test } from 'node:test';
import { toGguf } from '../test/support/models.js';
import { gpt2, llama, TEXT } from './models.js';
import { assertSameLogits, randomModels, transformersLogits } from './reference.js';

const EXACT = 1e-4;
/** llama.cpp takes GELU from a table of F16 values. */
const GELU = 5e-3;

const rope = (parameters) => llama({ rope_parameters: { rope_theta: 10_000, ...parameters } });

const CASES = [
  ['Llama', llama()],
  ['Llama, tied, with one key head', llama({ tie_word_embeddings: true, num_key_value_heads: 1 })],
  ['Llama with biases and wide heads', llama({ attention_bias: true, mlp_bias: true, head_dim: 96 })],
  ['Llama with linear RoPE', rope({ rope_type: 'linear', factor: 4 })],
  ['Llama with YaRN', rope({ rope_type: 'yarn', factor: 4, original_max_position_embeddings: 256 })],
  [
    'Llama 3',
    rope({
      rope_type: 'llama3',
      factor: 8,
      low_freq_factor: 1,
      high_freq_factor: 4,
      original_max_position_embeddings: 64,
    }),
  ],
  ['Mistral', llama({ model_type: 'mistral', sliding_window: null })],
  ['GPT-2', gpt2(), GELU],
  ['GPT-2, untied, with a narrow MLP', gpt2({ tie_word_embeddings: false, n_inner: 320 }), GELU],
];

const folders = randomModels(CASES.map(([, config]) => ({ config, dtype: 'float32' })));
const expected = transformersLogits(folders.map((folder) => ({ folder, text: TEXT })));

for (const [index, [name, , tolerance = EXACT]] of CASES.entries()) {
  test(name, async (context) => {
    const { file } = await toGguf(folders[index], { type: 'f32' });
    assertSameLogits(context, file, TEXT, expected[index], tolerance);
  });
}
