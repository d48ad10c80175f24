import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { convert, diff, editMetadata } from '../../../dist/index.js';
import { warningCodes } from '../../support/command.js';
import { faultsOf } from '../../support/diff.js';
import { toFolder } from '../../support/mlx.js';
import { floatTensor, toGguf, toyLlama } from '../../support/models.js';
import { scratchPath } from '../../support/scratch.js';
import { copyOf } from '../../support/verify.js';
import { toyModel } from '../../vectors/architectures/cases.js';
import { sentencePiece } from '../../vectors/tokenizers/cases.js';

const ONE_THREAD = { threads: 1 };
const SMALL = { num_hidden_layers: 1, hidden_size: 64, intermediate_size: 64 };

/** A copy in which each file gains these keys, or has this text or list. */
function edited(folder, files) {
  const copy = copyOf(folder);
  for (const [name, change] of Object.entries(files)) {
    const file = path.join(copy, name);
    fs.mkdirSync(path.dirname(file), { recursive: true });
    const merged = () => ({ ...(fs.existsSync(file) && JSON.parse(fs.readFileSync(file))), ...change });
    const isWhole = typeof change === 'string' || Buffer.isBuffer(change);
    fs.writeFileSync(file, isWhole ? change : JSON.stringify(Array.isArray(change) ? change : merged()));
  }
  return copy;
}

async function differingKeys(a, b) {
  const result = await diff(a, b, ONE_THREAD);
  const keys = [...result.config, ...result.tokenizer].filter(({ matters }) => matters).map(({ key }) => key);
  assert.deepEqual([faultsOf(result), result.differs], [{}, keys.length > 0]);
  return keys.sort();
}

const generation = { do_sample: true, temperature: 0.6, top_p: 0.9, eos_token_id: [299, 7], max_new_tokens: 99 };
const pooling = (mode) => ({
  'modules.json': [{ path: '1_Pooling', type: 'sentence_transformers.models.Pooling' }],
  '1_Pooling/config.json': { pooling_mode: mode },
});
const model = edited(toyModel('mixtral', { settings: { num_hidden_layers: 1 } }), {
  'generation_config.json': generation,
  'chat_template.jinja': '{{ messages }}',
});
const gguf = (await toGguf(model, ONE_THREAD)).file;
const { added_tokens } = JSON.parse(fs.readFileSync(path.join(model, 'tokenizer.json')));

test('between folders, each change to behaviour is named, and no other', async () => {
  const changed = edited(model, {
    ...pooling('mean'),
    'config.json': {
      eos_token_id: 5,
      sliding_window: 4096,
      residual_scale: 2,
      attention_dropout: 0.1,
      use_cache: false,
    },
    'generation_config.json': { temperature: 0.7, top_k: 50, max_new_tokens: 9, no_repeat_ngram_size: 2 },
    'tokenizer.json': {
      normalizer: { type: 'NFC' },
      pre_tokenizer: { type: 'ByteLevel', add_prefix_space: true },
      decoder: { type: 'Fuse' },
      added_tokens: added_tokens.map((token) => ({ ...token, lstrip: true })),
    },
    'tokenizer_config.json': { split_special_tokens: true, padding_side: 'left', add_prefix_space: false },
    'additional_chat_templates/rag.jinja': '{{ documents }}',
  });
  assert.deepEqual(await differingKeys(model, changed), [
    '1_Pooling/config.json',
    'add_prefix_space',
    'added_tokens[<|endoftext|>].lstrip',
    'attention.sliding_window',
    'decoder',
    'eos_token_id',
    'general.sampling.temp',
    'generation.max_new_tokens',
    'generation.no_repeat_ngram_size',
    'modules.json',
    'normalizer',
    'residual_scale',
    'tokenizer.chat_template.rag',
    'tokenizer_config.split_special_tokens',
  ]);
  const moreStops = edited(model, { 'generation_config.json': { eos_token_id: [7, 299, 8] } });
  assert.deepEqual(await differingKeys(model, moreStops), ['generation.eos_token_id']);
  assert.deepEqual(await differingKeys(edited(model, pooling('mean')), edited(model, pooling('cls'))), [
    '1_Pooling/config.json: pooling_mode',
  ]);
});

test('a model matches its conversions, and the folder made from its GGUF', async () => {
  const rebuilt = (await toFolder(gguf, ONE_THREAD)).folder;
  for (const [a, b] of [
    [model, gguf],
    [gguf, rebuilt],
    [rebuilt, model],
  ]) {
    assert.deepEqual(await differingKeys(a, b), []);
  }
});

