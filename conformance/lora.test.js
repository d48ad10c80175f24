// A merged adapter must be PEFT's merge_and_unload or mlx-lm's fuse, and compute what the adapted model did.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { bf16Values, toFolder } from '../test/support/mlx.js';
import { floatsOf, readTensors, toGguf } from '../test/support/models.js';
import { scratchFolder } from '../test/support/scratch.js';
import { readJson } from './mlx-reference.js';
import { gemma3, gpt2, llama, mixtral, qwen3Moe, qwen35, TEXT, withVision } from './models.js';
import { assertSameLogits, randomModels, relativeError, script, transformersLogits } from './reference.js';
import { mlxPython, python } from './tools.js';

const NARROW = { hidden_size: 128, intermediate_size: 192 };
const MODELS = {
  llama: llama({ ...NARROW, attention_bias: true }),
  tied: llama({ ...NARROW, tie_word_embeddings: true }),
  gpt2: gpt2({ n_embd: 128 }),
  neox: { ...llama(NARROW), model_type: 'gpt_neox' },
  qwen35: qwen35(NARROW),
  vision: withVision(gemma3(NARROW)),
  mixtral: mixtral(NARROW),
  qwen3Moe: qwen3Moe(),
};
const ALL = { r: 8, lora_alpha: 20, target_modules: 'all-linear' };
const QUERIES = { ...ALL, target_modules: ['q_proj'] };
const EMBEDDING = { ...ALL, target_modules: ['embed_tokens', 'q_proj'] };
const DORA = { ...ALL, use_dora: true };
const TOKENS = { embed_tokens: [97, 3], lm_head: [4, 200, 201] };
const BOTH = ['embed_tokens', 'lm_head'];
const PATTERNS = {
  rank_pattern: { 'layers.1.mlp.up_proj': 3, up_proj: 5, proj: 2, '^model.layers.0.self_attn.[kv]_proj': 33 },
  alpha_pattern: { 'layers\\.[01]\\.mlp\\.down_proj': 7, o_proj: 0.5 },
};

/** `partsHead`: PEFT merges after its head has been given a matrix of its own. */
const PEFT_CASES = [
  { name: 'every linear layer', model: 'llama', lora: ALL },
  { name: 'rsLoRA with patterns', model: 'llama', lora: { ...ALL, ...PATTERNS, use_rslora: true } },
  { name: "an adapter in the base's type, pickled", model: 'llama', lora: ALL, isNarrow: true, isPickled: true },
  { name: 'the embedding and the head', model: 'llama', lora: { ...ALL, target_modules: BOTH } },
  { name: 'trained biases', model: 'llama', lora: { ...QUERIES, bias: 'all' } },
  { name: 'a bias on B', model: 'llama', lora: { ...QUERIES, lora_bias: true } },
  { name: 'saved modules', model: 'llama', lora: { ...QUERIES, modules_to_save: ['lm_head', 'norm'] } },
  { name: 'saved modules, resized', model: 'llama', lora: { ...QUERIES, modules_to_save: BOTH }, rows: 304 },
  { name: 'GPT-2', model: 'gpt2', lora: { ...ALL, fan_in_fan_out: true } },
  { name: 'an architecture without a table', model: 'neox', lora: ALL },
  { name: 'Qwen3.5', model: 'qwen35', lora: ALL },
  { name: 'other prefixes', model: 'vision', lora: QUERIES, hasVision: true },
  { name: 'a tied embedding, resized', model: 'tied', lora: QUERIES, rows: 304 },
  { name: 'a saved head on a tied model', model: 'tied', lora: { ...QUERIES, modules_to_save: ['lm_head'] } },
  { name: 'both saved on a tied model', model: 'tied', lora: { ...QUERIES, modules_to_save: BOTH }, rows: 304 },
  {
    name: 'both saved and tied',
    model: 'tied',
    lora: { ...QUERIES, modules_to_save: BOTH, ensure_weight_tying: true },
  },
  { name: 'LoRA on a tied embedding, resized', model: 'tied', lora: EMBEDDING, rows: 304, partsHead: true },
  {
    name: 'LoRA that is tied too',
    model: 'tied',
    lora: { ...EMBEDDING, ensure_weight_tying: true },
    partsHead: true,
    staysTied: true,
  },
  { name: 'DoRA', model: 'llama', lora: { ...DORA, ...PATTERNS } },
  { name: 'DoRA on the embedding and the head', model: 'llama', lora: { ...DORA, target_modules: BOTH } },
  { name: 'DoRA on GPT-2', model: 'gpt2', lora: { ...DORA, fan_in_fan_out: true } },
  { name: 'DoRA on Qwen3.5', model: 'qwen35', lora: DORA },
  { name: 'trainable tokens, tied', model: 'tied', lora: { ...QUERIES, trainable_token_indices: [299, 5, 6, 97] } },
  { name: 'a trainable new token', model: 'tied', lora: { ...QUERIES, trainable_token_indices: [300] }, rows: 304 },
  { name: 'trainable tokens in two layers', model: 'llama', lora: { ...QUERIES, trainable_token_indices: TOKENS } },
  {
    name: 'other trainable tokens in a tied head',
    model: 'tied',
    lora: { ...QUERIES, trainable_token_indices: TOKENS },
    partsHead: true,
  },
  { name: 'fused experts', model: 'mixtral', lora: { ...QUERIES, target_parameters: ['gate_up_proj', 'down_proj'] } },
  { name: 'single experts', model: 'mixtral', lora: { ...ALL, target_modules: '.*[12]\\.w[123]' }, asLayers: true },
];

