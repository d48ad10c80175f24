// One pass from a folder must give the tensors of convert_hf_to_gguf.py followed by llama-quantize.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { fileHash, toGguf } from '../test/support/models.js';
import { QUANTIZED_TYPES } from '../test/vectors/models/cases.js';
import { gpt2, llama } from './models.js';
import { assertSameGguf, randomModels, referenceConvert, referenceQuantize } from './reference.js';
import { llama as llamaTool } from './tools.js';

const OUTTYPES = { bfloat16: 'bf16', float16: 'f16', float32: 'f32' };
const EVERY_TYPE = ['f32', 'f16', 'bf16', ...QUANTIZED_TYPES];

const CASES = [
  [
    'a sharded BF16 Llama of 17 layers',
    {
      config: llama({ num_hidden_layers: 17, intermediate_size: 256 }),
      dtype: 'bfloat16',
      save: { max_shard_size: '4MB' },
    },
    EVERY_TYPE,
  ],
  [
    'a tied F16 Llama with rows of 288',
    { config: llama({ hidden_size: 288, tie_word_embeddings: true, num_key_value_heads: 1 }), dtype: 'float16' },
    EVERY_TYPE,
  ],
  [
    'a Llama of 80 layers',
    { config: llama({ num_hidden_layers: 80, intermediate_size: 32, num_key_value_heads: 1 }), dtype: 'bfloat16' },
    ['q3_k_s', 'q4_k_m'],
  ],
  ['an F32 GPT-2', { config: gpt2(), dtype: 'float32' }, EVERY_TYPE],
];

const folders = randomModels(CASES.map(([, model]) => model));
const converted = referenceConvert(
  CASES.map(([, { dtype }], index) => ({ folder: folders[index], outtype: OUTTYPES[dtype], pre: 'gpt-2' })),
);

for (const [index, [name, , types]] of CASES.entries()) {
  describe(name, () => {
    for (const type of types) {
      test(type, async () => {
        const theirs = referenceQuantize(converted[index], type);
        assertSameGguf((await toGguf(folders[index], { type })).file, theirs);
        assert.equal(
          fileHash((await toGguf(converted[index], { type })).file),
          fileHash(theirs),
          'from the GGUF, the whole file',
        );
      });
    }
  });
}

test('requantizing and dequantizing give the whole file of llama-quantize', async () => {
  const source = referenceQuantize(converted[0], 'q5_k_m');
  for (const type of ['q3_k_m', 'f16']) {
    const { file } = await toGguf(source, { type, allowRequantize: true });
    assert.equal(fileHash(file), fileHash(referenceQuantize(source, type, '--allow-requantize')));
  }
});

test("a receipt's checksums are llama-gguf-hash's", async () => {
  const { file, receipt } = await toGguf(folders[3], { type: 'q4_k_m' });
  const printed = llamaTool('llama-gguf-hash', '--xxh64', file).matchAll(/^xxh64 +(\w+) +\S+:(\S+)$/gm);
  assert.deepEqual(
    receipt.files[0].tensors.map(({ name, xxh64 }) => [name, xxh64]),
    [...printed].map(([, checksum, name]) => [name, checksum]),
  );
});
