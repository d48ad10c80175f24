// diff on published models: no alarm on sound quantizations, and the right cause for faults planted in them.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { convert, diff, inspect, quantize } from '../dist/index.js';
import { writeModel } from '../examples/sample/model.js';
import { changing, faultsOf, moving, planting, rotary, swapping, withNoise } from '../test/support/diff.js';
import { ggufMatrix, importanceEntries } from '../test/support/imatrix.js';
import { jsonIn } from '../test/support/mlx.js';
import { readTensors, toGguf } from '../test/support/models.js';
import { scratchPath } from '../test/support/scratch.js';
import { GPT2, SMOL } from './models.js';
import { referenceQuantize, script } from './reference.js';
import { HUB_CACHE, LLAMA_SOURCE, llama, python } from './tools.js';

const [smol, gpt2] = JSON.parse(python(script('download.py'), HUB_CACHE, SMOL, GPT2));

async function converted(folder, type) {
  const output = scratchPath(/^(mlx|bnb)/.test(type) ? 'out' : 'out.gguf');
  await convert(folder, output, { type });
  return output;
}

/** `dtype` must be among the close weights, or the check would prove nothing about it. */
async function assertNoAlarm(original, quantized, dtype) {
  const result = await diff(original, quantized);
  assert.deepEqual([faultsOf(result), result.differs], [{}, false]);
  assert.ok(result.config && result.tokenizer);
  assert.ok(result.weights.some(({ status, dtypeB }) => status === 'close' && dtypeB.startsWith(dtype)));
}

for (const [name, folder, type, dtype] of [
  ['SmolLM2', smol, 'q4_k_m', 'Q4_K'],
  ['SmolLM2', smol, 'mlx-8bit', 'MLX8'],
  ['GPT-2', gpt2, 'mlx-2bit', 'MLX2'],
  ['GPT-2', gpt2, 'bnb-fp4', 'BNB_FP4'],
]) {
  test(`${name} matches its ${type}`, async () => assertNoAlarm(folder, await converted(folder, type), dtype));
}

describe("llama-quantize's types, on the layer of GPT-2 with the largest outliers", async () => {
  const layer = referenceQuantize((await toGguf(gpt2)).file, 'f32', '--prune-layers', '0,1,3,4,5,6,7,8,9,10,11');
  const measured = scratchPath('imatrix.gguf');
  const text = path.join(LLAMA_SOURCE, 'README.md');
  llama('llama-imatrix', '-m', layer, '-f', text, '-c', 128, '--chunks', 1, '-t', 2, '-o', measured);
  // Its columns differ by many orders of magnitude, so that encoders give some up.
  const lopsided = ggufMatrix(importanceEntries((await inspect(layer)).files[0].tensors));

  for (const [type, dtype, imatrix] of [
    ['iq1_s', 'IQ1_S', measured],
    ['iq2_xxs', 'IQ2_XXS', lopsided],
    ['tq2_0', 'TQ2_0'],
    ['q2_k', 'Q2_K', measured],
    ['q6_k', 'Q6_K', lopsided],
  ]) {
    test(type, async () => {
      const quantized = scratchPath('quantized.gguf');
      await quantize(layer, quantized, { type, imatrix, tokenEmbeddingType: 'q8_0' });
      await assertNoAlarm(layer, quantized, dtype);
    });
  }
});

describe('faults planted in two layers of SmolLM2', async () => {
  const all = Object.entries(await readTensors(smol)).map(([name, tensor]) => ({ name, ...tensor }));
  const tensors = all.filter(({ name }) => !/layers\.(?![01]\.)/.test(name));
  const config = { ...jsonIn(smol, 'config.json'), num_hidden_layers: 2 };
  function folderOf(list) {
    const folder = writeModel(scratchPath('smol'), config, list);
    for (const name of ['tokenizer.json', 'tokenizer_config.json'])
      fs.copyFileSync(path.join(smol, name), path.join(folder, name));
    return folder;
  }
  const layer = (number, module) => `model.layers.${number}.${module}.weight`;
  const planted = [
    [layer(0, 'input_layernorm'), 'constant-offset', (values) => values.map((value) => value + 1)],
    [layer(0, 'mlp.down_proj'), 'constant-factor', (values) => values.map((value) => 4 * value)],
    [layer(1, 'mlp.down_proj'), 'all-zeros', (values) => values.fill(0)],
    [layer(0, 'self_attn.v_proj'), 'local-damage', (values) => values.fill(0, 37 * 576, 38 * 576)],
    [layer(0, 'self_attn.o_proj'), 'transposed', moving((row, column) => [column, row])],
    [layer(1, 'self_attn.o_proj'), 'permuted-heads', moving((row, column) => [row, (column + 64) % 576])],
    [layer(0, 'self_attn.q_proj'), 'permuted-heads', rotary(64)],
    [layer(1, 'self_attn.k_proj'), 'permuted-heads', rotary(64)],
    [layer(1, 'self_attn.v_proj'), 'permuted-heads', moving((row, column) => [(row + 64) % 192, column])],
    [layer(1, 'mlp.gate_proj'), 'swapped-gate-up', swapping('gate', 'up')],
    [layer(1, 'mlp.up_proj'), 'swapped-gate-up', swapping('gate', 'up')],
  ];
  const [original, damaged] = [folderOf(tensors), folderOf(planting(planted)(tensors))];

  for (const type of ['q4_k_m', 'mlx-2bit', 'bnb-nf4']) {
    test(`are named through ${type}`, async () => {
      const expected = Object.fromEntries(planted.map(([name, cause]) => [name, cause]));
      assert.deepEqual(faultsOf(await diff(original, await converted(damaged, type))), expected);
    });
  }

  test("noise of twice Q4_K's own is no sound quantization", async () => {
    const noisy = folderOf(changing(/0.mlp.down_proj/, withNoise(0.15))(tensors));
    assert.deepEqual(faultsOf(await diff(original, await converted(noisy, 'q4_k_m'))), {
      [layer(0, 'mlp.down_proj')]: 'different',
    });
  });
});
