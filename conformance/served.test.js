// The types that servers load must be those of llm-compressor and transformers, and MLX's modes those of MLX.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { jsonIn, recipeFile, toFolder } from '../test/support/mlx.js';
import { fingerprints } from '../test/support/models.js';
import { scratchPath } from '../test/support/scratch.js';
import { FLOAT_TYPES, MLX_MODES, matrices, SERVED_TYPES } from '../test/vectors/served/cases.js';
import { GRANITE, gemma3, llama, mixtral, qwen3Moe, qwen35Moe, ROPE, SMOL, THETA, withVision } from './models.js';
import { randomModels, relativeError, script } from './reference.js';
import { askCompressor, askMlx, quantizeByReference, quantizingJob } from './served-reference.js';
import { HUB_CACHE, python } from './tools.js';

/** Longer than a unit, with rows that are longer than a batch of the kernels. */
const LARGE = [
  ['long.gate_proj', [384, 8320], 0.02],
  ['long.up_proj', [384, 8320], 0.03],
];
const SPARED = /embed|lm_head|norm|conv1d|\.gate\.|expert_gate|vision_tower|projector/;
const IDS = [5, 17, 250, 3, 99, 120, 7, 64];
const QUESTION = 'What is the capital of France?';

const MODELS = [
  { name: 'Llama', config: llama({ ...ROPE, ...THETA, attention_bias: true }), inMlx: true },
  { name: 'Llama, tied, with ragged rows', config: llama({ tie_word_embeddings: true, intermediate_size: 200 }) },
  { name: 'Mixtral', config: mixtral({ ...ROPE, ...THETA }), hasExperts: true, inMlx: true },
  { name: 'Qwen3-MoE, saved fused', config: qwen3Moe(), save: { save_original_format: false }, hasExperts: true },
  {
    name: 'Qwen3.5-MoE',
    config: qwen35Moe(),
    save: { save_original_format: false },
    hasExperts: true,
    // Its random recurrent layers magnify any error, so only the finest type is held close.
    types: ['w8a16', 'w4a16'],
  },
  {
    name: 'Gemma 3 with its tower',
    config: withVision(gemma3({ num_hidden_layers: 2 })),
    types: ['fp8', 'fp8-block', 'w4a16'],
  },
];
const sources = randomModels(MODELS.map(({ config, save }) => ({ config, save, dtype: 'bfloat16' })));
const [smol, granite] = JSON.parse(python(script('download.py'), HUB_CACHE, SMOL, GRANITE));

const loose = [];
for (const dtype of FLOAT_TYPES) {
  for (const type of [...SERVED_TYPES, ...MLX_MODES]) {
    loose.push({ dtype, ...(await quantizingJob(await matrices(dtype, type, LARGE), type)) });
  }
}
const whole = [];
for (const [index, model] of MODELS.entries()) {
  for (const type of model.types ?? SERVED_TYPES) {
    const source = sources[index];
    // Transformers' quantizer takes fused experts as they are, where servers want them apart.
    const apart = type === 'fp8-block' && model.save && (await toFolder(source, { splitExperts: true })).folder;
    const job = await quantizingJob(apart || source, type, SPARED);
    whole.push({ ...job, model, original: source, ours: (await toFolder(source, { type })).folder });
  }
}
quantizeByReference([...loose, ...whole]);

const logitsJob = (folder) => ({ action: 'logits', folder, ids: IDS });
const withHead = await toFolder(sources[0], { type: 'w8a16', recipe: recipeFile('lm_head=w8a16', 'o_proj=bf16') });
const chats = [];
// None of SmolLM2's matrices fits tiles of 128, and few fit groups of 128.
for (const [source, type] of [
  ...['fp8', 'w8a16', 'w4a16-g32', 'nvfp4a16', 'mxfp4a16'].map((each) => [smol, each]),
  [granite, 'fp8-block'],
]) {
  chats.push({ action: 'reply', type, text: QUESTION, folder: (await toFolder(source, { type })).folder });
}
const run = [...sources, ...whole.map(({ ours }) => ours), withHead.folder].map(logitsJob);
const answers = askCompressor([...run, ...chats]);
const answerFor = (folder) => answers[[...run, ...chats].findIndex((job) => job.folder === folder)];

