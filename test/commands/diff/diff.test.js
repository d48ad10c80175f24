import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { encodingNoise } from '../../../dist/commands/diff/noise.js';
import { diff } from '../../../dist/index.js';
import { everyEncoding } from '../../../dist/tensor/encoding.js';
import { normalSource } from '../../../examples/sample/random.js';
import { refuses, warningCodes } from '../../support/command.js';
import { commandLine } from '../../support/command-line.js';
import { changing, faultsOf, rotary, withNoise } from '../../support/diff.js';
import { ggufWith, string, u32, u64 } from '../../support/gguf.js';
import { isolatedEnvironment, startHub } from '../../support/hub-server.js';
import { toFolder, toyExperts } from '../../support/mlx.js';
import { floatTensor, safetensorsWith, toGguf, toyGpt2, toyLlama } from '../../support/models.js';
import { toyModel } from '../../vectors/architectures/cases.js';

const ONE_THREAD = { threads: 1 };
const llama = toyLlama();
const q4 = (await toGguf(llama, { type: 'q4_0', ...ONE_THREAD })).file;

const compared = (a, b, options) => diff(a, b, { ...ONE_THREAD, ...options });
const statusesOf = ({ weights }) => [...new Set(weights.map(({ status }) => status))].sort();
const leftOutOf = ({ weights }) => weights.filter(({ leftOut }) => leftOut).map(({ name }) => name);
const mattering = (differences) => differences.filter(({ matters }) => matters).map(({ key, a, b }) => [key, a, b]);

async function assertMatch(a, b) {
  const result = await compared(a, b);
  assert.deepEqual(
    [faultsOf(result), mattering(result.config), mattering(result.tokenizer), result.differs],
    [{}, [], [], false],
  );
  return result;
}

test('errors are those of a plain computation, on any number of threads', async () => {
  const a = normalSource(1)(new Float32Array(1031 * 1029), 1);
  const b = Float32Array.from(withNoise(0.1)(a));
  const files = [a, b].map((values) => safetensorsWith([floatTensor('w', [1031, 1029], values)]));
  const sum = (term) => a.reduce((total, value, index) => total + term(value, b[index]), 0);
  const expected = {
    relativeError: Math.sqrt(sum((x, y) => (y - x) ** 2) / sum((x) => x * x)),
    cosine: sum((x, y) => x * y) / Math.sqrt(sum((x) => x * x) * sum((_, y) => y * y)),
    largestError: a.reduce((largest, value, index) => Math.max(largest, Math.abs(b[index] - value)), 0),
  };
  const result = await compared(...files);
  for (const [key, value] of Object.entries(expected))
    assert.ok(Math.abs(result.weights[0][key] / value - 1) < 1e-9, key);
  assert.deepEqual(await diff(...files, { threads: 3 }), result);
});

test('every quantized type that a checkpoint can hold has a bound', () => {
  const stored = everyEncoding().filter(
    ({ name, kind, decodes }) => kind === 'quantized' && decodes && !/^(GRID$|DECODED_)/.test(name),
  );
  assert.deepEqual(
    stored.map(({ name }) => name).filter((dtype) => !(encodingNoise({ dtype })?.ofRange > 0)),
    [],
  );
});

test('a lossless conversion is identical, and two quantizations are close', async () => {
  assert.deepEqual(statusesOf(await assertMatch(llama, (await toGguf(llama, { type: 'f32', ...ONE_THREAD })).file)), [
    'identical',
  ]);
  const { file } = await toGguf(q4, { type: 'q8_0', allowRequantize: true, ...ONE_THREAD });
  assert.deepEqual(statusesOf(await assertMatch(q4, file)), ['close', 'identical']);
});

test('shifted norms, moved heads and experts match in all three dialects, and what is left out is listed', async () => {
  const folder = toyExperts({ edit: changing(/norm\.weight$/, (values) => values.map((value) => (value - 1) / 3)) });
  const { file } = await toGguf(folder, { type: 'q8_0', ...ONE_THREAD });
  const mlx = (await toFolder(folder, { type: 'mlx-4bit', ...ONE_THREAD })).folder;
  assert.deepEqual(leftOutOf(await assertMatch(folder, file)), ['model.visual.merger.norm.weight']);
  await assertMatch(mlx, folder);
  // Both hold F32 norms, but one's were rounded to BF16 on the way.
  const viaMlx = await toGguf((await toFolder(folder, { to: 'mlx', ...ONE_THREAD })).folder, ONE_THREAD);
  const norm = (await assertMatch(file, viaMlx.file)).weights.find(({ name }) => name === 'output_norm.weight');
  assert.deepEqual([norm.dtypeA, norm.dtypeB, norm.status], ['F32', 'F32', 'close']);
  fs.rmSync(path.join(mlx, 'mtp.safetensors'));
  assert.ok(leftOutOf(await assertMatch(file, mlx)).includes('blk.2.nextn.eh_proj.weight'));
});

