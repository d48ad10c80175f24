// Our FP4 and NF4 must be bitsandbytes' own, and transformers must load and shard them as it does its own.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { convert } from '../dist/index.js';
import { jsonIn, recipeFile, toFolder } from '../test/support/mlx.js';
import { fingerprints, toGguf } from '../test/support/models.js';
import { scratchFolder, scratchPath } from '../test/support/scratch.js';
import { matrices, optionsOf, partsOf, SCHEMES, SHAPES, titleOf } from '../test/vectors/bnb/cases.js';
import { bnbReference, tensorJob } from './bnb-reference.js';
import { dbrx, gemma3, gpt2, llama, phi3, qwen3, qwen35, qwen35Moe, TEXT } from './models.js';
import { assertSameLogits, randomModels, relativeError } from './reference.js';

/** The last is ragged, and longer than a unit. */
const LARGE = { ...SHAPES, wide: [700, 3200], long: [1501, 1403] };
const half = scratchPath('f16.safetensors');
await convert(matrices('F32', LARGE), half, { type: 'f16' });
const inputs = { F32: matrices('F32', LARGE), BF16: matrices('BF16', LARGE), F16: half };
const tensorJobs = Object.entries(inputs).flatMap(([dtype, source]) =>
  SCHEMES.map((scheme) => ({ dtype, job: tensorJob(source, scheme) })),
);
const unusual = [
  tensorJob(inputs.BF16, { book: 'nf4', nested: true, block: 256 }),
  tensorJob(matrices('BF16', { even: SHAPES.even }), { book: 'fp4', nested: false, storage: 'bfloat16' }),
];

const FUSED = { save_original_format: false };
const MODELS = [
  { name: 'Llama', config: llama({ attention_bias: true }), book: 'fp4' },
  { name: 'Llama, tied, with ragged rows', config: llama({ tie_word_embeddings: true, intermediate_size: 75 }) },
  { name: 'GPT-2', config: gpt2(), nested: false },
  { name: 'Qwen3', config: qwen3() },
  { name: 'Gemma 3', config: gemma3({ num_hidden_layers: 2 }) },
  { name: 'Phi-3', config: phi3() },
  { name: 'Qwen3.5', config: qwen35() },
  { name: 'Qwen3.5-MoE', config: qwen35Moe(), save: FUSED },
  { name: 'DBRX', config: dbrx(), book: 'fp4' },
  { name: 'Llama with an exception', config: llama(), skipped: ['lm_head', 'down_proj'], recipe: 'down_proj=f32' },
  {
    name: 'OPT, which has no table',
    config: {
      model_type: 'opt',
      vocab_size: 300,
      hidden_size: 64,
      ffn_dim: 128,
      num_hidden_layers: 2,
      num_attention_heads: 2,
      word_embed_proj_dim: 64,
    },
  },
];
const SHARD_BYTES = 280_000;
const sources = randomModels(MODELS.map(({ config, save }) => ({ config, save, dtype: 'float32' })));
const models = [];
for (const [index, { name, book = 'nf4', nested = true, skipped, recipe }] of MODELS.entries()) {
  const source = sources[index];
  const options = { ...optionsOf({ book, nested }), recipe: recipe && recipeFile(recipe), maxShardSize: SHARD_BYTES };
  const { folder } = await toFolder(source, options);
  const theirs = { action: 'quantize', source, folder: scratchFolder(), text: TEXT, book, nested, skipped };
  models.push({
    name,
    source,
    theirs,
    ours: { action: 'logits', folder, text: TEXT },
    hasOwnList: !!skipped || /OPT/.test(name),
  });
}
const named = (name) => models.find((model) => model.name === name);
const sharded = models
  .slice(0, 9)
  .map(({ name, source }) => ({ name, job: { action: 'shards', folder: source, limit: SHARD_BYTES } }));
const { folder: splitFolder } = await toFolder(named('DBRX').source, { splitExperts: true });
const split = { action: 'split_experts', fused: named('DBRX').source, split: splitFolder };

