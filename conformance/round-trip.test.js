// Every direction among the dialects, for every architecture, judged by the runtime of the dialect that it ends in.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { pack } from '../dist/index.js';
import { floatsOf, readTensors, toGguf } from '../test/support/models.js';
import { scratchPath } from '../test/support/scratch.js';
import { bf16Models, convertedFolder, mlxConvert, mlxRun, readJson } from './mlx-reference.js';
import {
  dbrx,
  EXACT,
  GELU,
  GPT2,
  gemma3,
  gpt2,
  llama,
  longRope,
  PLAIN_MODELS,
  phi3,
  qwen2,
  qwen3Moe,
  qwen35,
  qwen35Moe,
  SMOL,
  TEXT,
  withVision,
  YARN,
} from './models.js';
import {
  assertSameLogits,
  referenceConvert,
  referenceQuantize,
  relativeError,
  script,
  transformersLogits,
} from './reference.js';
import { HUB_CACHE, python } from './tools.js';

const LLAMA3 = {
  rope_type: 'llama3',
  rope_theta: 500,
  factor: 8,
  low_freq_factor: 2,
  high_freq_factor: 6,
  original_max_position_embeddings: 128,
};

/** `rounded` matches the tensors that pass through a step that rounds. */
const MODELS = [
  { name: 'Llama 3', config: llama({ rope_parameters: LLAMA3, attention_bias: true }) },
  { name: 'GPT-2', config: gpt2(), tolerance: GELU },
  ...PLAIN_MODELS,
  { name: 'Qwen2', config: qwen2({ tie_word_embeddings: true, rope_parameters: YARN }) },
  { name: 'Qwen3-MoE', config: qwen3Moe() },
  { name: 'Gemma 3', config: withVision(gemma3()), tolerance: GELU, rounded: /norm\.weight$/ },
  {
    name: 'Phi-4-mini',
    config: phi3({
      original_max_position_embeddings: 32,
      rope_parameters: longRope(24, { partial_rotary_factor: 0.75 }),
    }),
  },
  { name: 'DBRX', config: dbrx() },
  { name: 'Qwen3.5', config: qwen35(), rounded: /norm\.weight$|A_log$/ },
  {
    name: 'Qwen3.5-MoE',
    config: withVision(qwen35Moe({ mtp_num_hidden_layers: 1 })),
    rounded: /norm\w*\.weight$|A_log$/,
  },
];

const sources = bf16Models(MODELS);
const [smol, realGpt2] = JSON.parse(python(script('download.py'), HUB_CACHE, SMOL, GPT2));
const gpt2WithoutMasks = scratchPath('gpt2');
python(script('drop_masks.py'), realGpt2, gpt2WithoutMasks);
const [smolGguf, gpt2Gguf, ...ggufs] = referenceConvert([
  { folder: smol, outtype: 'bf16' },
  { folder: gpt2WithoutMasks, outtype: 'f32' },
  ...sources.map((folder) => ({ folder, outtype: 'f32', pre: 'gpt-2' })),
]);

/** A quantized GGUF, with llama-quantize's own decoding of it: on quantized weights llama.cpp rounds activations too. */
async function quantizedRoute(gguf, type) {
  const file = referenceQuantize(gguf, type);
  return { file, decoded: referenceQuantize(file, 'f32', '--allow-requantize'), hf: await convertedFolder(file) };
}