const wanted = new Map(
  PEFT_CASES.flatMap(({ model }) => ['float32', 'bfloat16'].map((dtype) => [`${model} ${dtype}`, { model, dtype }])),
).set('qwen3Moe bfloat16', { model: 'qwen3Moe', dtype: 'bfloat16' });
const folders = randomModels([...wanted.values()].map(({ model, dtype }) => ({ config: MODELS[model], dtype })));
const baseOf = (model, dtype) => folders[[...wanted.keys()].indexOf(`${model} ${dtype}`)];
const withFolders = (job) => ({ ...job, adapter: scratchFolder(), merged: scratchFolder() });

/**
 * The libraries sum with fused multiply-adds, so an F32 may differ in its last bits. That now and then tips the
 * rounding of a BF16, and with it a few codes.
 */
async function assertSameWeights(context, actualLocation, expectedLocation, leftOut = []) {
  const [actual, expected] = [await readTensors(actualLocation), await readTensors(expectedLocation)];
  for (const name of leftOut) delete expected[name];
  assert.deepEqual(Object.keys(actual).sort(), Object.keys(expected).sort());
  let [differing, total, worst] = [0, 0, 0];
  for (const [name, { dtype, shape, data }] of Object.entries(expected)) {
    assert.deepEqual([actual[name].dtype, actual[name].shape], [dtype, shape], name);
    total += shape.reduce((product, size) => product * size, 1);
    if (data.equals(actual[name].data)) continue;
    const read = { F32: floatsOf, BF16: bf16Values }[dtype] ?? ((tensor) => tensor.data);
    const [ours, theirs] = [read(actual[name]), read({ data })];
    const largest = theirs.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
    const bound = largest * ({ F32: 2 ** -21, BF16: 2 ** -7 }[dtype] ?? 1);
    let count = 0;
    for (let index = 0; index < theirs.length; index++) {
      if (ours[index] === theirs[index]) continue;
      count++;
      worst = Math.max(worst, Math.abs(ours[index] - theirs[index]) / largest);
      if (!(Math.abs(ours[index] - theirs[index]) <= bound)) assert.fail(`${name} differs at ${index}`);
    }
    if (dtype !== 'F32') assert.ok(count <= 2 + theirs.length / 2000, `${name}: ${count} of ${theirs.length} differ`);
    differing += count;
  }
  context.diagnostic(`${differing} of ${total} differ, by at most ${worst.toExponential(1)} of the largest`);
  return differing;
}

