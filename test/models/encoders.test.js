// families.test.js holds each family to llama.cpp's converter. These are the ways back, and what is refused or named.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { diff, inspect, verify } from '../../dist/index.js';
import { refuses, warningCodes } from '../support/command.js';
import { keysUnder } from '../support/described.js';
import { jsonIn, toFolder } from '../support/mlx.js';
import { fingerprints, floatTensor, readTensors, toGguf } from '../support/models.js';
import { scratchFile, scratchPath } from '../support/scratch.js';
import { modelOf, readVector } from '../vectors/families/index.js';

const ONE_THREAD = { threads: 1 };
const DRY_RUN = { ...ONE_THREAD, dryRun: true };

/** The model of a vector, with other keys of config.json, other side files or other tensors. */
function changed(name, { config, files, edit } = {}) {
  const vector = readVector(name);
  return modelOf({ ...vector, config: { ...vector.config, ...config }, files: { ...vector.files, ...files } }, edit);
}

const renaming = (rename) => (tensors) => tensors.map((tensor) => ({ ...tensor, name: rename(tensor.name) }));
const messageOf = ({ warnings }, code) =>
  warnings.flatMap((warning) => (warning.code === code ? warning.message : [])).join('\n');

async function thereAndBack(source, options) {
  const { file } = await toGguf(source, { ...ONE_THREAD, ...options });
  return { file, ...(await toFolder(file, { ...ONE_THREAD, to: 'hf' })) };
}

const CLASSES = {
  bert_reranker: 'BertForSequenceClassification',
  xlm_roberta_reranker: 'RobertaForSequenceClassification',
  distilbert: 'DistilBertModel',
  modernbert_reranker: 'ModernBertForSequenceClassification',
  nomic_bert: 'NomicBertModel',
  embedding_gemma: 'Gemma3TextModel',
  qwen3_reranker: 'Qwen3ForSequenceClassification',
};

for (const [name, className] of Object.entries(CLASSES)) {
  test(`${name} comes back from GGUF, and diff finds it the same`, async () => {
    const source = changed(name);
    const { file, folder, warnings } = await thereAndBack(source);
    assert.deepEqual(jsonIn(folder, 'config.json').architectures, [className]);
    assert.equal(messageOf({ warnings }, 'setting-ignored'), '');
    for (const output of [file, folder]) assert.equal((await diff(source, output, ONE_THREAD)).differs, false);
  });
}

describe('BERT', () => {
  test('is read with a prefix, with gamma and beta, and beside what it does not use', async () => {
    const spelled = (name) => `bert.${name.replace('Norm.weight', 'Norm.gamma').replace('Norm.bias', 'Norm.beta')}`;
    const unused = ['bert.embeddings.position_ids', 'cls.predictions.bias'].map((name) => floatTensor(name, [1], [0]));
    const published = changed('bert', { edit: (tensors) => [...renaming(spelled)(tensors), ...unused] });
    const { file, dropped } = await toGguf(published, ONE_THREAD);
    assert.deepEqual(await fingerprints(file), await fingerprints((await toGguf(changed('bert'), ONE_THREAD)).file));
    assert.deepEqual(dropped.map(({ name }) => name).sort(), [
      'bert.embeddings.position_ids',
      'bert.pooler.dense.bias',
      'bert.pooler.dense.weight',
      'cls.predictions.bias',
    ]);
  });

  test('a classifier has its labels, and a warning for the token types of pairs', async () => {
    const result = await toGguf(changed('bert_reranker', { config: { id2label: { 0: 'fit' } } }), ONE_THREAD);
    assert.match(messageOf(result, 'setting-ignored'), /type 0/);
    const { folder } = await toFolder(result.file, { ...ONE_THREAD, to: 'hf' });
    assert.deepEqual(jsonIn(folder, 'config.json').id2label, { 0: 'fit' });
  });

  test('for bitsandbytes, the layers that stay floats are listed', async () => {
    const { folder } = await toFolder(changed('xlm_roberta_reranker'), { ...ONE_THREAD, type: 'bnb-nf4' });
    assert.ok(jsonIn(folder, 'config.json').quantization_config.llm_int8_skip_modules.includes('classifier.dense'));
  });

  test("a classifier's GGUF without its pooler does not become a folder", async () => {
    const { file } = await toGguf(changed('bert_reranker'), ONE_THREAD);
    const map = scratchFile('map.yaml', 'version: 1\nsteps:\n  - drop: [cls.weight, cls.bias]\n');
    const lacking = await toGguf(file, { ...ONE_THREAD, map });
    await refuses(toFolder(lacking.file, { ...DRY_RUN, to: 'hf' }), 'missing-tensor', /pooler/);
  });
});

