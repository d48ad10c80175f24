import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { cast, inspect, readValues } from '../../dist/index.js';
import { levelsOf } from '../../dist/quant/shared/scaled.js';
import { valueCount } from '../../examples/sample/model.js';
import { writeJson } from '../../examples/sample/safetensors.js';
import { refuses, warningCodes } from '../support/command.js';
import { startHub } from '../support/hub-server.js';
import { mapFile } from '../support/maps.js';
import { jsonIn, recipeFile, toFolder } from '../support/mlx.js';
import { fingerprints, floatsOf, floatTensor, readTensors } from '../support/models.js';
import { assertHoldsCase, publishedFolder, publishedTensors, quantizedFolder } from '../support/quantized-sources.js';
import { CASES, WEIGHT } from '../vectors/quantized-sources/cases.js';

const MODULE = 'layer.up_proj';
const typesOf = async (folder) => (await inspect(folder)).types.map(({ name }) => name);
const valuesIn = async (folder) => (await readValues(folder)).get(WEIGHT).values;
const words = (part, shape, values) => {
  return { name: `${MODULE}.${part}`, dtype: 'I32', shape, data: Buffer.from(Uint32Array.from(values).buffer) };
};

for (const [name, { type, shape }] of Object.entries(CASES)) {
  test(`${name} is one weight of ${type}, with its library's values`, async () => {
    const folder = await publishedFolder(name);
    const { types, parameters, warnings } = await inspect(folder);
    assert.deepEqual([types.map((each) => each.name), parameters, warnings], [[type], valueCount(shape), []]);
    await assertHoldsCase(folder, name);
  });
}

test('the small floats have the ranges and special codes of the OCP formats', () => {
  const at = (name, ...codes) => codes.map((code) => levelsOf(name)[code]);
  assert.deepEqual(at('F8_E4M3', 0x01, 0x08, 0x7e, 0x7f, 0xfe), [2 ** -9, 2 ** -6, 448, NaN, -448]);
  assert.deepEqual(at('F8_E5M2', 0x01, 0x7b, 0x7c, 0x7d, 0xfc), [2 ** -16, 57_344, Infinity, NaN, -Infinity]);
  assert.deepEqual(at('F8_E8M0', 0, 127, 254, 255), [2 ** -127, 1, 2 ** 127, NaN]);
});

describe('GPTQ', () => {
  for (const [format, stored] of Object.entries({ gptq: [15, 7, 14], gptq_v2: [0, 8, 15] })) {
    test(`zero points of 0, 8 and 15 are read from ${format}`, async () => {
      const tensors = [
        words('qweight', [12, 8], Array(96).fill(0x3333_3333)),
        words(
          'qzeros',
          [3, 1],
          stored.map((zero) => zero * 0x1111_1111),
        ),
        floatTensor(`${MODULE}.scales`, [3, 8], Array(24).fill(2)),
      ];
      const config = { ...CASES['gptq 4'].config, checkpoint_format: format };
      const row = [6, -10, -24].flatMap((value) => Array(32).fill(value));
      assert.deepEqual([...(await valuesIn(quantizedFolder(tensors, config)))], Array(8).fill(row).flat());
    });
  }

  test('symmetric zeros that contradict the label are believed, with a warning', async () => {
    const asV2 = (tensors) => {
      tensors.find(({ name }) => name.endsWith('qzeros')).data.fill(0x88);
      return tensors;
    };
    for (const folder of [
      await publishedFolder('gptq symmetric', {}, asV2),
      await publishedFolder('gptq symmetric', { checkpoint_format: 'gptq_v2' }),
    ]) {
      assert.deepEqual(warningCodes(await inspect(folder)), ['gptq-zeros']);
      await assertHoldsCase(folder, 'gptq symmetric');
    }
  });

  test('asymmetric zeros under a symmetric label are read as stored, with a warning', async () => {
    const folder = await publishedFolder('gptq 4', { sym: true });
    assert.match((await inspect(folder)).warnings[0].message, /not symmetric/);
    await assertHoldsCase(folder, 'gptq 4');
  });

  test('the first `dynamic` pattern that matches from the start decides', async () => {
    const dynamic = {
      '-:.*down': {},
      up_proj: { bits: 2 },
      '+:.*\\.up': { bits: 8, group_size: 32 },
      '.*': { bits: 3 },
    };
    await assertHoldsCase(await publishedFolder('gptq 8', { bits: 4, group_size: 128, dynamic }), 'gptq 8');
  });

  test('is known by desc_act where the config names no method', async () => {
    await assertHoldsCase(await publishedFolder('gptq 4', { quant_method: null }), 'gptq 4');
  });

  test("GPT-2's Conv1D gets its own layout back", async () => {
    const name = 'transformer.h.0.mlp.c_fc';
    const linear = await valuesIn(await publishedFolder('gptq 4'));
    const renamed = (tensors) => tensors.map((each) => ({ ...each, name: each.name.replace(MODULE, name) }));
    const folder = await publishedFolder('gptq 4', {}, renamed);
    writeJson(folder, 'config.json', { ...jsonIn(folder, 'config.json'), model_type: 'gpt2' });
    const { shape, values } = (await readValues(folder)).get(`${name}.weight`);
    assert.deepEqual(shape, [64, 32]);
    assert.deepEqual(
      values,
      values.map((_, at) => linear[(at % 32) * 64 + (at >> 5)]),
    );
  });
});

