// The models whose conversions by the reference tools are kept in expected.json.
// `node conformance/make-vectors.js` makes that file again.
import { floatBytes } from '../../../examples/sample/random.js';
import { toyGpt2, toyLlama } from '../../support/models.js';

export const QUANTIZED_TYPES = [
  'q8_0',
  'q4_0',
  'q4_1',
  'q5_0',
  'q5_1',
  'q2_k',
  'q3_k_s',
  'q3_k_m',
  'q3_k_l',
  'q4_k_s',
  'q4_k_m',
  'q5_k_s',
  'q5_k_m',
  'q6_k',
];

export const LLAMA3_ROPE = {
  rope_type: 'llama3',
  factor: 32,
  low_freq_factor: 1,
  high_freq_factor: 4,
  original_max_position_embeddings: 512,
};

function fillRowsWithTheirIndex(tensors) {
  for (const tensor of tensors.filter(({ name }) => /[qk]_proj/.test(name))) {
    const [rows, columns] = tensor.shape;
    tensor.data = floatBytes(
      Float32Array.from({ length: rows * columns }, (_, index) => Math.floor(index / columns)),
      'F32',
    );
  }
  return tensors;
}

/** `outtype` is what the converter is asked for before llama-quantize takes over. */
export const CASES = {
  llama: { build: () => toyLlama({ shards: 2 }), outtype: 'bf16', types: ['f32', 'f16', 'bf16', ...QUANTIZED_TYPES] },
  tied: {
    build: () => toyLlama({ config: { tie_word_embeddings: true, num_key_value_heads: 1, num_hidden_layers: 1 } }),
    outtype: 'bf16',
    types: ['q2_k', 'q4_0', 'q4_k_m'],
  },
  'rows of 288 and 100': {
    build: () => toyLlama({ config: { hidden_size: 288, intermediate_size: 100, num_hidden_layers: 1 } }),
    outtype: 'bf16',
    types: ['q2_k', 'q4_k_s', 'q4_k_m', 'q5_k_s', 'q6_k'],
  },
  'numbered rows': {
    build: () => toyLlama({ config: { num_hidden_layers: 1 }, dtype: 'F32', edit: fillRowsWithTheirIndex }),
    outtype: 'f32',
    types: ['f32'],
  },
  gpt2: {
    build: () => toyGpt2({ config: { n_layer: 1 } }),
    outtype: 'f32',
    types: ['f32', 'f16', 'q8_0', 'q3_k_m', 'q4_k_m'],
  },
};
