import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { convert, diff, editMetadata, inspect, verify } from '../../dist/index.js';
import { assertNothingWritten, refuses, warningCodes } from '../support/command.js';
import { commandLine } from '../support/command-line.js';
import { fileWith } from '../support/gguf.js';
import { folderWith, isolateProcess, startHub } from '../support/hub-server.js';
import { mlxAdapter, peftAdapter, peftPair, plusProduct, steps, transposed } from '../support/lora.js';
import { toFolder } from '../support/mlx.js';
import { fileHash, floatsOf, readTensors, toGguf, toyGpt2, toyLlama } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';
import { toyModel } from '../vectors/architectures/cases.js';

const Q = 'model.layers.0.self_attn.q_proj';
const UP = 'model.layers.0.mlp.up_proj';
const SMALL = { hidden_size: 64, intermediate_size: 96, num_hidden_layers: 1 };
const base = toyLlama({ config: SMALL, dtype: 'F32' });
const [queries, ups] = [peftPair(Q, 64, 64), peftPair(UP, 96, 64)];
const plain = peftAdapter([...queries, ...ups], { base_model_name_or_path: base });

const write = (adapter, options) => toGguf(adapter, { base, threads: 1, ...options });
const { file: written } = await write(plain);

async function isRefused(adapter, options, code, ...patterns) {
  const destination = scratchPath('out.gguf');
  await refuses(convert(adapter, destination, { base, ...options }), code, ...patterns);
  assertNothingWritten(destination);
}

/** Adds each product as llama.cpp does, which must give the weights of a merge. */
async function assertActsAsMerged(model, adapter, names) {
  const options = { type: 'f32', threads: 1 };
  const { file } = await write(adapter, { base: model });
  const factors = await readTensors(file);
  const { alpha } = (await inspect(file)).adapter;
  const before = await readTensors((await toGguf(model, options)).file);
  const after = await readTensors((await toGguf(model, { ...options, lora: adapter })).file);
  assert.deepEqual(Object.keys(factors).sort(), names.flatMap((name) => [`${name}.lora_a`, `${name}.lora_b`]).sort());
  for (const name of names) {
    const experts = before[name].shape.at(-3) ?? 1;
    const matrix = (tensor, expert) => {
      const values = floatsOf(tensor);
      const size = values.length / experts;
      return { shape: tensor.shape.slice(-2), values: values.subarray(expert * size, (expert + 1) * size) };
    };
    for (let expert = 0; expert < experts; expert++) {
      const [a, b] = ['a', 'b'].map((side) => matrix(factors[`${name}.lora_${side}`], expert));
      const [left, right] = name === 'token_embd.weight' ? [a, transposed(b)] : [b, a];
      const sum = plusProduct(matrix(before[name], expert).values, left, right, alpha / b.shape[1]);
      const expected = matrix(after[name], expert).values;
      // A merge rounds to the base's type, which may be BF16.
      const isNear = (value, index) => Math.abs(value - expected[index]) <= 1e-6 + Math.abs(value) / 256;
      assert.ok(sum.every(isNear), name);
    }
  }
}

