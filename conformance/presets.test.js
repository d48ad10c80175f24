// One pass from a folder must give the tensors of convert_hf_to_gguf.py followed by llama-quantize.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import path from 'node:path';
import { describe, test } from 'node:test';
import { GGML_TYPE_IDS } from '../dist/quant/ggml/index.js';
import { PRESETS } from '../dist/recipes/presets.js';
import { randomTensors } from '../examples/sample/model.js';
import { f32Entry, ggufWith, stringEntry, u32Entry } from '../test/support/gguf.js';
import { fileHash, toGguf } from '../test/support/models.js';
import { QUANTIZED_TYPES } from '../test/vectors/models/cases.js';
import { LOW_BIT_PRESETS } from '../test/vectors/quantize/cases.js';
import { gpt2, llama } from './models.js';
import { assertSameGguf, assertSamePlan, randomModels, referenceConvert, referenceQuantize } from './reference.js';
import { llama as llamaTool, NEW_LLAMA_BIN } from './tools.js';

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

test("the publishers' large mixes are presets with the embedding and the head in Q8_0", async () => {
  const flags = ['--token-embedding-type', 'q8_0', '--output-tensor-type', 'q8_0'];
  const presets = { q2_k_l: 'q2_k', q3_k_xl: 'q3_k_l', q4_k_l: 'q4_k_m', q5_k_l: 'q5_k_m', q6_k_l: 'q6_k' };
  for (const source of converted.slice(0, 2)) {
    for (const [type, preset] of Object.entries(presets)) {
      const theirs = referenceQuantize(source, preset, ...flags);
      assert.equal(fileHash((await toGguf(source, { type })).file), fileHash(theirs), type);
    }
  }
});

for (const [index, [name, { config }, types]] of CASES.entries()) {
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
    for (const type of LOW_BIT_PRESETS) {
      // llama-quantize has no fallback for Q1_0, and stops.
      if (type === 'Q1_0' && [config.hidden_size, config.intermediate_size].some((size) => size % 128 > 0)) continue;
      test(`${type} is planned alike`, () => assertSamePlan(converted[index], type));
    }
  });
}

/** Sixteen layers with a shared expert, so that counting a layer's tensors and reading its number differ. */
function deepMoe(architecture, experts, keyHeads) {
  const sizes = {
    block_count: 16,
    context_length: 64,
    embedding_length: 256,
    expert_count: experts,
    expert_used_count: 2,
    'attention.head_count': 4,
    'attention.head_count_kv': keyHeads,
    vocab_size: 2,
  };
  const entries = [
    stringEntry('general.architecture', architecture),
    ...Object.entries(sizes).map(([key, size]) => u32Entry(`${architecture}.${key}`, size)),
    ...['epsilon', 'rms_epsilon'].map((key) => f32Entry(`${architecture}.attention.layer_norm_${key}`, 1e-5)),
  ];
  const modules = [
    'attn_q',
    'attn_k',
    'attn_v',
    'attn_output',
    ...['gate', 'up', 'down'].flatMap((part) => [`ffn_${part}_exps`, `ffn_${part}_shexp`]),
  ];
  const layers = Array.from({ length: 16 }, (_, layer) => modules.map((module) => `blk.${layer}.${module}`));
  const shapes = ['token_embd', 'output', ...layers.flat()].map((name) => [`${name}.weight`, [2, 256]]);
  return ggufWith({
    entries,
    tensors: randomTensors(shapes).map((tensor) => ({ ...tensor, type: GGML_TYPE_IDS.get('BF16') })),
  });
}

for (const [architecture, experts, keyHeads] of [
  ['llama', 2, 4],
  ['llama', 4, 4],
  ['llama', 8, 1],
  ['falcon', 2, 4],
  ['falcon', 8, 4],
]) {
  test(`a deep ${architecture} of ${experts} experts and ${keyHeads} key heads is planned alike`, async () => {
    const gguf = deepMoe(architecture, experts, keyHeads);
    for (const type of [...LOW_BIT_PRESETS, 'Q4_K_M']) await assertSamePlan(gguf, type);
  });
}

test('the presets are those that llama-quantize offers', () => {
  const { stdout } = spawnSync(path.join(NEW_LLAMA_BIN, 'llama-quantize'), ['--help'], { encoding: 'utf8' });
  const offered = [...stdout.matchAll(/^ *(\d+) +or +(\w+) +: (?!alias)/gm)].map(
    ([, number, name]) => `${name} ${number}`,
  );
  assert.deepEqual(PRESETS.map(({ name, fileType }) => `${name} ${fileType}`).sort(), offered.sort());
});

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
