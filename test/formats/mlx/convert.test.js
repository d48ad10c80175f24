// Equality with mlx-lm's bytes is in the conformance tests and in kernels-affine.test.js.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { cast, convert, inspect } from '../../../dist/index.js';
import { assertNothingWritten, refuses, warningCodes } from '../../support/command.js';
import { assertHolds, bf16Values, edited, jsonIn, recipeFile, toFolder, toyExperts } from '../../support/mlx.js';
import { fingerprints, readTensors, startingWith, toGguf, toyLlama } from '../../support/models.js';
import { scratchPath } from '../../support/scratch.js';
import { toyModel } from '../../vectors/architectures/cases.js';

const FOUR_BITS = { type: 'mlx-4bit' };
const DOWN = 'model.layers.0.mlp.down_proj';
const INDEX = 'model.safetensors.index.json';
const llama = toyLlama();
const floats = await readTensors(llama);
const quantized = await toFolder(llama, FOUR_BITS);

describe('quantizing', () => {
  for (const [type, bits, group] of [
    ['mlx-2bit', 2, 64],
    ['MLX-3bit-G32', 3, 32],
    ['mlx-6bit-g128', 6, 128],
  ]) {
    test(`${type} holds the weights, and config.json says how`, async () => {
      const { folder } = await toFolder(llama, { type });
      const tensors = await readTensors(folder);
      assertHolds(tensors, DOWN, bits, bf16Values(floats[`${DOWN}.weight`]));
      assert.deepEqual(tensors['model.norm.weight'], floats['model.norm.weight']);
      assert.deepEqual(jsonIn(folder, 'config.json').quantization, { group_size: group, bits, mode: 'affine' });
    });
  }

  test('shards and threads change no tensor', async () => {
    const { folder } = await toFolder(llama, { ...FOUR_BITS, maxShardSize: 70_000, threads: 1 });
    assert.ok(new Set(Object.values(jsonIn(folder, INDEX).weight_map)).size > 5);
    assert.deepEqual(await fingerprints(folder), await fingerprints(quantized.folder));
  });

  test('rows that fit no group stay floats with a warning, or fail if strict', async () => {
    const source = toyModel('qwen3');
    const result = await toFolder(source, FOUR_BITS);
    assert.equal((await readTensors(result.folder))[`${DOWN}.weight`].dtype, 'BF16');
    assert.match(result.warnings[0].message, /down_proj/);
    await assert.rejects(toFolder(source, { ...FOUR_BITS, strict: true }), /down_proj/);
  });

  test('a NaN is named, and nothing is left', async () => {
    const destination = scratchPath('out');
    const source = toyLlama({ edit: startingWith(`${DOWN}.weight`, [0, Number.NaN]) });
    await refuses(convert(source, destination, FOUR_BITS), 'non-finite', /layers\.0\.mlp\.down_proj/);
    assertNothingWritten(destination);
  });

  test('quantizing again needs consent', async () => {
    await refuses(toFolder(quantized.folder, { type: 'mlx-3bit' }), 'requantize', /--allow-requantize/);
    const { folder } = await toFolder(quantized.folder, { type: 'mlx-8bit', allowRequantize: true });
    const decoded = await readTensors((await toFolder(quantized.folder, { to: 'hf' })).folder);
    assertHolds(await readTensors(folder), DOWN, 8, bf16Values(decoded[`${DOWN}.weight`]), 3);
  });

  test('a recipe that names a GGUF type is refused', () =>
    refuses(toFolder(llama, { ...FOUR_BITS, recipe: recipeFile('down_proj=q6_k') }), 'bad-recipe', /Q6_K/));
});