describe('factors', () => {
  test("they are copied under llama.cpp's names, with the rows of Q's B in its order", async () => {
    const tensors = await readTensors(written);
    assert.deepEqual(floatsOf(tensors['blk.0.ffn_up.weight.lora_a']), ups[0].values);
    assert.deepEqual(floatsOf(tensors['blk.0.ffn_up.weight.lora_b']), ups[1].values);
    assert.notDeepEqual(floatsOf(tensors['blk.0.attn_q.weight.lora_b']), queries[1].values);
    const { metadata } = await inspect(written);
    const keys = ['general.architecture', 'general.type', 'adapter.type', 'adapter.lora.alpha'];
    assert.deepEqual(
      keys.map((key) => metadata[key]),
      ['llama', 'adapter', 'lora', 8],
    );
  });

  test('rsLoRA, patterns, the embedding and the head', async () => {
    const embedding = [
      steps('base_model.model.model.embed_tokens.lora_embedding_A', [4, 300]),
      steps('base_model.model.model.embed_tokens.lora_embedding_B', [64, 4]),
    ];
    const tensors = [...queries, ...peftPair(UP, 96, 64, 3), ...embedding, ...peftPair('lm_head', 300, 64)];
    const config = { use_rslora: true, rank_pattern: { up_proj: 3 }, alpha_pattern: { lm_head: 0 } };
    const names = ['blk.0.attn_q.weight', 'blk.0.ffn_up.weight', 'token_embd.weight', 'output.weight'];
    await assertActsAsMerged(base, peftAdapter(tensors, config), names);
  });

  test("GPT-2's transposed layers", async () => {
    const adapter = peftAdapter(peftPair('transformer.h.0.attn.c_attn', 192, 64), { fan_in_fan_out: true });
    await assertActsAsMerged(toyGpt2({ config: { n_embd: 64, n_layer: 1 } }), adapter, ['blk.0.attn_qkv.weight']);
  });

  test("some experts, of different ranks, and mlx-lm's switch layers", async () => {
    const mixtral = toyModel('mixtral');
    const expert = (number) => `model.layers.0.block_sparse_moe.experts.${number}.w1`;
    const { shape } = (await readTensors(mixtral))[`${expert(0)}.weight`];
    const tensors = [...peftPair(expert(0), ...shape), ...peftPair(expert(2), ...shape, 2)];
    const adapter = peftAdapter(tensors, { rank_pattern: { '2.w1': 2 } });
    await assertActsAsMerged(mixtral, adapter, ['blk.0.ffn_gate_exps.weight']);

    const [experts] = (await readTensors((await write(adapter, { base: mixtral })).file))[
      'blk.0.ffn_gate_exps.weight.lora_a'
    ].shape;
    const stack = 'model.layers.0.block_sparse_moe.switch_mlp.up_proj';
    const factors = [
      steps(`${stack}.lora_a`, [experts, 4, shape[1]]),
      steps(`${stack}.lora_b`, [experts, shape[0], 4]),
    ];
    await assertActsAsMerged(mixtral, mlxAdapter(factors), ['blk.0.ffn_up_exps.weight']);
  });

  test("mlx-lm's adapter gives the same tensors", async () => {
    const inMlx = (module, [a, b]) => [
      { ...transposed(a), name: `${module}.lora_a` },
      { ...transposed(b), name: `${module}.lora_b` },
    ];
    const { file } = await write(mlxAdapter([...inMlx(Q, queries), ...inMlx(UP, ups)], { model: base }), {
      base: undefined,
    });
    assert.deepEqual(await readTensors(file), await readTensors(written));
  });

  test('under q8_0, rows that fill no block are F16', async () => {
    const result = await write(plain, { type: 'q8_0', dryRun: true });
    assert.deepEqual(
      result.files[0].tensors.map(({ dtype }) => dtype),
      ['Q8_0', 'F16', 'Q8_0', 'F16'],
    );
    assert.deepEqual(warningCodes(result), ['type-fallback']);
    await isRefused(plain, { type: 'q8_0', strict: true }, 'type-fallback');
  });
});

describe('the base', () => {
  test('it may be a GGUF, or the one in the config, and the job replays', async () => {
    const gguf = (await toGguf(base, { threads: 1 })).file;
    for (const given of [gguf, undefined]) {
      const { file, receipt } = await write(plain, { base: given });
      assert.equal(fileHash(file), fileHash(written));
      assert.equal(receipt.options.base, given && path.basename(given));
      assert.ok((await verify(file, { source: plain, inputs: given ? [given] : [], threads: 1 })).ok);
    }
    await refuses(convert(plain, gguf, { base: gguf, force: true }), 'destination-is-source');
  });

  test('a name on the Hub is read at its revision, and a remote config names no local path', async (context) => {
    const filesOf = (folder, prefix) =>
      fs.readdirSync(folder).map((name) => [prefix + name, fs.readFileSync(path.join(folder, name))]);
    const hub = await startHub(folderWith(Object.fromEntries([...filesOf(base, ''), ...filesOf(plain, 'tuned/')])));
    context.after(() => hub.close());
    isolateProcess({ HF_ENDPOINT: hub.url });
    const named = (revision) => peftAdapter([...queries, ...ups], { base_model_name_or_path: 'acme/tiny', revision });
    const { file } = await write(named('main'), { base: undefined });
    assert.deepEqual(await readTensors(file), await readTensors(written));
    await isRefused(named('absent'), { base: undefined }, 'not-found', /names acme\/tiny/, /absent/, /--base/);
    await isRefused('hf://acme/tiny/tuned', { base: undefined }, 'not-found', /no name on the Hub/);
  });

  test('a wrong or missing one is explained', async () => {
    const lost = peftAdapter(queries, { base_model_name_or_path: '/no/such/model' });
    await isRefused(lost, { base: undefined }, 'not-found', /\/no\/such\/model.*--base/);
    await isRefused(peftAdapter(peftPair(Q, 32, 64)), {}, 'bad-adapter', /shape \[32, 64\], but .* has \[64, 64\]/);
    await isRefused(peftAdapter(peftPair(Q.replace('0', '1'), 64, 64)), {}, 'bad-adapter', /does not have/);
    await isRefused(plain, { base: written }, 'missing-tensor', /is an adapter/);
  });
});

