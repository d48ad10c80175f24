// A separate reader checks the whole layout in conformance/pack.test.js.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { describe, test } from 'node:test';
import { cast, inspect, pack } from '../../../dist/index.js';
import { refuses, warningCodes } from '../../support/command.js';
import { assertHolds, bf16Values, jsonIn, toFolder, toyExperts } from '../../support/mlx.js';
import { fileHash, fingerprints, readTensors, toyLlama } from '../../support/models.js';

const PREFIX = 'language_model.';
const UP = `${PREFIX}model.layers.1.mlp.switch_mlp.up_proj`;
const packOf = (source, options) => toFolder(source, options, pack);
const isConverted = (name) => /^mtp\.|A_log|mlp\.gate\.|shared_expert_gate/.test(name);
const unconverted = (tensors) => Object.entries(tensors).filter(([name]) => !isConverted(name));

const floats = toyExperts();
const mlx = (await toFolder(floats, { type: 'mlx-4bit' })).folder;
const source = await readTensors(mlx);
const packed = await packOf(mlx);

test("the blob holds the source's bytes at multiples of 64", () => {
  const { tensors, config } = jsonIn(packed.folder, 'model_weights.json');
  const blob = fs.readFileSync(path.join(packed.folder, 'model_weights.bin'));
  assert.ok(Object.values(tensors).every(({ offset }) => offset % 64 === 0));
  assert.ok(Object.values(tensors).some(({ size }) => size % 64 !== 0));
  for (const [name, { data }] of unconverted(source).filter(([each]) => !each.includes('switch_mlp'))) {
    const { offset, size } = tensors[name.slice(PREFIX.length)];
    assert.deepEqual(blob.subarray(offset, offset + size), data, name);
  }
  assert.deepEqual([config.num_experts, config.layer_types], [3, ['linear_attention', 'full_attention']]);
});

test('what the engine would misread is converted and reported', () => {
  const { tensors } = jsonIn(packed.folder, 'model_weights.json');
  assert.deepEqual(tensors['model.layers.0.mlp.gate.weight'].shape, [3, 8]);
  assert.equal(tensors['model.layers.0.linear_attn.A_log'].dtype, 'F32');
  assert.deepEqual(warningCodes(packed).sort(), ['converted', 'dropped-tensors', 'requantize']);
});

test("each expert's parts lie together, where layout.json says", () => {
  const layout = jsonIn(packed.folder, 'packed_experts/layout.json');
  const layer = fs.readFileSync(path.join(packed.folder, 'packed_experts/layer_01.bin'));
  assert.equal(layer.length, 3 * layout.expert_size);
  assert.equal(layout.components.length, 9);
  for (const { name, offset, size } of layout.components) {
    const { data } = source[`${PREFIX}model.layers.1.mlp.switch_mlp.${name}`];
    const start = 2 * layout.expert_size + offset;
    assert.deepEqual(layer.subarray(start, start + size), data.subarray(2 * size), name);
  }
});

test('the index names its source by a path that opens as it stands, from any folder', async (t) => {
  t.mock.method(os, 'homedir', () => path.dirname(mlx));
  for (const given of [mlx, path.relative('.', mlx)]) {
    assert.equal(jsonIn((await packOf(given, { experts: false })).folder, 'expert_index.json').model_path, mlx);
  }
});

test('a float model gives the same experts in one pass', async () => {
  const { folder } = await packOf(floats, { type: 'mlx-4bit' });
  for (const name of ['packed_experts/layer_00.bin', 'packed_experts/layer_01.bin', 'tokenizer.bin', 'vocab.bin']) {
    assert.equal(fileHash(path.join(folder, name)), fileHash(path.join(packed.folder, name)), name);
  }
});

test('F16 scales become BF16, and the codes stay', async () => {
  const { folder } = await packOf((await toFolder(mlx, {}, cast)).folder);
  const back = await readTensors((await toFolder(folder)).folder);
  assert.deepEqual(back[`${UP}.weight`], source[`${UP}.weight`]);
  assert.deepEqual(back[`${UP}.scales`], source[`${UP}.scales`]);
});

test('a tied head is stored a second time', async () => {
  const tied = toyExperts({ edit: (tensors) => tensors.filter(({ name }) => name !== 'lm_head.weight') });
  const back = await readTensors((await toFolder((await packOf(tied)).folder)).folder);
  assert.deepEqual(back[`${PREFIX}lm_head.weight`], source[`${PREFIX}model.embed_tokens.weight`]);
});

describe('a pack as a source', () => {
  test('is inspected with its experts', async () => {
    const { container, files, warnings } = await inspect(packed.folder);
    assert.deepEqual(warnings, []);
    assert.equal(container, 'flash-moe');
    assert.deepEqual(
      files.map(({ name }) => name),
      ['model_weights.bin', 'packed_experts/layer_00.bin', 'packed_experts/layer_01.bin'],
    );
  });

  test('converts back to the MLX model', async () => {
    const back = await fingerprints((await toFolder(packed.folder)).folder);
    assert.deepEqual(Object.fromEntries(unconverted(back)), Object.fromEntries(unconverted(await fingerprints(mlx))));
  });

  test('with 2-bit experts, is within half a step of the 4-bit values', async () => {
    const { folder } = await packOf(mlx, { expertBits: 2 });
    assert.ok(fs.existsSync(path.join(folder, 'packed_experts_2bit/layer_01.bin')));
    const [scales, biases] = ['scales', 'biases'].map((part) => bf16Values(source[`${UP}.${part}`]));
    const codes = [...source[`${UP}.weight`].data].flatMap((byte) => [byte & 15, byte >> 4]);
    const values = codes.map((code, index) => code * scales[index >> 6] + biases[index >> 6]);
    assertHolds(await readTensors((await toFolder(folder)).folder), UP, 2, values, 0.5001);
  });

  test('is refused if a layer is cut short', async () => {
    const { folder } = await packOf(mlx);
    fs.truncateSync(path.join(folder, 'packed_experts/layer_01.bin'), 1000);
    await assert.rejects(inspect(folder), /layer_01\.bin/);
  });

  test('is refused by convert if it has no experts', async () => {
    const { folder } = await packOf(mlx, { experts: false });
    assert.deepEqual(warningCodes(await inspect(folder)), ['no-experts', 'missing-tensor']);
    await refuses(toFolder(folder), 'missing-tensor', /lacks 6 tensors.*experts/);
  });
});

test('what the engine cannot run is refused', async () => {
  await refuses(packOf(toyLlama()), 'unknown-architecture', /"llama"/, /qwen3_5_moe/);
  await refuses(packOf(floats, { type: 'mlx-8bit' }), 'usage', /only mlx-4bit/);
  await refuses(packOf(mlx, { expertBits: 3 }), 'usage', /--expert-bits/);
  const narrow = toyExperts({ settings: { moe_intermediate_size: 32 } });
  await refuses(packOf(narrow, { type: 'mlx-4bit' }), 'unsupported', /down_proj.* rows of 32/);
});