describe('a Qwen3.5 mixture of experts', () => {
  const LAYER = 'language_model.model.layers.0';
  const zeroNorms = (tensors) =>
    tensors.map((each) => (/norm/.test(each.name) ? { ...each, data: new Uint8Array(each.data.length) } : each));

  test('norms are shifted once, however often it is converted', async () => {
    const once = await toFolder(toyExperts({ edit: zeroNorms }), { to: 'mlx' });
    const twice = await toFolder(once.folder, { to: 'mlx' });
    assert.deepEqual(await fingerprints(twice.folder), await fingerprints(once.folder));
    const tensors = await readTensors((await toFolder(twice.folder, FOUR_BITS)).folder);
    const valuesOf = (name) => [...new Set(bf16Values(tensors[`${name}.weight`]))];
    for (const name of [`${LAYER}.input_layernorm`, 'mtp.norm', 'mtp.pre_fc_norm_hidden']) {
      assert.deepEqual(valuesOf(name), [1], name);
    }
    assert.deepEqual(valuesOf(`${LAYER}.linear_attn.norm`), [0]);
    assert.deepEqual(tensors[`${LAYER}.linear_attn.conv1d.weight`].shape, [384, 4, 1]);
  });

  test('MTP tensors, and no others, go to mtp.safetensors', async () => {
    const { files } = await inspect((await toFolder(toyExperts(), FOUR_BITS)).folder);
    assert.equal(files.length, 2);
    for (const { name, tensors } of files) {
      assert.ok(tensors.every((tensor) => tensor.name.startsWith('mtp.') === (name === 'mtp.safetensors')));
    }
  });

  test('its GGUF is the same by way of MLX', async () => {
    const source = toyExperts({ edit: zeroNorms });
    const direct = await toGguf(source, { type: 'f32' });
    const byWayOfMlx = await toGguf((await toFolder(source, { to: 'mlx' })).folder, { type: 'f32' });
    assert.deepEqual(await fingerprints(byWayOfMlx.file), await fingerprints(direct.file));
  });

  test('widths are listed under the names that MLX loads', async () => {
    const source = toyExperts();
    const recipe = recipeFile('layers.0.linear_attn.out_proj=mlx-6bit', 'lm_head=bf16');
    const { folder } = await toFolder(source, { ...FOUR_BITS, recipe });
    const { quantization } = jsonIn(folder, 'config.json');
    assert.equal(quantization.bits, 4);
    assert.equal(quantization[`${LAYER}.linear_attn.out_proj`].bits, 6);
    assert.equal(quantization[`${LAYER}.mlp.gate`].bits, 8);
    const [before, after] = await Promise.all([source, folder].map(readTensors));
    const expected = bf16Values(before['model.language_model.layers.0.linear_attn.out_proj.weight']);
    assertHolds(after, `${LAYER}.linear_attn.out_proj`, 6, expected);
    assert.deepEqual(after['language_model.lm_head.weight'], before['lm_head.weight']);
    const experts = [0, 1, 2].flatMap((expert) => [
      ...bf16Values(before[`model.language_model.layers.0.mlp.experts.${expert}.up_proj.weight`]),
    ]);
    assertHolds(after, `${LAYER}.mlp.switch_mlp.up_proj`, 4, experts);
  });
});

test('back to Hugging Face, weights are floats and config.json says nothing of bits', async () => {
  const { folder } = await toFolder(quantized.folder, { to: 'hf' });
  const decoded = await readTensors(folder);
  assert.deepEqual(Object.keys(decoded).sort(), Object.keys(floats).sort());
  assertHolds(await readTensors(quantized.folder), DOWN, 4, bf16Values(decoded[`${DOWN}.weight`]), 0.2);
  assert.doesNotMatch(JSON.stringify(jsonIn(folder, 'config.json')), /quantization/);
});

describe('a broken module is named', () => {
  const FAULTS = {
    'missing biases': (tensors) => delete tensors[`${DOWN}.biases`],
    'missing scales': (tensors) => delete tensors[`${DOWN}.scales`],
    'missing codes': (tensors) => delete tensors[`${DOWN}.weight`],
    'scales of another module': (tensors) => {
      tensors[`${DOWN}.scales`] = tensors['model.layers.0.mlp.up_proj.scales'];
    },
    'other bits in config.json': (_, config) => {
      config.quantization[DOWN] = { bits: 6, group_size: 64 };
    },
    'other bits and groups whose product fits': (_, config) => {
      config.quantization[DOWN] = { bits: 8, group_size: 32 };
    },
  };
  for (const [fault, edit] of Object.entries(FAULTS)) {
    test(fault, async () => {
      const source = await edited(quantized.folder, edit);
      const jobs = [() => toFolder(source), () => toFolder(source, { to: 'hf' }), () => toFolder(source, {}, cast)];
      for (const job of jobs) await assert.rejects(job, /model\.layers\.0\.mlp\.down_proj/);
    });
  }
});

describe('the index', async () => {
  const inThree = await toFolder(quantized.folder, { maxShardSize: 300_000 });
  const shardsOf = (folder) => [...new Set(Object.values(jsonIn(folder, INDEX).weight_map))].sort();
  const inTwo = async () => (await toFolder(inThree.folder, { maxShardSize: 450_000 })).folder;

  test('is written anew, never copied', async () => {
    assert.equal(shardsOf(inThree.folder).length, 3);
    assert.deepEqual(shardsOf(await inTwo()), ['model-00001-of-00002.safetensors', 'model-00002-of-00002.safetensors']);
  });

  test('is passed over with a warning where it is stale', async () => {
    const folder = await inTwo();
    fs.copyFileSync(path.join(inThree.folder, INDEX), path.join(folder, INDEX));
    assert.deepEqual(warningCodes(await inspect(folder)), ['stale-index']);
    assert.deepEqual(await fingerprints(folder), await fingerprints(quantized.folder));
    assert.equal(shardsOf((await toFolder(folder, {}, cast)).folder).length, 2);
  });

  test('tells of an unfinished download', async () => {
    const folder = await inTwo();
    fs.rmSync(path.join(folder, 'model-00002-of-00002.safetensors'));
    await assert.rejects(inspect(folder), /model-00002-of-00002/);
  });
});