describe('refusals', () => {
  test('what llama.cpp cannot apply is to be merged', async () => {
    const inner = (name, shape) => steps(`base_model.model.${name}`, shape);
    const cases = [
      [inner('model.embed_tokens.weight', [304, 64]), {}, /added or removed tokens, with 304 .* 300/],
      [inner('lm_head.weight', [300, 64]), { modules_to_save: ['lm_head'] }, /modules_to_save/],
      [inner('model.norm.weight', [64]), {}, /saved whole/],
      [inner(`${Q}.base_layer.bias`, [64]), { bias: 'all' }, /trained biases/],
      [inner(`${Q}.lora_B.bias`, [64]), { lora_bias: true }, /trained biases/],
      [inner(`${Q}.lora_magnitude_vector`, [64]), { use_dora: true }, /DoRA/],
      [
        inner('model.embed_tokens.token_adapter.trainable_tokens_delta', [1, 64]),
        { trainable_token_indices: [7] },
        /trainable tokens/,
      ],
    ];
    for (const [tensor, config, pattern] of cases) {
      await isRefused(peftAdapter([...queries, tensor], config), {}, 'unsupported', pattern, /--lora/);
    }
    const tied = toyLlama({ config: { ...SMALL, tie_word_embeddings: true } });
    await isRefused(peftAdapter(peftPair('lm_head', 300, 64)), { base: tied }, 'unsupported', /tied/, /--lora/);
  });

  test("the base's own head, which PEFT saves beside a LoRA on it, is left out", async () => {
    const frozen = steps('base_model.model.lm_head.base_layer.weight', [300, 64]);
    const result = await write(peftAdapter([...peftPair('lm_head', 300, 64), frozen]), { dryRun: true });
    assert.deepEqual(warningCodes(result), ['dropped-tensors']);
  });

  test('options that do not apply are usage errors', async () => {
    await isRefused(base, {}, 'usage', /no PEFT or MLX adapter/);
    await isRefused(plain, { type: 'q4_k_m' }, 'usage', /f32, f16, bf16 or q8_0/);
    await isRefused(plain, { lora: plain, maxShardSize: 1000 }, 'usage', /--lora and --max-shard-size/);
    await refuses(toFolder(plain, { base }), 'usage', /\.gguf/);
  });
});

describe('examining', () => {
  test('inspect tells the kind, rank, targets and base', async () => {
    const usual = { kind: 'LoRA', rank: 4, otherRanks: [], alpha: 8 };
    assert.deepEqual((await inspect(plain)).adapter, { ...usual, targets: ['q_proj', 'up_proj'], base });
    assert.ok(!('adapter' in (await inspect(base))));
    const dora = peftAdapter(queries, { use_dora: true, rank_pattern: { up_proj: 2 } });
    const { stdout } = await commandLine(['inspect', dora]);
    assert.match(stdout, /Adapter +DoRA, rank 4 \(also 2\), alpha 8\n +Targets +q_proj\n +Base +not declared/);
    assert.deepEqual(warningCodes(await inspect(peftAdapter(queries, { r: 'four' }))), ['bad-config']);

    const carded = peftAdapter(ups, { alora_invocation_tokens: [5, 6] });
    fs.writeFileSync(path.join(carded, 'README.md'), '---\nbase_model: acme/tiny\n---\n');
    const { adapter } = await inspect((await write(carded)).file);
    assert.deepEqual(adapter, { ...usual, kind: 'aLoRA', targets: ['ffn_up'], base: 'acme/tiny' });
  });

  test('verify finds a factor without its partner, and diff another alpha', async () => {
    const bytes = fs.readFileSync(written);
    const renamed = Buffer.from(bytes.toString('latin1').replace('up.weight.lora_b', 'up.weight.lora_c'), 'latin1');
    const { findings } = await verify(fileWith(renamed), { threads: 1 });
    assert.deepEqual(
      findings.map(({ code }) => code),
      ['unexpected-tensor', 'missing-tensor'],
    );

    const copy = fileWith(bytes);
    const same = await diff(written, copy, { threads: 1 });
    assert.deepEqual([same.differs, same.warnings], [false, []]);
    await editMetadata(copy, [{ set: 'adapter.lora.alpha', value: '16' }]);
    assert.equal((await diff(written, copy, { threads: 1 })).differs, true);
  });
});
