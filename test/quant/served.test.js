// The types that servers load, and MLX's modes: their bytes, their configs, and the rest of the product around them.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { describe, test } from 'node:test';
import { convert, diff, inspect, join, readValues, verify } from '../../dist/index.js';
import { refuses, warningCodes } from '../support/command.js';
import { isolateProcess, startHub } from '../support/hub-server.js';
import { ggufMatrix, importanceEntries } from '../support/imatrix.js';
import { stopAt } from '../support/long-jobs.js';
import { peftAdapter, peftPair } from '../support/lora.js';
import { edited, jsonIn, recipeFile, toFolder, toyExperts } from '../support/mlx.js';
import { fingerprints, readTensors, startingWith, toGguf, toyGpt2, toyLlama } from '../support/models.js';
import { scratchFolder, scratchPath } from '../support/scratch.js';
import { assertSound } from '../support/verify.js';
import { digestOf, FLOAT_TYPES, MLX_MODES, matrices, SERVED_TYPES } from '../vectors/served/cases.js';

const EXPECTED = JSON.parse(fs.readFileSync(new URL('../vectors/served/expected.json', import.meta.url)));
const ONE = { threads: 1 };
const UP = 'model.layers.1.mlp.up_proj.weight';
const llama = toyLlama();
const quantizationIn = ({ folder }) => jsonIn(folder, 'config.json').quantization_config;
const messageOf = ({ warnings }, wanted) => warnings.find(({ code }) => code === wanted)?.message;
const planned = (source, options) => toFolder(source, { ...options, dryRun: true });
const namesIn = ({ files }) => files.flatMap(({ tensors }) => tensors.map(({ name }) => name));

for (const dtype of FLOAT_TYPES) {
  test(`from ${dtype}, each type has the tensors of its reference`, async () => {
    const sources = [await matrices(dtype), await matrices(dtype, MLX_MODES[0])];
    for (const type of [...SERVED_TYPES, ...MLX_MODES]) {
      const title = `${type} from ${dtype}`;
      const isMlx = MLX_MODES.includes(type);
      const { folder } = await toFolder(sources[Number(isMlx)], { ...ONE, type });
      assert.equal(await digestOf(folder), EXPECTED[title], title);
      if (!isMlx || dtype !== 'BF16') continue;
      const decoded = await toFolder(folder, { ...ONE, type: 'f32' });
      assert.equal(await digestOf(decoded.folder), EXPECTED[`${title}, decoded`], title);
    }
  });
}

for (const type of [...SERVED_TYPES, ...MLX_MODES]) {
  test(`${type} is inspected, verified against its source, and is only rounding to diff`, async () => {
    const { folder, warnings } = await toFolder(llama, { ...ONE, type });
    assert.deepEqual(warnings, []);
    assert.equal((await inspect(folder)).parameters, (await inspect(llama)).parameters);
    assertSound(await verify(folder, { ...ONE, source: llama }), 'source');
    assert.equal((await diff(llama, folder, ONE)).differs, false);
  });
}

