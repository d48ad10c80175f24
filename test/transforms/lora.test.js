import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { refuses, warningCodes } from '../support/command.js';
import { commandLine } from '../support/command-line.js';
import { hubForTest } from '../support/hub-server.js';
import { mlxAdapter, peftAdapter, peftPair, plusProduct, steps, transposed } from '../support/lora.js';
import { bf16Values, jsonIn, toFolder, toyExperts } from '../support/mlx.js';
import { fingerprints, floatsOf, readTensors, safetensorsWith, toGguf, toyGpt2, toyLlama } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';
import { writeStateDictionary } from '../support/torch.js';
import { toyModel } from '../vectors/architectures/cases.js';

const Q = 'model.layers.0.self_attn.q_proj';
const EMBEDDING = 'model.embed_tokens.weight';
const HEAD = 'lm_head.weight';
const SMALL = { hidden_size: 128, intermediate_size: 64, num_hidden_layers: 1, torch_dtype: 'float32' };
const ONE = { threads: 1 };

const llama = toyLlama({ config: SMALL, dtype: 'F32' });
const tied = toyLlama({ config: { ...SMALL, tie_word_embeddings: true }, dtype: 'F32' });
const queries = peftPair(Q, 128, 128);
const plain = peftAdapter(queries);

async function merge(base, lora, options) {
  const result = await toFolder(base, { lora, ...ONE, ...options });
  return { ...result, tensors: await readTensors(result.folder) };
}
const valuesIn = async (base, name) => floatsOf((await readTensors(base))[name]);

describe('arithmetic', () => {
  test('a product is added to its weight alone, and the receipt says from where', async () => {
    const { tensors, receipt } = await merge(llama, plain);
    const before = await readTensors(llama);
    const name = `${Q}.weight`;
    assert.deepEqual(floatsOf(tensors[name]), plusProduct(floatsOf(before[name]), queries[1], queries[0]));
    for (const other of Object.keys(before))
      if (other !== name) assert.deepEqual(tensors[other].data, before[other].data);
    assert.equal(receipt.options.lora, path.basename(plain));
    assert.deepEqual(
      receipt.inputs.map((input) => input.name),
      ['adapter_config.json', 'adapter/adapter_model.safetensors'],
    );
    const { from, treatment } = receipt.files[0].tensors.find((tensor) => tensor.name === name);
    assert.equal(treatment, 'computed');
    assert.deepEqual(from, [name, queries[1].name, queries[0].name]);
    assert.ok(!JSON.stringify(receipt).includes(path.dirname(plain)));
  });

  test('ragged shapes, high ranks and several units are exact on any number of threads', async () => {
    const sizes = { a: [1, 1, 1], b: [7, 13, 3], c: [5, 8, 9], d: [1101, 1003, 2], e: [70, 27, 4100] };
    const weights = Object.entries(sizes).map(([name, shape]) => steps(`layer.${name}.weight`, shape.slice(0, 2)));
    const pairs = Object.entries(sizes).map(([name, size]) => peftPair(`layer.${name}`, ...size));
    const ranks = Object.fromEntries(Object.entries(sizes).map(([name, size]) => [name, size[2]]));
    const adapter = peftAdapter(pairs.flat(), { rank_pattern: ranks, alpha_pattern: ranks });
    const expected = pairs.map(([a, b], index) => plusProduct(weights[index].values, b, a, 1));
    for (const threads of [1, 3]) {
      const { tensors } = await merge(safetensorsWith(weights), adapter, { threads });
      for (const [index, { name }] of weights.entries())
        assert.deepEqual(floatsOf(tensors[name]), expected[index], name);
    }
  });

  test('the first pattern that matches from a dot on gives the alpha, and rsLoRA divides by the root', async () => {
    const before = await valuesIn(llama, `${Q}.weight`);
    const cases = [
      [{ use_rslora: true }, 4],
      [{ alpha_pattern: { proj: 1, '^q_proj': 1, self_attn: 1 } }, 2],
      [{ alpha_pattern: { '(a+)+b': 1, 'layers\\.\\d\\..*': 16, q_proj: 1 } }, 4],
      [{ alpha_pattern: { 'q.proj': 32, '.*': 1 } }, 8],
    ];
    for (const [config, scale] of cases) {
      const { tensors } = await merge(llama, peftAdapter(queries, config));
      assert.deepEqual(floatsOf(tensors[`${Q}.weight`]), plusProduct(before, queries[1], queries[0], scale));
    }
  });

  test("PEFT rounds a linear layer's sum once, and mlx-lm the product first", async () => {
    // BF16 steps by 2^-7 above 1. The product is a little over half a step, and as a BF16 exactly half.
    const tensor = (name, value) => ({
      name,
      dtype: 'F32',
      shape: [1, 1],
      data: Buffer.from(Float32Array.of(value).buffer),
    });
    const one = { name: 'x.weight', dtype: 'BF16', shape: [1, 1], data: Buffer.of(0x80, 0x3f) };
    const half = 2 ** -8 + 2 ** -20;
    const peft = peftAdapter([tensor('x.lora_A.weight', 1), tensor('x.lora_B.weight', half)], { r: 1, lora_alpha: 1 });
    const mlx = mlxAdapter([tensor('x.lora_a', 1), tensor('x.lora_b', half)], {
      lora_parameters: { rank: 1, scale: 1 },
    });
    const byPeft = await merge(safetensorsWith([one]), peft);
    const byMlx = await merge(safetensorsWith([one], { metadata: { format: 'mlx' } }), mlx);
    assert.deepEqual(
      [...bf16Values(byPeft.tensors['x.weight']), ...bf16Values(byMlx.tensors['x.weight'])],
      [1 + 2 ** -7, 1],
    );
  });
});