const models = [];
for (const [index, model] of MODELS.entries()) {
  const quantized = await quantizedRoute(ggufs[index], 'q4_k_m');
  models.push({
    tolerance: EXACT,
    ...model,
    source: sources[index],
    hf: await convertedFolder(ggufs[index]),
    mlx: await convertedFolder(ggufs[index], { to: 'mlx' }),
    quantized,
    halfMlx: await convertedFolder(quantized.file, { to: 'mlx' }),
    // With the keys and names that mlx-lm needs, for it to quantize.
    forMlxLm: await convertedFolder(sources[index], { to: 'mlx', type: 'f32' }),
  });
}
const quantizedByMlxLm = mlxConvert(models.map(({ forMlxLm }) => ({ source: forMlxLm })));
for (const [index, model] of models.entries()) {
  model.fourBit = quantizedByMlxLm[index].folder;
  model.fourBitHf = await convertedFolder(model.fourBit, { to: 'hf' });
}
const hybridMoe = models.find(({ name }) => name === 'Qwen3.5-MoE');
const requantized = await convertedFolder(models[0].quantized.file, { type: 'mlx-8bit', allowRequantize: true });
const repacked = [];
for (const index of [0, MODELS.findIndex(({ name }) => name === 'Gemma 3')]) {
  const file = referenceQuantize(ggufs[index], 'q4_0');
  repacked.push({
    name: MODELS[index].name,
    hf: await convertedFolder(file),
    mlx: await convertedFolder(file, { to: 'mlx' }),
  });
}
const packed = scratchPath('pack');
await pack(hybridMoe.source, packed, { type: 'mlx-4bit' });
const unpacked = {
  hf: await convertedFolder(packed, { to: 'hf', type: 'f32' }),
  mlx: await convertedFolder(packed, { to: 'mlx', type: 'f32' }),
};

const published = [];
for (const [name, source, gguf, tolerance] of [
  [SMOL, smol, smolGguf, EXACT],
  [GPT2, realGpt2, gpt2Gguf, GELU],
]) {
  published.push({ name, source, tolerance, quantized: await quantizedRoute(gguf, 'q4_0') });
}

const hfFolders = [
  ...models.flatMap(({ source, hf, quantized, fourBitHf }) => [source, hf, quantized.hf, fourBitHf]),
  ...published.flatMap(({ source, quantized }) => [source, quantized.hf]),
  ...repacked.map(({ hf }) => hf),
  unpacked.hf,
];
const answers = transformersLogits(hfFolders.map((folder) => ({ folder, text: TEXT })));
const inTransformers = (folder) => answers[hfFolders.indexOf(folder)];
const { ids } = inTransformers(hybridMoe.source);
const mlxFolders = [
  ...models.flatMap(({ mlx, halfMlx, fourBit }) => [mlx, halfMlx, fourBit]),
  ...repacked.map(({ mlx }) => mlx),
  requantized,
  unpacked.mlx,
];
const mlxResults = mlxRun(mlxFolders.map((folder) => ({ folder, ids, widen: true })));

function inMlxLm(folder) {
  const { error, logits } = mlxResults.get(folder);
  assert.equal(error, undefined);
  return { ids, logits };
}

function assertClose(context, actual, expected, tolerance) {
  assert.deepEqual(actual.ids, expected.ids);
  const error = relativeError(actual.logits, expected.logits);
  context.diagnostic(`relative error ${error.toExponential(1)}`);
  assert.ok(error < tolerance, `relative error ${error}`);
}

/** The language model's tensors in F32, under the names that it has alone. */
async function languageTensors(folder) {
  const entries = Object.entries(await readTensors(await convertedFolder(folder, { type: 'f32' })));
  const language = entries.filter(([name]) => !/visual|vision_tower|multi_modal_projector/.test(name));
  return new Map(language.map(([name, tensor]) => [name.replace('language_model.', ''), tensor]));
}