const answers = bnbReference([
  ...[...tensorJobs, ...sharded].map(({ job }) => job),
  ...unusual,
  ...models.flatMap(({ theirs, ours }) => [theirs, ours]),
  split,
]);

/** torch's mean depends on its threads, and what follows from the offset can be compared only where it is ours. */
function assertSameParts(context, ours, theirs) {
  assert.deepEqual(Object.keys(ours), Object.keys(theirs));
  const states = Object.keys(theirs).filter((name) => name.includes('.quant_state.'));
  const shifted = states.filter((name) => ours[name] !== theirs[name]);
  const expected = { ...theirs };
  for (const name of shifted) {
    const [{ nested_offset: ourOffset, ...ourState }, { nested_offset: offset, ...state }] = [ours, theirs].map(
      (parts) => JSON.parse(parts[name]),
    );
    assert.deepEqual(ourState, state);
    assert.ok(Math.abs(ourOffset / offset - 1) < 2 ** -22, `${name} has the offset ${ourOffset}, not ${offset}`);
    const weight = name.replace(/\.quant_state.*/, '');
    for (const part of [name, `${weight}.absmax`, `${weight}.nested_absmax`]) expected[part] = ours[part];
  }
  assert.deepEqual(ours, expected);
  assert.ok(shifted.length < states.length, 'no offset is equal, so no absmax was compared');
  context.diagnostic(`absmax compared in ${states.length - shifted.length} of ${states.length} weights`);
}

async function assertDecodes({ quantized, decoded }) {
  const output = scratchPath('ours.safetensors');
  await convert(quantized, output, { type: 'f32' });
  const expected = scratchPath('theirs.safetensors');
  await convert(decoded, expected, { type: 'f32' });
  assert.deepEqual(await fingerprints(output), await fingerprints(expected));
}

describe('matrices', () => {
  for (const { dtype, job } of tensorJobs) {
    test(`${dtype} to ${titleOf(job)} has bitsandbytes' bytes`, async (context) => {
      const { folder } = await toFolder(job.source, optionsOf(job));
      assertSameParts(context, await partsOf(folder), await partsOf(job.quantized));
    });
    test(`${dtype} in ${titleOf(job)} decodes to bitsandbytes' values`, () => assertDecodes(job));
  }
  test('blocks of 256 decode', () => assertDecodes(unusual[0]));
  test('codes that are stored as BF16 decode', () => assertDecodes(unusual[1]));
});

describe('models', () => {
  for (const { name, theirs, ours, hasOwnList } of models) {
    test(name, async (context) => {
      assertSameParts(context, await partsOf(ours.folder), await partsOf(theirs.folder));
      const [actual, expected] = [ours, theirs].map(({ folder }) => jsonIn(folder, 'config.json').quantization_config);
      assert.deepEqual(
        hasOwnList ? { ...actual, llm_int8_skip_modules: expected.llm_int8_skip_modules } : actual,
        expected,
      );
      const error = relativeError(answers.get(ours).logits, answers.get(theirs).logits);
      context.diagnostic(`relative error ${error.toExponential(1)}`);
      assert.ok(error < 1e-3, `relative error ${error}`);
    });
  }
});

describe('shards', () => {
  for (const { name, job } of sharded) {
    test(name, async () => {
      const { folder } = await toFolder(job.folder, { maxShardSize: job.limit });
      assert.deepEqual(jsonIn(folder, 'model.safetensors.index.json').weight_map, answers.get(job));
    });
  }
});

test("each expert of a split DBRX gives the fused model's output", () => {
  assert.equal(answers.get(split).length, 8);
  assert.ok(Math.max(...answers.get(split)) < 1e-5, `${answers.get(split)}`);
});

test('models that bitsandbytes quantized run in llama.cpp as GGUF', async (context) => {
  const cases = [
    { ...named('Llama'), tolerance: 1e-4 },
    { ...named('GPT-2'), tolerance: 5e-3 },
  ];
  for (const { theirs, tolerance } of cases) {
    const { file } = await toGguf(theirs.folder, { type: 'f32' });
    assertSameLogits(context, file, TEXT, answers.get(theirs), tolerance);
  }
});
