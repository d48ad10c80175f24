// Our MLX models must be those of mlx-lm's converter, and mlx-lm must run them as transformers runs their sources.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { scratchPath } from '../test/support/scratch.js';
import { bf16Models, convertedFolder, mlxConvert, mlxRun, readJson } from './mlx-reference.js';
import {
  dbrx,
  gemma3,
  gpt2,
  llama,
  longRope,
  mixtral,
  PLAIN_MODELS,
  phi3,
  qwen2,
  qwen3,
  qwen3Moe,
  qwen35,
  qwen35Moe,
  ROPE,
  SMOL,
  TEXT,
  THETA,
  withVision,
} from './models.js';
import { relativeError, script, transformersLogits } from './reference.js';
import { HUB_CACHE, python } from './tools.js';

const INDEX = 'model.safetensors.index.json';
const SHARD_SIZE = 300_000;
const IDS = [72, 280, 105, 33];
const FUSED = { save_original_format: false };

const LLAMA3_SCALING = {
  rope_type: 'llama3',
  factor: 8,
  low_freq_factor: 1,
  high_freq_factor: 4,
  original_max_position_embeddings: 64,
};
const LONG_ROPE = longRope(24, { partial_rotary_factor: 0.75 });
const GEMMA_ROPE = {
  rope_theta: 200_000,
  rope_local_base_freq: 500,
  rope_scaling: { rope_type: 'linear', factor: 8 },
};

/** `hub` gives mlx-lm the keys and names of a published model. We convert the model just as transformers saved it. */
const MODELS = [
  { name: 'Llama', config: llama(ROPE), hub: { config: THETA } },
  { name: 'Qwen3.5-MoE with vision', config: withVision(qwen35Moe()), save: FUSED },
  {
    name: 'Llama 3 with a tied head and biases',
    config: llama({
      tie_word_embeddings: true,
      attention_bias: true,
      mlp_bias: true,
      rope_parameters: { ...LLAMA3_SCALING, ...THETA },
    }),
    hub: { config: { ...THETA, rope_scaling: LLAMA3_SCALING } },
  },
  { name: 'Llama with rows that fit no group', config: llama({ intermediate_size: 80 }) },
  { name: 'GPT-2', config: gpt2(), hub: { prefix: 'transformer.' } },
  { name: 'Qwen2', config: qwen2(ROPE), hub: { config: THETA } },
  { name: 'Qwen3-MoE', config: qwen3Moe(ROPE), hub: { config: { ...THETA, num_experts: 4 } } },
  { name: 'Qwen3.5', config: qwen35(), hub: { config: { model_type: 'qwen3_5' } } },
  { name: 'Qwen3.5 with vision and an MTP layer', config: withVision(qwen35({ mtp_num_hidden_layers: 1 })) },
  ...PLAIN_MODELS.map((model) => ({ ...model, hub: { config: THETA } })),
  { name: 'Gemma 3', config: gemma3(), hub: { config: GEMMA_ROPE } },
  {
    name: 'Gemma 3 with vision',
    config: withVision(gemma3()),
    hub: { config: { vocab_size: 300 }, textConfig: GEMMA_ROPE },
  },
  { name: 'Phi-3', config: phi3(ROPE), hub: { config: THETA } },
  { name: 'DBRX', config: dbrx() },
  {
    name: 'Phi-4-mini',
    config: phi3({ original_max_position_embeddings: 32, tie_word_embeddings: true, rope_parameters: LONG_ROPE }),
    hub: { config: { partial_rotary_factor: 0.75, rope_scaling: { ...LONG_ROPE, type: 'longrope' } } },
  },
];

const sources = bf16Models(MODELS);
const models = MODELS.map((model, index) => ({ ...model, source: sources[index] }));
const [plainLlama, hybridMoe] = models;

const recipe = scratchPath('mixed.txt');
fs.writeFileSync(recipe, 'embed_tokens=mlx-8bit\ndown_proj=mlx-6bit-g32\nv_proj=mlx-3bit-g128\nlm_head=bf16\n');
const RECIPE_MODULES = {
  embed_tokens: { group_size: 64, bits: 8 },
  down_proj: { group_size: 32, bits: 6 },
  v_proj: { group_size: 128, bits: 3 },
  lm_head: false,
};

function withConfig(source, config) {
  const folder = scratchPath('edited');
  fs.cpSync(source, folder, { recursive: true });
  fs.writeFileSync(path.join(folder, 'config.json'), JSON.stringify(config));
  return folder;
}

// Like the Hub's, these configs have transformers 4's keys and leave out whatever has its default value.
const terse = [
  llama(),
  qwen2(),
  qwen3({ head_dim: undefined }),
  qwen3Moe(),
  mixtral({ num_local_experts: undefined, num_experts_per_tok: undefined }),
  gpt2({ n_ctx: undefined }),
  phi3(),
  withVision(
    gemma3({ rope_parameters: undefined, query_pre_attn_scalar: undefined, rope_scaling: GEMMA_ROPE.rope_scaling }),
  ),
  withVision(qwen35({ rope_parameters: undefined })),
  qwen35({ rope_parameters: undefined, rope_theta: 500, partial_rotary_factor: 0.5 }),
].map((config) => {
  const { name, source } = models.find((model) => model.config.model_type === config.model_type);
  return { name: `${name}, from a terse config,`, source: withConfig(source, config) };
});