test('what llama.cpp or mlx-lm would run otherwise is refused', async () => {
  const CASES = [
    ['bert_reranker', { architectures: ['BertForTokenClassification'] }, 'unexpected-tensor', /TokenClassification/],
    ['bert', { position_embedding_type: 'relative_key' }, 'unsupported', /relative_key/],
    ['bert', { is_decoder: true }, 'unsupported', /is_decoder/],
    ['bert', { model_type: 'mpnet' }, 'unknown-architecture', /MPNet/],
    ['xlm_roberta', { pad_token_id: 200 }, 'bad-config', /pad_token_id/],
    ['modernbert_reranker', { classifier_bias: true }, 'unsupported', /classifier_bias/],
    ['modernbert_reranker', { classifier_activation: 'relu' }, 'unsupported', /relu/],
    ['nomic_bert', { moe_every_n_layers: 2, activation_function: 'gelu' }, 'unsupported', /with experts/],
  ];
  for (const [name, config, code, named] of CASES)
    await refuses(toGguf(changed(name, { config }), DRY_RUN), code, named);
  await refuses(toFolder(changed('bert'), { ...DRY_RUN, to: 'mlx' }), 'unsupported', /mlx-lm cannot run BERT/);
});

test('a model on whose layers llama.cpp would abort gets a warning', async () => {
  for (const type of ['sliding_attention', 'full_attention']) {
    const source = changed('embedding_gemma', { config: { layer_types: Array(6).fill(type) } });
    assert.deepEqual(warningCodes(await toGguf(source, DRY_RUN)), ['layer-types']);
  }
});

test("nomic-bert is read with its makers' settings alone", async () => {
  const { config, gguf } = readVector('nomic_bert');
  const OLD_KEYS = { hidden_size: 'n_embd', intermediate_size: 'n_inner', num_hidden_layers: 'n_layer' };
  const older = Object.entries({ ...OLD_KEYS, num_attention_heads: 'n_head' }).flatMap(([key, old]) => [
    [key, undefined],
    [old, config[key]],
  ]);
  const absent = { max_position_embeddings: undefined, rope_parameters: undefined, rotary_emb_base: 500 };
  const { file } = await toGguf(changed('nomic_bert', { config: { ...Object.fromEntries(older), ...absent } }));
  const keys = await keysUnder('nomic-bert.', file);
  for (const key of ['block_count', 'context_length', 'attention.head_count'])
    assert.equal(keys[key], gguf.settings[key]);
  assert.equal(keys['rope.freq_base'], 500);
});

