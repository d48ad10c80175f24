import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { convert, inspect } from '../../dist/index.js';
import { writeJson } from '../../examples/sample/safetensors.js';
import { refuses, warningCodes } from '../support/command.js';
import { jsonIn, toFolder } from '../support/mlx.js';
import { fingerprints, toGguf, toyLlama } from '../support/models.js';
import { assertHoldsCase, publishedFolder } from '../support/quantized-sources.js';
import { scratchPath } from '../support/scratch.js';
import { copyOf, editJson } from '../support/verify.js';
import { toyModel } from '../vectors/architectures/cases.js';
import { CASES } from '../vectors/quantized-sources/cases.js';

const warningsOf = async (folder) => (await inspect(folder)).warnings;
const group = (weights) => ({ config_groups: { g: { weights: { group_size: 32, num_bits: 4, ...weights } } } });

test('an unknown key or value is named, wherever it is', async () => {
  for (const [name, settings, pattern] of [
    ['gptq 4', { smooth_inputs: true }, /has smooth_inputs,/],
    ['gptq 4', { dynamic: { '+:.*up': { bits: 4, shift: 1 } } }, /dynamic\.\+:\.\*up\.shift/],
    ['awq', { zero_offset: 1 }, /zero_offset/],
    ['fp8 blocks', { scale_fmt: 'log2' }, /scale_fmt = "log2"/],
    ['packed 4', group({ codebook: 'nf4' }), /config_groups\.g\.weights\.codebook/],
    ['modelopt fp8', { quantization: { has_zero_point: true } }, /has_zero_point = true/],
    ['bitsandbytes int8', { llm_int8_rescale: 2 }, /llm_int8_rescale/],
    ['mlx mxfp4', { swizzled: true }, /swizzled/],
  ]) {
    const [warning, ...others] = await warningsOf(await publishedFolder(name, settings));
    assert.deepEqual([warning.code, others], ['unknown-quantization-key', []]);
    assert.match(warning.message, pattern);
  }
  const semantics = await publishedFolder('GPTQModel fp8 rows', { weight_scale_semantics: 'log' });
  await refuses(toFolder(semantics, { type: 'f32' }), 'unsupported', /weight_scale_semantics log/);
});

test('keys that only tell how the codes were chosen stay quiet, as do those that are off', async () => {
  const quiet = { damp_percent: 0.1, true_sequential: true, meta: { any: 1 }, rotation: null, novel: null, iters: 200 };
  assert.deepEqual(await warningsOf(await publishedFolder('gptq 4', quiet)), []);
  const compressed = { ...group({ observer: 'mse', dynamic: false }), transform_config: {}, version: '0.21.0' };
  assert.deepEqual(await warningsOf(await publishedFolder('packed 4', compressed)), []);
});

test("the quantizer's own file is read beside config.json's section", async () => {
  const name = 'GPTQModel fp8 rows';
  const folder = await publishedFolder(name, { weight_scale_semantics: null, weight_scale_method: null });
  writeJson(folder, 'quantize_config.json', { ...CASES[name].config, novel: 1 });
  await assertHoldsCase(folder, name);
  assert.match((await warningsOf(folder))[0].message, /quantize_config.json has novel/);

  const disputed = await publishedFolder('gptq v2');
  writeJson(disputed, 'quantize_config.json', { checkpoint_format: 'gptq' });
  assert.deepEqual(warningCodes(await inspect(disputed)), ['quantization-conflict']);
});

test('rotated weights are resharded with their settings, and otherwise refused', async () => {
  const withFile = (folder, name, values) => {
    writeJson(folder, name, values);
    return folder;
  };
  for (const [folder, pattern] of [
    [await publishedFolder('gptq 4', { rotation: 'hadamard' }), /rotated \(rotation/],
    [await publishedFolder('auto-round 4', { spinquant_config: { r4: true } }), /spinquant_config/],
    [withFile(await publishedFolder('gptq 4'), 'quantize_config.json', { rotation: 'random' }), /rotation/],
    [withFile(toyLlama(), 'hadamard_packing.json', { schema_version: 1 }), /hadamard_packing.json/],
  ]) {
    await refuses(toGguf(folder), 'unsupported', pattern);
    await refuses(toFolder(folder, { to: 'mlx' }), 'unsupported', pattern);
    await refuses(toFolder(folder, { type: 'f16' }), 'unsupported', pattern);
    await refuses(convert(folder, scratchPath('one.safetensors')), 'unsupported', pattern);
    const copy = (await toFolder(folder)).folder;
    assert.deepEqual(await fingerprints(copy), await fingerprints(folder));
    for (const name of fs.readdirSync(folder).filter((each) => /(config|packing)\.json$/.test(each))) {
      assert.deepEqual(jsonIn(copy, name), jsonIn(folder, name));
    }
  }
});

test("auto-round's layers have settings of their own, by name or by pattern", async () => {
  for (const extra_config of [
    { 'layer.up_proj': { bits: 2 }, up_proj: { bits: 8 } },
    { 'up_pro.$': { bits: 2 }, layer: { bits: 8 } },
  ]) {
    await assertHoldsCase(await publishedFolder('auto-round 2', { bits: 4, extra_config }), 'auto-round 2');
  }
  const asAwq = { quant_method: 'auto-round', packing_format: 'auto_round:auto_awq', sym: false };
  await assertHoldsCase(await publishedFolder('awq', asAwq), 'awq');
  const floats = await publishedFolder('auto-round 4', { data_type: 'mx_fp' });
  await refuses(toFolder(floats, { type: 'f16' }), 'unsupported', /mx_fp/);
});

test('an MLX module that the config does not list gets the grid that its width gives', async () => {
  for (const [source, type, model_type] of [
    [toyLlama(), 'mlx-8bit-g32'],
    [toyModel('qwen3Moe'), 'mlx-8bit-g32'],
    [toyLlama(), 'mlx-3bit', 'novel'],
  ]) {
    const listed = scratchPath('mlx');
    await convert(source, listed, { type });
    const unlisted = copyOf(listed);
    editJson(path.join(unlisted, 'config.json'), (config) => {
      config.quantization = { group_size: 64, bits: 4 };
      config.model_type = model_type ?? config.model_type;
    });
    const decoded = async (folder) => fingerprints((await toFolder(folder, { to: 'mlx', type: 'f32' })).folder);
    assert.deepEqual(await decoded(unlisted), await decoded(listed));
  }
});