describe('layouts', () => {
  test("GPT-2's matrices are transposed, under any prefix, in every dialect", async () => {
    const base = toyGpt2({ config: { n_embd: 64, n_layer: 1 } });
    const [a, b] = peftPair('h.0.attn.c_proj', 64, 64);
    const name = 'transformer.h.0.attn.c_proj.weight';
    const expected = plusProduct(await valuesIn(base, name), transposed(a), transposed(b));
    const fromMlx = mlxAdapter([
      { ...transposed(a), name: 'model.h.0.attn.c_proj.lora_a' },
      { ...transposed(b), name: 'model.h.0.attn.c_proj.lora_b' },
    ]);
    for (const source of [base, (await toFolder(base, { to: 'mlx' })).folder, (await toGguf(base)).file]) {
      for (const adapter of [peftAdapter([a, b]), fromMlx]) {
        assert.deepEqual(floatsOf((await merge(source, adapter, { to: 'hf' })).tensors[name]), expected);
      }
    }
  });

  test('without a table, fan_in_fan_out tells the layout', async () => {
    const [weight, [a, b]] = [steps('some.layer.weight', [8, 8]), peftPair('some.layer', 8, 8)];
    const { tensors } = await merge(safetensorsWith([weight]), peftAdapter([a, b], { fan_in_fan_out: true }));
    assert.deepEqual(floatsOf(tensors[weight.name]), plusProduct(weight.values, transposed(a), transposed(b)));
  });

  test("one pass gives what merging and then converting gives, and a GGUF's permuted rows are followed", async () => {
    const { folder } = await merge(llama, plain);
    for (const options of [{ type: 'mlx-4bit' }, { type: 'bnb-nf4' }]) {
      const [once, twice] = [await merge(llama, plain, options), await toFolder(folder, { ...ONE, ...options })];
      assert.deepEqual(await fingerprints(once.folder), await fingerprints(twice.folder));
    }
    const expected = await fingerprints((await toGguf(folder, { type: 'q8_0' })).file);
    for (const source of [llama, (await toGguf(llama)).file]) {
      assert.deepEqual(await fingerprints((await toGguf(source, { lora: plain, type: 'q8_0' })).file), expected);
    }
  });

  test("one expert's adapter finds its place in a stack, as a switch layer's finds the experts", async () => {
    const { folder: stacked } = await toFolder(toyExperts(), { to: 'mlx', type: 'f32' });
    const { folder: apart } = await toFolder(stacked, { to: 'hf' });
    const before = await readTensors(apart);
    const names = Object.keys(before).filter((name) => /model\.layers\.0\.mlp\.experts\.\d+\.up_proj/.test(name));
    const [outputs, inputs] = before[names[1]].shape;
    const [a, b] = peftPair(names[1].replace('.weight', ''), outputs, inputs);
    const stackOf = (name, { shape, data }) => ({
      name: `language_model.model.layers.0.mlp.switch_mlp.up_proj.${name}`,
      dtype: 'F32',
      shape: [names.length, ...shape],
      data: Buffer.concat(names.map((_, expert) => (expert === 1 ? data : Buffer.alloc(data.length)))),
    });
    for (const adapter of [peftAdapter([a, b]), mlxAdapter([stackOf('lora_a', a), stackOf('lora_b', b)])]) {
      for (const source of [stacked, apart]) {
        const { tensors } = await merge(source, adapter, { to: 'hf' });
        const expected = names.map((name) => floatsOf(before[name]));
        expected[1] = plusProduct(expected[1], b, a);
        assert.deepEqual(
          names.map((name) => floatsOf(tensors[name])),
          expected,
        );
      }
    }
  });
});