describe('which layers are taken', () => {
  test('fused experts are written apart, and routers, gates, convolutions and the head are left alone', async () => {
    const result = await toFolder(toyExperts(), { ...ONE, type: 'w4a16-g32' });
    const names = namesIn(result);
    assert.ok(names.some((name) => name.endsWith('layers.0.mlp.experts.2.up_proj.weight_packed')));
    const kinds = new Set(quantizationIn(result).ignore.map((name) => name.replace(/.*\.|\$$/g, '')));
    assert.deepEqual([...kinds].sort(), ['gate', 'lm_head', 'shared_expert_gate']);
    assert.ok(!names.some((name) => /(conv1d|embed_tokens)\.weight_/.test(name)));
  });

  test("NVFP4's global scale is shared within an expert, and not between them", async () => {
    const result = await toFolder(toyExperts(), { ...ONE, type: 'nvfp4a16' });
    const tensors = Object.entries(await readTensors(result.folder));
    const scaleOf = (module) =>
      tensors
        .find(([name]) => name.endsWith(`layers.0.mlp.experts.${module}.weight_global_scale`))[1]
        .data.readFloatLE();
    assert.equal(scaleOf('0.gate_proj'), scaleOf('0.up_proj'));
    assert.ok(new Set(['0', '1', '2'].map((expert) => scaleOf(`${expert}.gate_proj`))).size > 1);
    assert.ok(warningCodes(result).includes('nvfp4-experts'));
  });

  test('rules make exceptions both ways, and one that parts a fused layer is warned of', async () => {
    const result = await toFolder(llama, {
      ...ONE,
      type: 'fp8',
      recipe: recipeFile('lm_head=fp8', 'layers.1.self_attn.k_proj=bf16'),
    });
    const { ignore, config_groups: groups } = quantizationIn(result);
    assert.deepEqual([ignore, groups.group_0.targets], [['model.layers.1.self_attn.k_proj'], ['Linear', 'lm_head']]);
    assert.match(messageOf(result, 'fused-layers'), /layers\.1\.self_attn\.k_proj/);
    await refuses(
      planned(llama, { type: 'fp8', recipe: recipeFile('embed_tokens=fp8') }),
      'bad-recipe',
      /no linear layer/,
    );
    await refuses(planned(llama, { type: 'fp8', recipe: recipeFile('o_proj=w4a16') }), 'bad-recipe', /only one/);
  });

  test('an unknown architecture is told how its layers were found, and GPT-2 that it has none', async () => {
    const unknown = await edited(llama, (_, config) =>
      Object.assign(config, { model_type: 'novel', architectures: [] }),
    );
    assert.match(messageOf(await planned(unknown, { type: 'fp8' }), 'guessed-linear-layers'), /14 tensors.*lm_head/);
    await refuses(planned(toyGpt2(), { type: 'fp8' }), 'unsupported', /Conv1D/);
  });

  test('a shape that does not fit is named, with what servers join to it, and fails under --strict', async () => {
    const narrow = toyLlama({ config: { num_key_value_heads: 1, intermediate_size: 192 } });
    const tiled = await toFolder(narrow, { ...ONE, type: 'fp8-block' });
    const messages = tiled.warnings.map(({ message }) => message).join('\n');
    assert.match(messages, /k_proj.* 64 x 256 does not fit tiles/);
    assert.match(messages, /q_proj.* servers join them/);
    const left = quantizationIn(tiled).modules_to_not_convert.filter((name) => name.includes('layers.0'));
    assert.deepEqual(left.map((name) => name.replace(/.*\.|_proj/g, '')).sort(), ['down', 'gate', 'k', 'q', 'up', 'v']);
    await refuses(planned(narrow, { type: 'w4a16', strict: true }), 'type-fallback', /down_proj.*fit w4a16-g64/);
  });

  test('a model of which nothing fits claims no quantization', async () => {
    const result = await toFolder(toyLlama({ config: { hidden_size: 192 } }), { ...ONE, type: 'fp8-block' });
    assert.equal(quantizationIn(result), undefined);
  });
});

describe('the searches', async () => {
  const entries = importanceEntries((await toGguf(llama, { dryRun: true })).files[0].tensors, /^blk\.|^output\./);
  const imatrix = ggufMatrix(entries);
  const { sums } = entries.find(({ name }) => name === 'blk.1.ffn_up.weight');
  const { values } = (await readValues(llama, [UP])).get(UP);

  async function errorOf(options, weights) {
    const { folder } = await toFolder(llama, { ...ONE, ...options });
    const after = (await readValues(folder, [UP])).get(UP).values;
    return values.reduce((sum, value, at) => sum + (weights?.[at % weights.length] ?? 1) * (after[at] - value) ** 2, 0);
  }

  for (const [type, share] of [
    ['nvfp4a16', 0.85],
    ['mlx-nvfp4', 0.95],
    ['mxfp4a16', 1],
    ['mlx-mxfp4', 1],
  ]) {
    test(`--refine lowers the error of ${type}, and --imatrix the weighted error further`, async () => {
      assert.ok((await errorOf({ type, refine: true })) < share * (await errorOf({ type })));
      assert.ok((await errorOf({ type, imatrix }, sums)) < (await errorOf({ type, refine: true }, sums)));
    });
  }

  test('--imatrix lowers the weighted error of w4a16, with no scale below zero', async () => {
    assert.ok((await errorOf({ type: 'w4a16', imatrix }, sums)) < 0.7 * (await errorOf({ type: 'w4a16' }, sums)));
    const { folder } = await toFolder(llama, { ...ONE, type: 'w4a16', imatrix });
    const { data } = (await readTensors(folder))[`${UP}_scale`];
    assert.ok(new Int16Array(new Uint8Array(data).buffer).every((bits) => bits > 0));
  });

  test('a type with no search refuses them, or says that they change nothing', async () => {
    await refuses(planned(llama, { type: 'fp8', imatrix }), 'usage', /--imatrix applies only to/);
    assert.deepEqual(warningCodes(await planned(llama, { type: 'w4a16', refine: true })), ['unused-option']);
  });
});

