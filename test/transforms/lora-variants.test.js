// DoRA, trainable tokens and fused experts, against plain arithmetic. conformance/lora.test.js has PEFT judge them.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { refuses, warningCodes } from '../support/command.js';
import { peftAdapter, peftPair, plusProduct, steps, transposed } from '../support/lora.js';
import { toFolder } from '../support/mlx.js';
import {
  fingerprints,
  floatsOf,
  floatTensor,
  readTensors,
  safetensorsWith,
  toGguf,
  toyLlama,
} from '../support/models.js';
import { toyModel } from '../vectors/architectures/cases.js';

const Q = 'model.layers.0.self_attn.q_proj';
const SMALL = { hidden_size: 64, intermediate_size: 64, num_hidden_layers: 1, torch_dtype: 'float32' };
const llama = toyLlama({ config: SMALL, dtype: 'F32' });

async function merge(base, lora, threads = 1) {
  const result = await toFolder(base, { lora, threads });
  return { ...result, tensors: await readTensors(result.folder) };
}

describe('DoRA', () => {
  const DORA = { use_dora: true };
  const magnitudesOf = (module, length) => steps(`base_model.model.${module}.lora_magnitude_vector`, [length]);

  /** `outputOf` gives the output to which the value at an index belongs. */
  function assertRescaled(actual, sum, magnitudes, outputOf) {
    const squares = new Float64Array(magnitudes.length);
    for (let index = 0; index < sum.length; index++) squares[outputOf(index)] += sum[index] ** 2;
    const factors = squares.map((each, output) => magnitudes[output] / Math.sqrt(each));
    assert.ok(sum.every((value, index) => Math.abs(value * factors[outputOf(index)] - actual[index]) < 1e-7));
  }

  test("a linear layer's rows get their lengths, also where a GGUF has moved them", async () => {
    const [a, b, magnitudes] = [...peftPair(Q, 64, 64), magnitudesOf(Q, 64)];
    const adapter = peftAdapter([a, b, magnitudes], DORA);
    const { tensors, folder } = await merge(llama, adapter);
    const sum = plusProduct(floatsOf((await readTensors(llama))[`${Q}.weight`]), b, a);
    assertRescaled(floatsOf(tensors[`${Q}.weight`]), sum, magnitudes.values, (index) => index >> 6);

    const gguf = async (source, lora) => (await toGguf(source, { lora, threads: 1 })).file;
    assert.deepEqual(
      await fingerprints(await gguf(await gguf(llama), adapter)),
      await fingerprints(await gguf(folder)),
    );
  });

  test("an embedding's columns get theirs over several units, on any threads, and afresh in each job", async () => {
    const [rows, columns] = [33_000, 32];
    const [a, b] = [steps('wte.lora_embedding_A', [1, rows]), steps('wte.lora_embedding_B', [columns, 1])];
    const magnitudes = magnitudesOf('wte', columns);
    const adapter = peftAdapter([a, b, magnitudes], { ...DORA, r: 1, lora_alpha: 2 });
    const mergeInto = async (weight, threads) =>
      (await merge(safetensorsWith([weight]), adapter, threads)).tensors['wte.weight'];
    const [first, second] = [3, 5].map((seed) => steps('wte.weight', [rows, columns], seed));
    const alone = await mergeInto(first, 1);
    const merged = floatsOf(await mergeInto(second, 1));
    const sum = plusProduct(second.values, transposed(a), transposed(b));
    assertRescaled(merged, sum, magnitudes.values, (index) => index % columns);
    assert.ok(alone.data.equals((await mergeInto(first, 2)).data));
  });

  test('magnitudes that are missing, stray or of the wrong length are refused', async () => {
    const pair = peftPair(Q, 64, 64);
    const faults = [
      [pair, DORA, /no lora_magnitude_vector/],
      [[...pair, magnitudesOf(Q, 64)], {}, /use_dora is not set/],
      [[...pair, magnitudesOf(Q, 64), magnitudesOf('lm_head', 300)], DORA, /no lora_A beside it/],
      [[...pair, magnitudesOf(Q, 32)], DORA, /each of 64 outputs/],
    ];
    for (const [tensors, config, pattern] of faults) {
      await refuses(merge(llama, peftAdapter(tensors, config)), 'bad-adapter', pattern);
    }
  });
});