test("one expert is merged within DBRX's flat, transposed tensor, and within a quantized stack", async () => {
  const dbrx = toyModel('dbrx');
  const name = 'transformer.blocks.0.ffn.experts.mlp.1.w2.weight';
  for (const source of [dbrx, (await toGguf(dbrx, { type: 'q8_0' })).file]) {
    const options = { type: 'f32', splitExperts: true };
    const before = await readTensors((await toFolder(source, options)).folder);
    const [a, b] = peftPair(name.replace('.weight', ''), ...before[name].shape);
    const widened = source === dbrx ? (await toFolder(dbrx, { type: 'f32' })).folder : source;
    const { tensors } = await merge(widened, peftAdapter([a, b]), options);
    for (const [each, tensor] of Object.entries(before)) {
      const values = floatsOf(tensor);
      assert.deepEqual(floatsOf(tensors[each]), each === name ? plusProduct(values, b, a) : values, each);
    }
  }
});

describe('saved weights and tied heads', () => {
  const saved = (name, rows, seed) => steps(`base_model.model.${name}`, [rows, 128], seed);
  const embeddingPair = [
    steps('base_model.model.model.embed_tokens.lora_embedding_A', [4, 300], 1),
    steps('base_model.model.model.embed_tokens.lora_embedding_B', [128, 4], 2),
  ];
  const adaptedEmbedding = (base) => plusProduct(base, ...embeddingPair.map(transposed));

  test("a resized vocabulary changes the config, and brings the adapter's tokenizer", async () => {
    const [embedding, head] = [saved(EMBEDDING, 304, 1), saved(HEAD, 304, 2)];
    const adapter = peftAdapter([embedding, head]);
    assert.deepEqual(warningCodes(await merge(llama, adapter)), ['vocabulary-size']);
    const tokenizer = jsonIn(llama, 'tokenizer.json');
    tokenizer.added_tokens.push({ ...tokenizer.added_tokens[0], id: 300, content: '<new>' });
    fs.writeFileSync(path.join(adapter, 'tokenizer.json'), JSON.stringify(tokenizer));

    const result = await merge(llama, adapter);
    assert.deepEqual(warningCodes(result), ['adapter-tokenizer']);
    assert.deepEqual([result.tensors[EMBEDDING].data, result.tensors[HEAD].data], [embedding.data, head.data]);
    assert.equal(jsonIn(result.folder, 'config.json').vocab_size, 304);
    assert.deepEqual(jsonIn(result.folder, 'tokenizer.json'), tokenizer);
    assert.ok(fs.readFileSync((await toGguf(llama, { lora: adapter })).file).includes('<new>'));
  });

  test('LoRA on a tied embedding parts the head, unless it was tied in training too', async () => {
    const before = await valuesIn(tied, EMBEDDING);
    for (const source of [tied, (await toGguf(tied)).file]) {
      const parted = await merge(source, peftAdapter(embeddingPair));
      assert.deepEqual(floatsOf(parted.tensors[EMBEDDING]), adaptedEmbedding(before));
      assert.deepEqual(floatsOf(parted.tensors[HEAD]), before);
      assert.ok(warningCodes(parted).includes('untied-embeddings'));
      if (source === tied) assert.equal(jsonIn(parted.folder, 'config.json').tie_word_embeddings, false);
    }
    const kept = await merge(tied, peftAdapter(embeddingPair, { ensure_weight_tying: true }));
    assert.deepEqual(floatsOf(kept.tensors[EMBEDDING]), adaptedEmbedding(before));
    assert.equal(kept.tensors[HEAD], undefined);
  });

  test("mlx-lm's adapted embedding serves as the head too, unless the adapter has a head", async () => {
    const before = await valuesIn(tied, EMBEDDING);
    const [a, b] = embeddingPair.map(transposed);
    const named = (module, first, second) => [
      { ...first, name: `${module}.lora_a` },
      { ...second, name: `${module}.lora_b` },
    ];
    const shared = (await merge(tied, mlxAdapter(named('model.embed_tokens', a, b)))).tensors;
    assert.deepEqual([floatsOf(shared[EMBEDDING]), shared[HEAD]], [adaptedEmbedding(before), undefined]);
    const parted = (await merge(tied, mlxAdapter(named('lm_head', transposed(b), transposed(a))))).tensors;
    assert.deepEqual([floatsOf(parted[EMBEDDING]), floatsOf(parted[HEAD])], [before, adaptedEmbedding(before)]);
  });

  test('a tied matrix that is saved twice is written once, and a trained copy beats it', async () => {
    const twins = [saved(EMBEDDING, 300, 1), saved(HEAD, 300, 1)];
    const once = await merge(tied, peftAdapter(twins));
    assert.deepEqual([once.tensors[EMBEDDING].data, once.tensors[HEAD]], [twins[0].data, undefined]);
    assert.deepEqual(
      once.dropped.map(({ name }) => name),
      [twins[1].name],
    );
    const copy = saved(HEAD, 300, 3);
    const { tensors } = await merge(tied, peftAdapter([twins[0], copy], { modules_to_save: ['lm_head'] }));
    assert.deepEqual([tensors[EMBEDDING].data, tensors[HEAD].data], [twins[0].data, copy.data]);
  });
});