test('against a GGUF, so are stop tokens, sampling, pooling and what llama.cpp would drop', async () => {
  const changed = edited(model, {
    ...pooling('mean'),
    'config.json': { sliding_window: 8, residual_scale: 2 },
    'generation_config.json': { top_p: 0.5, eos_token_id: [299, 8] },
    'tokenizer.json': { normalizer: { type: 'Lowercase' } },
    'tokenizer_config.json': { add_prefix_space: true },
  });
  assert.deepEqual(await differingKeys(changed, gguf), [
    'add_prefix_space',
    'attention.sliding_window',
    'general.sampling.top_p',
    'normalizer',
    'pooling_type',
    'stop tokens',
  ]);
  const unknown = await diff(edited(model, { 'config.json': { residual_scale: 2 } }), gguf, ONE_THREAD);
  assert.deepEqual([unknown.differs, warningCodes(unknown)], [false, ['not-compared']]);
});

test('between GGUFs, a key that only one has counts unless it describes the model or is the default', async () => {
  const output = scratchPath('edited.gguf');
  const set = (key, value, type) => ({ set: key, value, type });
  const changes = [
    set('general.author', 'someone'),
    set('llama.attention.causal', 'true', 'bool'),
    set('llama.attention.scale', '0.5', 'float32'),
    set('prism.hadamard.version', '1', 'uint32'),
    set('general.sampling.top_k', '50'),
    set('tokenizer.ggml.add_eos_token', 'true', 'bool'),
  ];
  await editMetadata(gguf, changes, { output });
  assert.deepEqual(await differingKeys(gguf, output), [
    'attention.scale',
    'general.sampling.top_k',
    'prism.hadamard.version',
    'tokenizer.ggml.add_eos_token',
  ]);
});

test("a SentencePiece GGUF matches its folder, although <unk>'s type changes", async () => {
  const folder = edited(toyLlama({ config: { ...SMALL, vocab_size: 320 } }), {
    'tokenizer.model': sentencePiece().files['tokenizer.model'],
  });
  for (const name of ['tokenizer.json', 'tokenizer_config.json']) fs.rmSync(path.join(folder, name));
  const { file } = await toGguf(folder, ONE_THREAD);
  assert.deepEqual(await differingKeys(file, (await toFolder(file, ONE_THREAD)).folder), []);
});

test('without a table, a key that only one side has counts unless another version saved it', async () => {
  const novel = toyLlama({ config: SMALL, written: { model_type: 'novel', rope_theta: 5 } });
  assert.deepEqual(await differingKeys(novel, edited(novel, { 'config.json': { window: 8 } })), ['window']);
  const rope_parameters = { rope_type: 'default', rope_theta: 5 };
  const resaved = { transformers_version: '5.99', window: 8, rope_theta: undefined, rope_parameters };
  assert.deepEqual(await differingKeys(novel, edited(novel, { 'config.json': resaved })), []);
});

test('a tensor that a conversion drops by design is no fault, and a trained head under a tied config is', async () => {
  const extra = (tensors) => [...tensors, floatTensor('model.layers.0.mlp.up_proj.bias', [64], new Array(64).fill(0))];
  const biased = toyLlama({ config: SMALL, edit: extra });
  const output = scratchPath('mlx');
  await convert(biased, output, { to: 'mlx', ...ONE_THREAD });
  assert.deepEqual(await differingKeys(biased, output), []);

  const tied = { config: SMALL, written: { tie_word_embeddings: true } };
  const headless = toyLlama({ ...tied, edit: (tensors) => tensors.slice(0, -1) });
  assert.deepEqual(faultsOf(await diff(toyLlama(tied), headless, ONE_THREAD)), { 'lm_head.weight': 'only-in-a' });
});

test('biases that the config does not ask for are no fault, whether its GGUF keeps them as zeros or drops them', async () => {
  const name = 'model.layers.0.self_attn.q_proj.bias';
  for (const [value, status] of [
    [0, 'identical'],
    [1, 'only-in-a'],
  ]) {
    const bias = floatTensor(name, [64], new Array(64).fill(value));
    const folder = toyLlama({ config: SMALL, edit: (tensors) => [...tensors, bias] });
    const { file } = await toGguf(folder, ONE_THREAD);
    const { differs, weights } = await diff(folder, file, ONE_THREAD);
    assert.deepEqual([differs, weights.find((weight) => weight.name === name).status], [false, status]);
    assert.deepEqual(await differingKeys(file, folder), []);
  }
});