describe("PEFT's merge_and_unload", async () => {
  const jobs = PEFT_CASES.flatMap((each) =>
    ['float32', 'bfloat16'].map((dtype) =>
      withFolders({ ...each, dtype, base: baseOf(each.model, dtype), text: `${TEXT}<new>` }),
    ),
  );
  const adapted = JSON.parse(python(script('peft_merge.py'), JSON.stringify(jobs)));
  for (const [index, job] of jobs.entries()) {
    job.expected = adapted[index];
    job.folder = (await toFolder(job.base, { lora: job.adapter })).folder;
  }
  const runnable = jobs.filter(({ dtype, expected, hasVision }) => dtype === 'float32' && expected && !hasVision);
  const logits = transformersLogits(runnable.map(({ folder, text }) => ({ folder, text })));

  for (const job of jobs) {
    test(`${job.name}, ${job.dtype}`, async (context) => {
      const differing = await assertSameWeights(
        context,
        job.folder,
        job.merged,
        job.staysTied ? ['lm_head.weight'] : [],
      );
      // Products of BF16 are exact in f32, fused or not.
      if (job.isNarrow && job.dtype === 'bfloat16') assert.equal(differing, 0);
      if (!job.asLayers && !job.staysTied) {
        const settings = (folder) =>
          ['vocab_size', 'tie_word_embeddings'].map((key) => readJson(folder, 'config.json')[key]);
        assert.deepEqual(settings(job.folder), settings(job.merged));
      }
      const ours = logits[runnable.indexOf(job)];
      if (!ours) return;
      assert.deepEqual(ours.ids, job.expected.ids);
      assert.equal(ours.logits.length, job.expected.logits.length);
      assert.ok(relativeError(ours.logits, job.expected.logits) < 1e-4, 'the logits of the adapted model');
    });
  }

  for (const name of [
    'every linear layer',
    'a bias on B',
    'GPT-2',
    'Qwen3.5',
    'single experts',
    'DoRA',
    'DoRA on GPT-2',
    'DoRA on Qwen3.5',
    'trainable tokens, tied',
    'fused experts',
  ]) {
    test(`${name}, on a GGUF base`, async (context) => {
      const { base, adapter, folder } = jobs.find((job) => job.name === name && job.dtype === 'float32');
      const onGguf = await toGguf((await toGguf(base)).file, { lora: adapter });
      assert.equal(await assertSameWeights(context, onGguf.file, (await toGguf(folder)).file), 0);
    });
  }

  test('llama.cpp runs a GGUF with a new token and a parted head as PEFT runs the adapter', async (context) => {
    const { base, adapter, text, expected } = runnable.find(({ partsHead, rows }) => partsHead && rows);
    assert.equal(expected.ids.at(-1), 300);
    assertSameLogits(context, (await toGguf(base, { lora: adapter })).file, text, expected, 1e-3);
  });
});

describe("mlx-lm's fuse", async () => {
  const LORA = { rank: 8, scale: 20 };
  const QUANTIZED = { baseType: 'mlx-4bit', options: { type: 'mlx-4bit', allowRequantize: true } };
  const cases = [
    { name: 'Llama', model: 'llama' },
    { name: 'Llama in F32', model: 'llama', dtype: 'float32' },
    { name: 'a tied embedding', model: 'tied', lora: { rank: 5, scale: 3.3, keys: ['model.embed_tokens'] } },
    { name: 'GPT-2', model: 'gpt2' },
    { name: 'Qwen3.5', model: 'qwen35' },
    { name: 'switch layers', model: 'mixtral' },
    { name: '4 bits, quantized again', model: 'llama', ...QUANTIZED },
    { name: '4-bit switch layers, quantized again', model: 'qwen3Moe', ...QUANTIZED },
    {
      name: '4 bits, decoded',
      model: 'llama',
      baseType: 'mlx-4bit',
      options: { type: 'bf16' },
      flags: ['--dequantize'],
    },
  ];
  const jobs = [];
  for (const { dtype = 'bfloat16', lora = LORA, ...each } of cases) {
    const source = baseOf(each.model, dtype);
    const { folder: base } = await toFolder(source, { to: 'mlx', type: each.baseType });
    jobs.push(withFolders({ ...each, lora, source, base }));
  }
  mlxPython(script('mlx_fuse.py'), JSON.stringify(jobs));

  for (const { name, source, base, baseType, adapter, merged, options } of jobs) {
    test(name, async (context) => {
      for (const from of baseType ? [base] : [base, source]) {
        const { folder } = await toFolder(from, { ...options, to: 'mlx', lora: adapter });
        await assertSameWeights(context, folder, merged);
      }
    });
  }
});