describe('quantized bases', () => {
  const formats = { 'mlx-4bit': toFolder, 'bnb-nf4': toFolder, q8_0: toGguf };
  for (const [type, write] of Object.entries(formats)) {
    test(`${type} is decoded and merged, and quantized again only by consent`, async () => {
      const place = async (source, options) => {
        const result = await write(source, { ...ONE, ...options });
        return { ...result, at: result.file ?? result.folder };
      };
      const base = (await place(llama, { type })).at;
      const decoded = (await place(base, { type: 'f32' })).at;
      const name = type === 'q8_0' ? 'blk.0.attn_q.weight' : `${Q}.weight`;
      const expected = (await place(decoded, { lora: plain })).at;

      const untyped = await place(base, { lora: plain });
      assert.deepEqual(warningCodes(untyped), ['dequantized']);
      assert.equal((await fingerprints(untyped.at))[name], (await fingerprints(expected))[name]);
      if (type === 'bnb-nf4') assert.equal(jsonIn(untyped.at, 'config.json').quantization_config, undefined);

      await refuses(place(base, { lora: plain, type }), 'requantize', /1 tensor/);
      const again = await place(base, { lora: plain, type, allowRequantize: true });
      assert.deepEqual(warningCodes(again), ['requantize']);
      const quantized = await fingerprints((await place(expected, { type })).at);
      assert.equal((await fingerprints(again.at))[name], quantized[name]);
    });
  }
});

describe('where an adapter may be', async () => {
  const expected = await fingerprints((await merge(llama, plain)).folder);

  test("a file in its folder, even under the name of the model's, or adapter_model.bin", async () => {
    const folder = peftAdapter(queries);
    fs.renameSync(path.join(folder, 'adapter_model.safetensors'), path.join(folder, 'model.safetensors'));
    writeStateDictionary(
      path.join(folder, 'adapter_model.bin'),
      Object.fromEntries(queries.map((tensor) => [tensor.name, tensor])),
    );
    for (const file of ['model.safetensors', 'adapter_config.json']) {
      assert.deepEqual(await fingerprints((await merge(llama, path.join(folder, file))).folder), expected);
    }
  });

  test("in the model's own folder, whose adapter config is then not copied", async () => {
    const [both, output] = [scratchPath('both'), scratchPath('out')];
    for (const from of [llama, plain]) fs.cpSync(from, both, { recursive: true });
    const { status, stderr } = await commandLine(['convert', both, output, '--lora', both, '--threads', '1']);
    assert.equal(status, 0, stderr);
    assert.deepEqual(await fingerprints(output), expected);
    assert.ok(!fs.existsSync(path.join(output, 'adapter_config.json')));
  });

  test('on the Hub, as the model may be', async (context) => {
    const filesOf = (folder, prefix) =>
      fs.readdirSync(folder).map((name) => [prefix + name, fs.readFileSync(path.join(folder, name))]);
    await hubForTest(context, Object.fromEntries([...filesOf(llama, ''), ...filesOf(plain, 'tuned/')]));
    for (const base of [llama, 'hf://acme/tiny']) {
      const { folder, receipt } = await merge(base, 'hf://acme/tiny/tuned');
      assert.deepEqual(await fingerprints(folder), expected);
      assert.match(receipt.options.lora, /^hf:\/\/acme\/tiny@[0-9a-f]{40}\/tuned/);
    }
  });
});