describe('trainable tokens', () => {
  const tied = toyLlama({ config: { ...SMALL, tie_word_embeddings: true }, dtype: 'F32' });
  const rowsOf = (module, count) =>
    steps(`base_model.model.${module}.token_adapter.trainable_tokens_delta`, [count, 64]);
  const embedded = rowsOf('model.embed_tokens', 4);

  async function withRows(ids, { values }) {
    const all = floatsOf((await readTensors(tied))['model.embed_tokens.weight']);
    for (const [place, id] of ids.entries()) all.set(values.subarray(place * 64, (place + 1) * 64), id * 64);
    return all;
  }

  test("their rows replace the base's, and a tied head follows", async () => {
    const ids = [299, 7, 8, 0];
    const { tensors } = await merge(tied, peftAdapter([embedded], { trainable_token_indices: ids }));
    assert.deepEqual(floatsOf(tensors['model.embed_tokens.weight']), await withRows(ids, embedded));
    assert.equal(tensors['lm_head.weight'], undefined);
  });

  test('a head with tokens of its own is parted from the embedding', async () => {
    const [lists, head] = [{ embed_tokens: [1, 2, 3, 4], lm_head: [9] }, rowsOf('lm_head', 1)];
    const result = await merge(tied, peftAdapter([embedded, head], { trainable_token_indices: lists }));
    assert.deepEqual(
      floatsOf(result.tensors['model.embed_tokens.weight']),
      await withRows(lists.embed_tokens, embedded),
    );
    assert.deepEqual(floatsOf(result.tensors['lm_head.weight']), await withRows(lists.lm_head, head));
    assert.deepEqual(warningCodes(result), ['untied-embeddings']);
  });

  test('ids that do not fit the rows or the base are refused', async () => {
    const faults = [
      [[1, 2, 3, 300], 'bad-adapter', /token 300, but .* only 300 rows/],
      [[1, 2], 'bad-adapter', /lists 2 tokens/],
      [undefined, 'bad-adapter', /does not list/],
      [[1, 1, 2, 3], 'bad-config', /different token ids/],
    ];
    for (const [ids, code, pattern] of faults) {
      await refuses(merge(llama, peftAdapter([embedded], { trainable_token_indices: ids })), code, pattern);
    }
  });
});

test('a pair for fused experts does what one for each would, whichever way round PEFT saved it', async () => {
  const mixtral = toyModel('mixtral');
  const stored = await readTensors(mixtral);
  const names = Object.keys(stored).filter((name) => /layers\.0\..*\.w2\.weight/.test(name));
  const modules = names.map((_, expert) => `model.layers.0.block_sparse_moe.experts.${expert}.w2`);
  const { shape } = stored[names[0]];
  const pairs = modules.map((module, expert) =>
    peftPair(module, ...shape).map((factor) => steps(factor.name, factor.shape, expert)),
  );
  const expected = await fingerprints((await merge(mixtral, peftAdapter(pairs.flat()))).folder);

  /** Each expert's rows of A follow each other, and their columns of B alternate. */
  function fused(as, bs) {
    const [name, count] = ['base_model.model.model.layers.0.mlp.experts', as.length];
    const inB = Array.from(bs[0].values).flatMap((_, index) => bs.map(({ values }) => values[index]));
    return [
      floatTensor(
        `${name}.lora_A.weight`,
        [4 * count, as[0].shape[1]],
        as.flatMap(({ values }) => [...values]),
      ),
      floatTensor(`${name}.lora_B.weight`, [bs[0].shape[0], 4 * count], inB),
    ];
  }
  const [as, bs] = [0, 1].map((side) => pairs.map((pair) => pair[side]));
  const config = { target_parameters: ['experts.down_proj'] };
  const adapters = [
    peftAdapter(fused(as, bs), { ...config, peft_version: '0.22.0' }),
    peftAdapter(fused(bs.map(transposed), as.map(transposed)), { ...config, peft_version: '0.18.1' }),
  ];
  for (const adapter of adapters)
    assert.deepEqual(await fingerprints((await merge(mixtral, adapter)).folder), expected);
  await refuses(merge(mixtral, peftAdapter(fused(as, bs), { ...config, r: 3 })), 'bad-adapter', /fits no one tensor/);
});