describe('NVFP4, which reads its weights twice', async () => {
  const options = { ...ONE, type: 'nvfp4a16', maxShardSize: 100_000 };
  const expected = await fingerprints((await toFolder(llama, options)).folder);

  test('downloads them once', async (context) => {
    const hub = await startHub(llama);
    context.after(() => hub.close());
    isolateProcess({ HF_ENDPOINT: hub.url, XDG_CACHE_HOME: scratchFolder() });
    const sent = () => hub.requests.reduce((sum, { server, bytesSent }) => sum + (server === 'cdn' ? bytesSent : 0), 0);
    await planned('hf://acme/tiny', options);
    const forHeaders = sent();
    assert.deepEqual(await fingerprints((await toFolder('hf://acme/tiny', options)).folder), expected);
    assert.ok(sent() - 2 * forHeaders <= fs.statSync(`${llama}/model.safetensors`).size);
  });

  test('resumes', async () => {
    const folder = scratchPath('resumed');
    await stopAt(0.5, convert, llama, folder, options);
    assert.ok(warningCodes(await convert(llama, folder, options)).includes('resumed'));
    assert.deepEqual(await fingerprints(folder), expected);
  });

  test('runs in parts, though peers lie in different shards', async () => {
    const folder = scratchPath('parts');
    for (const index of [1, 2, 3]) await convert(llama, folder, { ...options, part: { index, count: 3 } });
    await join(folder);
    assert.deepEqual(await fingerprints(folder), expected);
  });
});

test('a merged adapter is quantized as the merged model is', async () => {
  const lora = peftAdapter(peftPair('model.layers.0.self_attn.q_proj', 256, 256));
  const merged = await toFolder(llama, { ...ONE, lora });
  for (const type of ['nvfp4a16', 'fp8', 'fp8-block']) {
    const [direct, inTwoSteps] = [
      await toFolder(llama, { ...ONE, type, lora }),
      await toFolder(merged.folder, { ...ONE, type }),
    ];
    assert.deepEqual(await fingerprints(direct.folder), await fingerprints(inTwoSteps.folder), type);
  }
});

test('a GGUF is quantized as the folder that it came from', async () => {
  const { file } = await toGguf(llama, { ...ONE, type: 'bf16' });
  const ofMatrices = async ({ folder }) =>
    Object.entries(await fingerprints(folder))
      .filter(([name]) => /_proj/.test(name))
      .sort();
  for (const type of ['nvfp4a16', 'fp8', 'fp8-block']) {
    assert.deepEqual(
      await ofMatrices(await toFolder(file, { ...ONE, type })),
      await ofMatrices(await toFolder(llama, { ...ONE, type })),
    );
  }
});

describe("MLX's modes", () => {
  test('values too small for the scales of nvfp4 are warned of', async () => {
    const result = await toFolder(await matrices('BF16', 'mlx-nvfp4'), { ...ONE, type: 'mlx-nvfp4' });
    assert.match(messageOf(result, 'values-lost'), /attention\.v_proj/);
  });

  test("a subnormal scale stays tiny, where MLX's own exponent wraps around", async () => {
    const tiny = toyLlama({ edit: startingWith(UP, new Array(32).fill(1e-37)) });
    const { folder } = await toFolder(tiny, { ...ONE, type: 'mlx-mxfp8' });
    const [first] = (await readValues(folder, [UP])).get(UP).values;
    assert.ok(Math.abs(first / 1e-37 - 1) < 0.1, `${first}`);
  });

  test('a model in a mode is resharded as it is, and a rule mixes modes', async () => {
    const mixed = await toFolder(llama, { ...ONE, type: 'mlx-nvfp4', recipe: recipeFile('lm_head=mlx-mxfp8') });
    const { quantization } = jsonIn(mixed.folder, 'config.json');
    assert.deepEqual(quantization, {
      group_size: 16,
      bits: 4,
      mode: 'nvfp4',
      lm_head: { group_size: 32, bits: 8, mode: 'mxfp8' },
    });
    const again = await toFolder(mixed.folder, { ...ONE, maxShardSize: 100_000 });
    assert.deepEqual(await fingerprints(again.folder), await fingerprints(mixed.folder));
    assert.deepEqual(jsonIn(again.folder, 'config.json').quantization, quantization);
  });
});