test('transposed matrices match, whichever side is quantized', async () => {
  const folder = toyGpt2();
  const bnb = (await toFolder(folder, { type: 'bnb-fp4', ...ONE_THREAD })).folder;
  await assertMatch(folder, bnb);
  await assertMatch(bnb, (await toGguf(folder, { type: 'q8_0', ...ONE_THREAD })).file);
});

test('RoPE factors are checked against the config that gives them', async () => {
  const scaled = (factor) =>
    toyLlama({ config: { rope_scaling: { rope_type: 'llama3', factor, original_max_position_embeddings: 64 } } });
  const { file } = await toGguf(scaled(8), ONE_THREAD);
  assert.deepEqual(leftOutOf(await assertMatch(scaled(8), file)), ['rope_freqs.weight']);
  assert.deepEqual(faultsOf(await compared(scaled(32), file)), { 'rope_freqs.weight': 'only-in-b' });
  assert.deepEqual(
    mattering((await compared(scaled(8), q4)).config).map(([key]) => key),
    ['rope_freqs.weight'],
  );
});

test('a head that only one side stores is no fault if it is the embedding', async () => {
  const tied = toyLlama({ config: { tie_word_embeddings: true } });
  const copied = toyLlama({ edit: (tensors) => [...tensors.slice(0, -1), { ...tensors[0], name: 'lm_head.weight' }] });
  assert.deepEqual(leftOutOf(await assertMatch(tied, copied)), ['lm_head.weight']);
  assert.deepEqual(faultsOf(await compared(q4, tied)), { 'output.weight': 'only-in-a' });
});

test('missing, surplus and misshapen tensors are findings, and the rest is still paired across dialects', async () => {
  const edit = (tensors) => [
    ...tensors.filter(({ name }) => !/1.mlp.up_proj|0.self_attn.k_proj/.test(name)),
    floatTensor('model.layers.0.self_attn.k_proj.weight', [2, 3], [1, 2, 3, 4, 5, 6]),
    floatTensor('stray', [0], []),
  ];
  assert.deepEqual(faultsOf(await compared(toyLlama({ edit }), q4)), {
    'model.layers.0.self_attn.k_proj.weight': 'shape',
    stray: 'only-in-a',
    'blk.1.ffn_up.weight': 'only-in-b',
  });
  const lacking = toyModel('qwen3Moe', { edit: (tensors) => tensors.filter(({ name }) => !/experts.1.up/.test(name)) });
  assert.deepEqual(faultsOf(await compared(toyModel('qwen3Moe'), lacking)), {
    'model.layers.0.mlp.experts.1.up_proj.weight': 'only-in-a',
  });
});

test('integers are compared as bytes, and equal NaN only warns', async () => {
  const raw = (name, dtype, values) => ({ name, dtype, shape: [values.length], data: Buffer.from(values.buffer) });
  const bag = (last, dtype) =>
    safetensorsWith([
      raw('changed', 'I32', Int32Array.of(2 ** 30, last)),
      raw('double', 'F64', Float64Array.of(1, 1 + last * 1e-12)),
      floatTensor('empty', [0, 4], []),
      floatTensor('nan', [3], [1, Number.NaN, -Infinity]),
      raw('retyped', dtype, Uint8Array.of(1)),
      raw('same', 'U8', Uint8Array.of(1, 2, 3)),
    ]);
  const result = await compared(bag(1, 'U8'), bag(2, 'I8'));
  assert.deepEqual(
    result.weights.map(({ status, cause }) => cause ?? status),
    ['bytes', 'close', 'identical', 'identical', 'type', 'identical'],
  );
  assert.deepEqual([result.config, result.tokenizer, warningCodes(result)], [null, null, ['non-finite']]);
});

