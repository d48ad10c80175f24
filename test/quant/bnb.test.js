import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { convert, inspect } from '../../dist/index.js';
import { assertNothingWritten, refuses, warningCodes } from '../support/command.js';
import { commandLine } from '../support/command-line.js';
import { isolatedEnvironment, startHub } from '../support/hub-server.js';
import { edited, jsonIn, recipeFile, toFolder } from '../support/mlx.js';
import {
  fingerprints,
  floatsOf,
  floatTensor,
  readTensors,
  safetensorsWith,
  startingWith,
  toGguf,
  toyGpt2,
  toyLlama,
} from '../support/models.js';
import { scratchPath } from '../support/scratch.js';
import { toyModel } from '../vectors/architectures/cases.js';
import { matrices, optionsOf, partsOf, SCHEMES, titleOf } from '../vectors/bnb/cases.js';

const EXPECTED = JSON.parse(fs.readFileSync(new URL('../vectors/bnb/expected.json', import.meta.url), 'utf8'));
/** Each job with nested scales starts its threads afresh. */
const NF4 = { type: 'bnb-nf4', threads: 1 };
const QUERY = 'model.layers.0.self_attn.q_proj.weight';

const llama = toyLlama();
const quantized = await toFolder(llama, { ...NF4, threads: 2 });
const settingsIn = (folder) => jsonIn(folder, 'config.json').quantization_config;

function withAnyConfig(folder) {
  fs.writeFileSync(
    path.join(folder, 'config.json'),
    JSON.stringify({ quantization_config: settingsIn(quantized.folder) }),
  );
  return folder;
}

describe("bitsandbytes' own bytes", () => {
  for (const scheme of SCHEMES) {
    test(titleOf(scheme), async () => {
      const { parts, decoded } = EXPECTED[titleOf(scheme)];
      const { folder } = await toFolder(matrices('BF16'), optionsOf(scheme));
      assert.deepEqual(await partsOf(folder), parts);
      assert.deepEqual(await partsOf((await toFolder(withAnyConfig(folder), { type: 'bf16' })).folder), decoded);
    });
  }
});

describe('writing', () => {
  test('every linear layer but the head is quantized, and the config says how', async () => {
    const names = Object.keys(await readTensors(quantized.folder));
    assert.equal(names.filter((name) => name.includes('.quant_state.')).length, 14);
    assert.deepEqual(names.filter((name) => /lm_head|embed/.test(name)).length, 2);
    const { bnb_4bit_quant_type, bnb_4bit_use_double_quant, llm_int8_skip_modules } = settingsIn(quantized.folder);
    assert.deepEqual([bnb_4bit_quant_type, bnb_4bit_use_double_quant, llm_int8_skip_modules], ['nf4', true, null]);
    assert.deepEqual(quantized.warnings, []);
  });

  test('a dry run has the exact layout, and threads change no byte', async () => {
    const planned = await convert(llama, scratchPath('out'), { ...NF4, dryRun: true });
    assert.deepEqual(planned.files, quantized.files);
    const { folder } = await toFolder(llama, { ...NF4, threads: 1 });
    assert.deepEqual(await fingerprints(folder), await fingerprints(quantized.folder));
  });

  test('the command takes --no-double-quant, in any letter case of the type', async () => {
    const folder = scratchPath('out');
    assert.equal((await commandLine(['convert', llama, folder, '--type', 'BNB-FP4', '--no-double-quant'])).status, 0);
    assert.equal((await readTensors(folder))[`${QUERY}.absmax`].dtype, 'F32');
    assert.equal(settingsIn(folder).bnb_4bit_use_double_quant, false);
  });

  test("a recipe's exceptions are listed for transformers, without taking longer names", async () => {
    const { folder } = await toFolder(llama, { ...NF4, recipe: recipeFile('layers\\.1\\.mlp\\.down_proj=f16') });
    assert.deepEqual(settingsIn(folder).llm_int8_skip_modules.toSorted(), [
      'lm_head',
      'model.embed_tokens',
      'model.layers.1.mlp.down_proj',
    ]);
    const bag = path.dirname(
      safetensorsWith(['fc', 'fc1'].map((name) => floatTensor(`${name}.weight`, [2, 2], [1, 2, 3, 4]))),
    );
    fs.writeFileSync(path.join(bag, 'config.json'), '{}');
    const guessed = await toFolder(bag, { ...NF4, recipe: recipeFile('fc=f32') });
    assert.deepEqual(settingsIn(guessed.folder).llm_int8_skip_modules, ['fc$', 'lm_head']);
    assert.deepEqual(warningCodes(guessed), ['guessed-linear-layers']);
  });

  test("a weight's parts stay in one shard", async () => {
    const { folder } = await toFolder(llama, { ...NF4, maxShardSize: 35_000 });
    const shardOf = jsonIn(folder, 'model.safetensors.index.json').weight_map;
    for (const [name, shard] of Object.entries(shardOf))
      assert.equal(shard, shardOf[name.replace(/\.weight\..*/, '.weight')]);
    assert.ok(new Set(Object.values(shardOf)).size > 10);
  });

  test('experts stay floats with a warning of how much, unless they are split', async () => {
    const source = toyModel('mixtral');
    const whole = await toFolder(source, NF4);
    assert.match(
      whole.warnings[0].message,
      /108 KiB of experts stay unquantized: \d+% of the output\. --split-experts/,
    );
    const split = await toFolder(source, { ...NF4, splitExperts: true });
    assert.deepEqual(warningCodes(split), ['split-experts']);
    assert.equal((await readTensors(split.folder))['model.layers.0.block_sparse_moe.experts.2.w2.weight'].dtype, 'U8');
  });

  test('a GGUF with rows that fit no block gives the bytes of its folder', async () => {
    const source = toyLlama({ config: { hidden_size: 40, intermediate_size: 24 } });
    const [direct, roundabout] = [source, (await toGguf(source)).file].map((each) => toFolder(each, NF4));
    const ofLayers = async (job) =>
      Object.entries(await fingerprints((await job).folder)).filter(([name]) => name.includes('_proj'));
    assert.deepEqual(await ofLayers(roundabout), await ofLayers(direct));
  });

  test('bad requests are refused before anything is written', async () => {
    const output = scratchPath('out');
    const damaged = toyLlama({ edit: startingWith(QUERY, [Number.NaN]) });
    await refuses(convert(damaged, output, NF4), 'non-finite', /q_proj/);
    await refuses(convert(llama, output, { ...NF4, to: 'mlx' }), 'usage', /bnb-nf4 means HF/);
    await refuses(convert(llama, output, { type: 'f16', doubleQuant: false }), 'usage', /only to bnb/);
    await refuses(convert(llama, output, { splitExperts: true }), 'usage', /with experts/);
    await refuses(
      convert(llama, output, { ...NF4, recipe: recipeFile('q_proj=bnb-fp4') }),
      'bad-recipe',
      /one bitsandbytes type/,
    );
    await refuses(convert(llama, output, { recipe: recipeFile('lm_head=bnb-fp4') }), 'bad-recipe', /no linear layer/);
    await refuses(
      convert(llama, `${output}.gguf`, { recipe: recipeFile('attn_q=bnb-fp4') }),
      'bad-recipe',
      /GGUF cannot hold/,
    );
    await refuses(convert(quantized.folder, output, { type: 'bnb-fp4' }), 'requantize');
    assertNothingWritten(output);
  });
});