describe("sentence-transformers' modules", () => {
  const { files } = readVector('embedding_gemma');

  test('come back, with each dense layer in its folder', async () => {
    const source = changed('embedding_gemma');
    const { folder } = await thereAndBack(source);
    for (const [name, content] of Object.entries(files)) assert.deepEqual(jsonIn(folder, name), content);
    for (const module of ['2_Dense', '3_Dense']) {
      const [before, after] = [source, folder].map((each) => path.join(each, module, 'model.safetensors'));
      assert.deepEqual(await fingerprints(after), await fingerprints(before));
    }
    assert.deepEqual((await verify(folder, ONE_THREAD)).findings, []);
  });

  test('a dense layer that llama.cpp cannot apply is named, and diff finds it missing', async () => {
    const withTanh = { ...files['2_Dense/config.json'], activation_function: 'torch.nn.modules.activation.Tanh' };
    for (const source of [
      changed('embedding_gemma', { files: { '2_Dense/config.json': withTanh } }),
      changed('bert', { files }),
    ]) {
      const result = await toGguf(source, ONE_THREAD);
      assert.match(messageOf(result, 'embedding-module'), /2_Dense.*3_Dense/);
      assert.equal((await diff(source, result.file, ONE_THREAD)).differs, true);
    }
  });

  test('one without its weights is refused', async () => {
    const source = changed('embedding_gemma');
    fs.rmSync(path.join(source, '3_Dense/model.safetensors'));
    await refuses(toGguf(source, DRY_RUN), 'missing-tensor', /3_Dense/);
  });

  test('prompts and limits are left to the caller, who is told', async () => {
    const files = {
      'config_sentence_transformers.json': { prompts: { query: 'query: ', document: '' } },
      'sentence_bert_config.json': '\ufeff{\r\n"max_seq_length": 100}',
    };
    const message = messageOf(await toGguf(changed('bert', { files }), DRY_RUN), 'embedding-setting');
    assert.match(message, /prompts query = "query: ", which.*\n.*at 100 tokens/);
  });
});

describe('Qwen3 Reranker', () => {
  const untitled = { 'README.md': '# Qwen3\n\nSee also Qwen3-Reranker.\n' };
  const plannedHead = async (source, options) => {
    const { files } = await toGguf(source, { ...DRY_RUN, ...options });
    return files[0].tensors.find(({ name }) => name.includes('output.weight') && !name.startsWith('blk')).name;
  };

  test('is told from a plain Qwen3 by its title or its name', async () => {
    const plain = changed('qwen3_reranker', { files: untitled });
    assert.equal(await plannedHead(plain), 'output.weight');
    assert.equal(await plannedHead(plain, { name: 'My Qwen3 Reranker' }), 'cls.output.weight');
    const renamed = scratchPath('Qwen3-Reranker-4B');
    fs.renameSync(plain, renamed);
    assert.equal(await plannedHead(renamed), 'cls.output.weight');
  });

  test('takes the rows of the tokens that sentence-transformers names, and gets a rerank template', async () => {
    const files = {
      ...untitled,
      'modules.json': [{ path: '1_LogitScore', type: 'sentence_transformers.cross_encoder.modules.LogitScore' }],
      '1_LogitScore/config.json': { true_token_id: 9, false_token_id: 4 },
    };
    const source = changed('qwen3_reranker', { files });
    const result = await toGguf(source, ONE_THREAD);
    const { data } = (await readTensors(source))['lm_head.weight'];
    const row = (id) => data.subarray(id * 128, (id + 1) * 128);
    const head = (await readTensors(result.file))['cls.output.weight'];
    assert.deepEqual(Buffer.from(head.data), Buffer.concat([row(9), row(4)]));
    assert.ok(!warningCodes(result).includes('embedding-module'));
    assert.match((await inspect(result.file)).metadata['tokenizer.chat_template.rerank'], /^<\|im_start\|>system/);
  });

  test('replays as a language model where an earlier release wrote it as one', async () => {
    const source = changed('qwen3_reranker', { files: untitled });
    const { file } = await toGguf(source, { ...ONE_THREAD, name: 'model' });
    fs.writeFileSync(path.join(source, 'README.md'), '# Qwen3-Reranker-0.6B\n');
    const replayed = async () => (await verify(file, { ...ONE_THREAD, source })).findings;
    assert.notDeepEqual(await replayed(), []);
    const receipt = `${file}.receipt.json`;
    fs.writeFileSync(receipt, JSON.stringify({ ...JSON.parse(fs.readFileSync(receipt)), weightsmithVersion: '0.1.0' }));
    assert.deepEqual(await replayed(), []);
  });

  test('is refused if its tokenizer cannot answer', async () => {
    const source = changed('qwen3_reranker', { files: { 'added_tokens.json': {} } });
    await refuses(toGguf(source, DRY_RUN), 'bad-tokenizer', /"yes"/);
  });
});