test('settings and tokenizers are compared across formats', async () => {
  const folder = toyLlama({ written: { rope_theta: 500_000, hidden_act: 'gelu' } });
  const tokenizer = path.join(folder, 'tokenizer.json');
  fs.writeFileSync(tokenizer, fs.readFileSync(tokenizer, 'utf8').replace('"!"', '"!!"'));
  const result = await compared(folder, q4);
  assert.deepEqual(mattering(result.config), [
    ['rope.freq_base', 500_000, 10_000],
    ['hidden_act', 'gelu', 'silu'],
  ]);
  assert.deepEqual(mattering(result.tokenizer), [['tokenizer.ggml.tokens[33]', '!!', '!']]);
  assert.deepEqual([faultsOf(result), result.differs], [{}, true]);

  const unknown = (written) => toyLlama({ written: { model_type: 'novel', ...written } });
  const raw = await compared(unknown({}), unknown({ rms_norm_eps: 0.1, torch_dtype: 'float16' }));
  assert.deepEqual(mattering(raw.config), [['rms_norm_eps', 1e-5, 0.1]]);
  await refuses(compared(unknown({}), q4), 'unknown-architecture', /cannot be compared/);
});

test('SentencePiece scores may change, but not their order', async () => {
  const list = (key, type, items) =>
    Buffer.concat([string(`tokenizer.ggml.${key}`), u32(9), u32(type), u64(items.length), ...items]);
  const scored = (...scores) =>
    ggufWith({
      entries: [
        list('tokens', 8, ['a', 'aa', 'ab', 'ba', 'bb'].map(string)),
        list(
          'token_type',
          5,
          scores.map(() => u32(1)),
        ),
        list(
          'scores',
          6,
          scores.map((score) => Buffer.from(Float32Array.of(score).buffer)),
        ),
      ],
    });
  const original = scored(0, -1, -2, -2, -3);
  assert.deepEqual((await compared(original, scored(-50, 0, -9, -7, -20))).tokenizer, []);
  assert.deepEqual(mattering((await compared(original, scored(0, -2, -1, -2, -3))).tokenizer), [
    ['tokenizer.ggml.scores[2]', -2, -1],
  ]);
});

test('a tolerance replaces what the encodings explain', async () => {
  const tuned = toyLlama({ edit: changing(/0.mlp.up/, withNoise(0.02)) });
  assert.equal((await compared(llama, tuned, { tolerance: 0.03 })).differs, false);
  assert.equal((await compared(llama, q4, { tolerance: 0.03 })).differs, true);
  await refuses(diff(llama, q4, { tolerance: -1 }), 'usage', /--tolerance/);
});

test('the command is short when all is well, and folds layers and exits with 1 when not', async () => {
  const damaged = toyLlama({ edit: changing(/q_proj/, rotary(64)) });
  const [sound, faulty, bad] = await Promise.all(
    [
      [llama, q4],
      [damaged, q4],
      [llama, q4, '--tolerance', 'a', '--json'],
    ].map((words) => commandLine(['diff', ...words, '--threads', '1'])),
  );
  assert.equal(sound.status, 0);
  assert.match(
    sound.stdout,
    /^Weights: 5 identical, 16 close\. Config: the same\. Tokenizer: the same\.\n.*\nThe models match\.\n$/,
  );
  assert.equal(faulty.status, 1);
  assert.match(
    faulty.stdout,
    /\nmodel\.layers\.\{0-1\}\.self_attn\.q_proj\.weight +different +140% +\d+% +permuted-heads: A interleaves/,
  );
  assert.deepEqual([bad.status, JSON.parse(bad.stdout).error.code], [2, 'usage']);
});

test('a remote model gives the result of its local copy, and is read once', async (context) => {
  const config = { vocab_size: 5000 };
  const [sound, damaged] = [
    toyLlama({ config }),
    toyLlama({ config, shards: 2, edit: changing(/0.*k_proj/, rotary(64)) }),
  ];
  const hub = await startHub(damaged);
  context.after(() => hub.close());
  const env = isolatedEnvironment({ HF_ENDPOINT: hub.url });
  const { status, stdout } = await commandLine(['diff', sound, 'hf://acme/tiny', '--json'], { env });
  assert.equal(status, 1);
  assert.deepEqual(JSON.parse(stdout).weights, (await compared(sound, damaged)).weights);
  const stored = fs.readdirSync(damaged).reduce((sum, name) => sum + fs.statSync(path.join(damaged, name)).size, 0);
  const sent = hub.requests.reduce((sum, { bytesSent = 0 }) => sum + bytesSent, 0);
  assert.ok(sent < 1.05 * stored, `${sent} bytes sent of ${stored}`);
});