describe('reading', () => {
  test('inspect counts the weights that are packed, and its recipe makes the model again', async () => {
    const [found, original] = await Promise.all([
      inspect(quantized.folder, { recipe: true, stats: true }),
      inspect(llama),
    ]);
    assert.deepEqual([found.parameters, found.warnings], [original.parameters, []]);
    const { folder } = await toFolder(llama, { recipe: recipeFile(found.recipe) });
    assert.deepEqual(await fingerprints(folder), await fingerprints(quantized.folder));
  });

  test('with no type, or with its own, every part is copied', async () => {
    for (const options of [{ maxShardSize: 100_000 }, NF4]) {
      const { folder } = await toFolder(quantized.folder, options);
      assert.deepEqual(await fingerprints(folder), await fingerprints(quantized.folder));
      assert.deepEqual(settingsIn(folder), settingsIn(quantized.folder));
    }
  });

  for (const [name, source, weight] of [
    ['Llama', toyLlama({ dtype: 'F32' }), QUERY],
    ['GPT-2, whose matrices are stored transposed,', toyGpt2(), 'h.0.attn.c_attn.weight'],
  ]) {
    test(`${name} decodes to near its source, and loses the config's entry`, async () => {
      const { folder } = await toFolder((await toFolder(source, NF4)).folder, { type: 'f32' });
      const [actual, expected] = await Promise.all([folder, source].map(readTensors));
      const key = Object.keys(expected).find((each) => each.endsWith(weight));
      assert.deepEqual(actual[key].shape, expected[key].shape);
      const [values, wanted] = [actual[key], expected[key]].map(floatsOf);
      const squares = (valueAt) => wanted.reduce((sum, _, index) => sum + valueAt(index) ** 2, 0);
      const error = Math.sqrt(squares((index) => values[index] - wanted[index]) / squares((index) => wanted[index]));
      assert.ok(error > 0.05 && error < 0.11, `${error}`);
      assert.equal(settingsIn(folder), undefined);
    });
  }

  test('GGUF and MLX get the decoded values, from the Hub too', async (context) => {
    const { folder: floats } = await toFolder(quantized.folder, { type: 'bf16' });
    const expected = await fingerprints((await toGguf(floats)).file);
    const local = await toGguf(quantized.folder);
    assert.deepEqual([await fingerprints(local.file), warningCodes(local)], [expected, ['dequantized']]);
    const [mlx, plainMlx] = await Promise.all([quantized.folder, floats].map((each) => toFolder(each, { to: 'mlx' })));
    assert.deepEqual(await fingerprints(mlx.folder), await fingerprints(plainMlx.folder));
    assert.equal(settingsIn(mlx.folder), undefined);

    const hub = await startHub(quantized.folder);
    context.after(() => hub.close());
    const output = scratchPath('out.gguf');
    await commandLine(['convert', 'hf://acme/tiny', output], { env: isolatedEnvironment({ HF_ENDPOINT: hub.url }) });
    assert.deepEqual(await fingerprints(output), expected);
  });

  test('parts that are missing or do not fit are named', async () => {
    const state = `${QUERY}.quant_state.bitsandbytes__nf4`;
    const withState = (from, to) => (tensors) => {
      const data = Buffer.from(tensors[state].data.toString().replace(from, to));
      tensors[state] = { dtype: 'U8', shape: [data.length], data };
    };
    const faults = [
      [(tensors) => delete tensors[`${QUERY}.nested_absmax`], /lacks .*nested_absmax/],
      [withState('[256, 256]', '[256, 9999999999]'), /does not fit/],
      [withState(/"nested_offset": [\d.]+/, '"nested_offset": NaN'), /NaN offset/],
      [withState('"blocksize": 64', '"blocksize": 0'), /no valid blocksize/],
    ];
    for (const [edit, pattern] of faults)
      await refuses(inspect(await edited(quantized.folder, edit)), 'bad-quantization', pattern);
    const stateless = await edited(quantized.folder, (tensors) => delete tensors[state]);
    await refuses(toGguf(stateless), 'unsupported', /absmax/);
  });
});