describe('loose matrices', () => {
  for (const { dtype, type, source, folder, decoded } of loose) {
    test(`${type} from ${dtype} has the reference's tensors`, async () => {
      const ours = await toFolder(source, { type, threads: 2 });
      assert.deepEqual(await fingerprints(ours.folder), await fingerprints(folder));
      if (!MLX_MODES.includes(type)) return;
      const floats = await toFolder(ours.folder, { type: 'f32' });
      assert.deepEqual(await fingerprints(floats.folder), await fingerprints(decoded));
    });
  }
});

/** Of the logits of a random model, from the unquantized ones. A wrong layout gives about 1.4. */
const toleranceOf = (type) => (/8/.test(type.replace(/-g.*/, '')) ? 0.25 : 0.7);

function assertLoads(context, folder, original, type) {
  const { error, faults, logits } = answerFor(folder);
  assert.deepEqual([error, faults], [undefined, []]);
  const found = relativeError(logits, answerFor(original).logits);
  context.diagnostic(`relative error ${found.toFixed(3)}`);
  assert.ok(found < toleranceOf(type), `relative error ${found}`);
}

describe('models', () => {
  for (const { model, type, original, folder, ours } of whole) {
    test(`${model.name} as ${type} has the reference's tensors`, async () => {
      assert.deepEqual(await fingerprints(ours), await fingerprints(folder));
    });
    if (model.hasExperts && type === 'nvfp4a16') {
      test(`transformers passes over the global scales of the experts of ${model.name}, as the warning says`, () => {
        const { faults } = answerFor(ours);
        assert.ok(faults.length > 0 && faults.every((name) => /experts.*global_scale$/.test(name)), faults.join());
      });
      continue;
    }
    test(`${model.name} as ${type} runs in transformers`, (context) => assertLoads(context, ours, original, type));
  }

  test('rules quantize the head and spare a layer', (context) =>
    assertLoads(context, withHead.folder, sources[0], 'w8a16'));

  for (const { type, folder, ours } of whole.filter(({ model, type }) => model === MODELS[0] && type !== 'fp8-block')) {
    test(`the config of ${type} says what llm-compressor's does`, () => {
      const [actual, expected] = [ours, folder].map((each) => jsonIn(each, 'config.json').quantization_config);
      const [group] = Object.values(actual.config_groups);
      const [theirs] = Object.values(expected.config_groups);
      for (const key of ['quant_method', 'format', 'quantization_status']) assert.equal(actual[key], expected[key]);
      for (const key of ['targets', 'format', 'output_activations']) assert.deepEqual(group[key], theirs[key]);
      for (const part of ['weights', 'input_activations']) {
        assert.deepEqual(theirs[part] && { ...theirs[part], ...group[part] }, theirs[part]);
        assert.equal(group[part] === null, theirs[part] === null);
      }
    });
  }

  for (const { type, folder } of chats) {
    test(`a published model chats from ${type}`, () =>
      assert.match(JSON.stringify(answerFor(folder)), /"reply":.*Paris/));
  }
});

describe("MLX's modes", async () => {
  const models = MODELS.flatMap(({ name, inMlx }, index) =>
    (inMlx ? MLX_MODES : []).map((type) => ({
      action: 'model',
      name,
      type,
      source: sources[index],
      folder: scratchPath('mlx'),
    })),
  );
  const replies = [];
  for (const type of MLX_MODES)
    replies.push({ action: 'reply', type, text: QUESTION, folder: (await toFolder(smol, { type })).folder });
  const said = askMlx([...replies, ...models]);

  for (const { name, type, source, folder } of models) {
    test(`${name} as ${type} is mlx-lm's`, async () => {
      const ours = await toFolder(source, { type });
      assert.deepEqual(await fingerprints(ours.folder), await fingerprints(folder));
      assert.deepEqual(jsonIn(ours.folder, 'config.json').quantization, jsonIn(folder, 'config.json').quantization);
    });
  }
  for (const [index, { type }] of replies.entries()) {
    test(`SmolLM2 chats from ${type}`, () => assert.match(said[index], /Paris/));
  }
});