test('FP8 blocks have the size in the config, and a weight is never parted from its scales', async () => {
  const ONE = 0x38;
  const scales = [2, 3, 5, 7];
  const tensors = [
    { name: WEIGHT, dtype: 'F8_E4M3', shape: [200, 136], data: Buffer.alloc(200 * 136, ONE) },
    floatTensor(`${WEIGHT}_scale_inv`, [2, 2], scales),
    floatTensor('norm.weight', [2], [1, 1]),
  ];
  const source = quantizedFolder(tensors, { quant_method: 'fp8', weight_block_size: [128, 128] });
  const kept = await readTensors((await toFolder(source, { recipe: recipeFile('norm=bf16') })).folder);
  assert.deepEqual([kept[WEIGHT].dtype, [...floatsOf(kept[`${WEIGHT}_scale_inv`])]], ['F8_E4M3', scales]);

  const exempt = await toFolder(source, { type: 'bf16', recipe: recipeFile('up_proj=f32') });
  const decoded = await readTensors(exempt.folder);
  assert.deepEqual(Object.keys(decoded).sort(), [WEIGHT, 'norm.weight']);
  const expected = (_, at) => scales[2 * (at >= 128 * 136) + (at % 136 >= 128)];
  assert.deepEqual(floatsOf(decoded[WEIGHT]), Float32Array.from({ length: 200 * 136 }, expected));
});

test("compressed-tensors' names beat its patterns, which beat its classes", async () => {
  const right = CASES['packed 4'].config.config_groups.group_0.weights;
  const group = (target, weights = { ...right, num_bits: 8 }) => ({ targets: [target], weights });
  for (const config_groups of [
    { a: group('Linear'), b: group('re:.*_proj'), c: group(MODULE, right) },
    { a: group('Linear'), b: group('re:.*_proj$', right) },
    { a: group('re:up_proj'), b: group('Linear', right) },
  ]) {
    await assertHoldsCase(await publishedFolder('packed 4', { config_groups }), 'packed 4');
  }
});

describe("MLX's mxfp4 mode", () => {
  test('may be set for one module', async () => {
    const settings = { group_size: 64, mode: 'affine', [MODULE]: CASES['mlx mxfp4'].config };
    await assertHoldsCase(await publishedFolder('mlx mxfp4', settings), 'mlx mxfp4');
  });

  test('is decoded for transformers', async () => {
    const { folder } = await toFolder(await publishedFolder('mlx mxfp4'), { to: 'hf' });
    assert.deepEqual(await typesOf(folder), ['BF16']);
    await assertHoldsCase(folder, 'mlx mxfp4');
  });
});