for (const model of models) {
  const { name, source, tolerance, rounded, quantized, fourBit } = model;
  describe(name, () => {
    test('comes back from our BF16 GGUF exactly, but for steps that round', async () => {
      const [before, after] = await Promise.all(
        [source, await convertedFolder((await toGguf(source)).file)].map(languageTensors),
      );
      assert.deepEqual([...after.keys()].sort(), [...before.keys()].sort());
      for (const [tensor, expected] of before) {
        const actual = after.get(tensor);
        assert.deepEqual(actual.shape, expected.shape, tensor);
        if (actual.data.equals(expected.data)) continue;
        assert.ok(rounded?.test(tensor), `${tensor} differs`);
        const values = floatsOf(actual);
        assert.ok(
          floatsOf(expected).every((value, index) => Math.abs(value - values[index]) <= 2 ** -22),
          tensor,
        );
      }
    });

    test("the converter's GGUF leaves nothing to warn of", () => {
      const { warnings } = readJson(model.hf, 'weightsmith.receipt.json');
      assert.deepEqual(
        warnings.filter(({ code }) => code !== 'dropped-tensors'),
        [],
      );
    });

    test("the converter's GGUF runs in transformers as its source does", (context) =>
      assertClose(context, inTransformers(model.hf), inTransformers(source), EXACT));

    test("the converter's GGUF runs in mlx-lm as its source does in transformers", (context) =>
      assertClose(context, inMlxLm(model.mlx), inTransformers(source), EXACT));

    test("llama-quantize's Q4_K_M runs in transformers as in llama.cpp", (context) =>
      assertSameLogits(context, quantized.decoded, TEXT, inTransformers(quantized.hf), tolerance));

    test("llama-quantize's Q4_K_M runs in mlx-lm, from 16-bit weights", (context) => {
      const { dtype } = readJson(model.halfMlx, 'config.json');
      assertClose(
        context,
        inMlxLm(model.halfMlx),
        inTransformers(quantized.hf),
        { float16: 0.01, bfloat16: 0.05 }[dtype],
      );
    });

    test("mlx-lm's 4-bit model runs in llama.cpp as in mlx-lm", async (context) => {
      assertSameLogits(context, (await toGguf(fourBit, { type: 'f32' })).file, TEXT, inMlxLm(fourBit), tolerance);
    });

    test("mlx-lm's 4-bit model runs in transformers as in mlx-lm", (context) =>
      assertClose(context, inTransformers(model.fourBitHf), inMlxLm(fourBit), EXACT));
  });
}

test('Q4_K_M, quantized again to 8 bits, runs in mlx-lm', (context) =>
  assertClose(context, inMlxLm(requantized), inTransformers(models[0].quantized.hf), 0.02));

for (const { name, hf, mlx } of repacked) {
  test(`${name}'s Q4_0 stays 4 bits, and runs in mlx-lm`, (context) => {
    assert.equal(readJson(mlx, 'config.json').quantization.bits, 4);
    assertClose(context, inMlxLm(mlx), inTransformers(hf), 0.01);
  });
}

test("mlx-lm's 4-bit model, repacked, runs in llama.cpp, which then rounds activations to 8 bits", async (context) => {
  const [{ fourBit }] = models;
  assertSameLogits(context, (await toGguf(fourBit)).file, TEXT, inMlxLm(fourBit), 0.02);
});

test('a flash-moe pack runs alike in transformers, mlx-lm and llama.cpp', async (context) => {
  assertClose(context, inTransformers(unpacked.hf), inMlxLm(unpacked.mlx), EXACT);
  assertSameLogits(context, (await toGguf(packed, { type: 'f32' })).file, TEXT, inMlxLm(unpacked.mlx), EXACT);
});

for (const { name, source, tolerance, quantized } of published) {
  test(`${name}: llama-quantize's Q4_0 has the source's ids in transformers, and llama.cpp's logits`, (context) => {
    assert.deepEqual(inTransformers(quantized.hf).ids, inTransformers(source).ids);
    assertSameLogits(context, quantized.decoded, TEXT, inTransformers(quantized.hf), tolerance);
  });
}

test("SmolLM2's chat template and special tokens come back", () => {
  const [actual, expected] = [published[0].quantized.hf, smol].map((folder) =>
    readJson(folder, 'tokenizer_config.json'),
  );
  for (const key of ['chat_template', 'bos_token', 'eos_token', 'pad_token', 'unk_token', 'added_tokens_decoder']) {
    assert.deepEqual(actual[key], expected[key], key);
  }
});