const grids = [2, 3, 4, 5, 6, 8].flatMap((bits) => [32, 64, 128].map((group) => ({ bits, group })));
const usual = models.map((model) => ({ ...model, options: { type: 'mlx-4bit' }, job: { shardSize: SHARD_SIZE } }));
const cases = [
  ...usual,
  ...[plainLlama, hybridMoe].flatMap((model) =>
    ['float16', 'float32'].map((dtype) => ({
      ...model,
      name: `${model.name} whose config says ${dtype}`,
      source: withConfig(model.source, { ...readJson(model.source, 'config.json'), torch_dtype: dtype }),
      options: { type: 'mlx-4bit' },
    })),
  ),
  {
    ...hybridMoe,
    name: 'Qwen3.5-MoE at 3 bits in groups of 32',
    options: { type: 'mlx-3bit-g32' },
    job: { bits: 3, group: 32 },
  },
  ...grids.map((grid) => ({
    ...plainLlama,
    name: `Llama at ${grid.bits} bits in groups of ${grid.group}`,
    options: { type: `mlx-${grid.bits}bit-g${grid.group}` },
    job: grid,
  })),
  {
    ...plainLlama,
    name: 'Llama with a recipe',
    options: { type: 'mlx-4bit', recipe },
    job: { modules: RECIPE_MODULES },
  },
];

const references = mlxConvert(cases.map(({ source, hub, job }) => ({ source, ...hub, ...job })));
for (const [index, each] of cases.entries()) {
  each.theirs = references[index];
  each.ours = await convertedFolder(each.source, each.options);
}

const floatModels = [...models, ...terse];
const expectedLogits = transformersLogits(floatModels.map(({ source }) => ({ folder: source, text: TEXT })));
for (const [index, model] of floatModels.entries()) {
  model.expected = expectedLogits[index];
  model.floats = await convertedFolder(model.source, { to: 'mlx', type: 'f32' });
}

const [smolSource] = JSON.parse(python(script('download.py'), HUB_CACHE, SMOL));
const smol = await convertedFolder(smolSource, { type: 'mlx-4bit' });

const withMtp = usual.find(({ name }) => name.includes('MTP'));
const mtpSourceOf = (folder) => (folder === withMtp.ours ? withMtp.source : undefined);
const results = mlxRun([
  ...cases
    .flatMap(({ ours, theirs }) => [ours, theirs.folder])
    .map((folder) => ({ folder, ids: IDS, mtpSource: mtpSourceOf(folder) })),
  ...floatModels.map(({ floats, expected }) => ({ folder: floats, ids: expected.ids })),
  { folder: smol, question: 'Monday, Tuesday, Wednesday,' },
]);

function logitsOf(folder) {
  const { error, logits } = results.get(folder);
  assert.equal(error, undefined);
  return logits;
}

/** The sorted tensor names of each shard. */
async function shardsOf(source, maxShardSize) {
  const folder = await convertedFolder(source, { type: 'mlx-4bit', maxShardSize });
  const entries = Object.entries(readJson(folder, INDEX).weight_map);
  const files = [...new Set(entries.map(([, file]) => file))].sort();
  return files.map((file) => entries.filter((entry) => entry[1] === file).map(([name]) => name));
}

for (const { name, ours, theirs } of cases) {
  describe(name, () => {
    test("has mlx-lm's tensors", () => {
      assert.deepEqual(results.get(ours).tensors, results.get(theirs.folder).tensors);
    });

    test("has mlx-lm's quantization settings and index", () => {
      const [actual, expected] = [ours, theirs.folder].map((folder) => readJson(folder, 'config.json'));
      assert.deepEqual(actual.quantization, expected.quantization);
      assert.deepEqual(actual.quantization_config, expected.quantization_config);
      assert.deepEqual(readJson(ours, INDEX), readJson(theirs.folder, INDEX));
    });

    test("gives the logits of mlx-lm's conversion", () => {
      assert.deepEqual(logitsOf(ours), logitsOf(theirs.folder));
    });
  });
}

for (const { name, source, theirs } of usual) {
  test(`${name} fills shards as mlx-lm does`, async () => {
    // With room for one byte, each tensor has a shard to itself, which shows the whole order.
    assert.deepEqual((await shardsOf(source, 1)).flat(), theirs.order);
    assert.ok(theirs.shards.length > 1);
    assert.deepEqual(await shardsOf(source, SHARD_SIZE), theirs.shards);
  });
}

for (const { name, floats, expected } of floatModels) {
  test(`${name} in f32 gives transformers' logits`, (context) => {
    const error = relativeError(logitsOf(floats), expected.logits);
    context.diagnostic(`relative error ${error.toExponential(1)}`);
    assert.ok(error < 1e-4, `relative error ${error}`);
  });
}

test('MTP tensors go to mtp.safetensors as floats, with their norms shifted', () => {
  const { actual, expected } = results.get(withMtp.ours).mtp;
  assert.equal(Object.keys(expected).length, 15);
  assert.deepEqual(actual, expected);
});

test('mlx-lm continues a text with our 4-bit SmolLM2', () => {
  assert.match(results.get(smol).answer, /Thursday/);
});