describe('a published model', () => {
  const SCALES = [`${MODULE}.input_scale`, 'layer.k_scale', 'layer.attn.v_scale'];
  const withScales = (tensors) => [...tensors, ...SCALES.map((name, index) => floatTensor(name, [], [index]))];

  for (const name of ['gptq act-order', 'packed 4 asymmetric', 'gpt-oss', 'modelopt nvfp4']) {
    test(`in ${name} is resharded with all its parts and its config`, async () => {
      const source = await publishedFolder(name, {}, withScales);
      const { folder, warnings } = await toFolder(source);
      assert.deepEqual([await fingerprints(folder), warnings], [await fingerprints(source), []]);
      assert.deepEqual(jsonIn(folder, 'config.json'), jsonIn(source, 'config.json'));
    });
  }

  test('is decoded without its activation scales, and says so', async () => {
    const { folder, warnings } = await toFolder(await publishedFolder('modelopt fp8', {}, withScales), { type: 'f32' });
    await assertHoldsCase(folder, 'modelopt fp8');
    assert.deepEqual(warningCodes({ warnings }), ['dropped-tensors']);
    for (const name of SCALES) assert.ok(warnings[0].message.includes(name), name);
    assert.equal(jsonIn(folder, 'config.json').quantization_config, undefined);
  });

  test("is renamed with its layer's scales", async () => {
    const source = await publishedFolder('modelopt fp8', {}, withScales);
    const { folder } = await toFolder(source, { map: mapFile({ prefix: 'model.' }) });
    const prefixed = Object.entries(await fingerprints(source)).map(([name, print]) => [`model.${name}`, print]);
    assert.deepEqual(await fingerprints(folder), Object.fromEntries(prefixed));
  });

  test('keeps a parameter whose name only resembles theirs', async () => {
    const own = floatTensor('layer.correct_output_scale', [1], [3]);
    const folder = await publishedFolder('modelopt fp8', {}, (tensors) => [...tensors, own]);
    assert.deepEqual([...(await readValues(folder)).keys()], [WEIGHT, own.name]);
  });

  test('has its statistics on its first part', async () => {
    const folder = await publishedFolder('awq');
    const measured = (await inspect(folder, { stats: true })).files[0].tensors.filter(({ stats }) => stats);
    const largest = Math.max(...(await valuesIn(folder)));
    assert.deepEqual(
      measured.map(({ name, stats }) => [name, stats.max]),
      [[`${MODULE}.qweight`, largest]],
    );
  });

  test('keeps its F32 scales from a cast', async () => {
    const job = toFolder(await publishedFolder('fp8 blocks'), { from: 'f32', to: 'bf16' }, cast);
    await refuses(job, 'unsupported', /weight_scale_inv.*F32 scales/);
  });

  test('is read from a server', async (context) => {
    const hub = await startHub(await publishedFolder('gptq 3 act-order v2'));
    context.after(() => hub.close());
    await assertHoldsCase((await toFolder(`${hub.filesUrl}/`, { type: 'f32' })).folder, 'gptq 3 act-order v2');
  });
});

describe('settings in a file of their own', () => {
  async function folderWithFile(name, file, settings) {
    const folder = quantizedFolder(await publishedTensors(name));
    writeJson(folder, file, settings);
    return folder;
  }

  for (const [name, file, settings] of [
    ['gptq 3', 'quantize_config.json', { bits: 3, group_size: 32, desc_act: false, sym: false }],
    ['awq', 'quant_config.json', { w_bit: 4, q_group_size: 32, zero_point: true, version: 'GEMM' }],
    ['modelopt nvfp4', 'hf_quant_config.json', { quantization: { quant_algo: 'NVFP4' } }],
  ]) {
    test(`are read from ${file}`, async () => assertHoldsCase(await folderWithFile(name, file, settings), name));
  }

  test('are copied only while they are true', async () => {
    const source = await folderWithFile('gptq 4', 'quantize_config.json', CASES['gptq 4'].config);
    const hasFile = async (options) =>
      fs.existsSync(path.join((await toFolder(source, options)).folder, 'quantize_config.json'));
    assert.deepEqual([await hasFile(), await hasFile({ type: 'f16' })], [true, false]);
  });
});
