// The expected keys are those of gguf-py, which conformance/gguf-metadata.test.js asks about many more cases.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { sourceNameOf } from '../../../dist/formats/gguf/general.js';
import { convert, fit, verify } from '../../../dist/index.js';
import { refuses, warningCodes } from '../../support/command.js';
import { keysUnder, modelWith } from '../../support/described.js';
import { fileHash, floatTensor, toGguf, toyLlama } from '../../support/models.js';
import { scratchPath } from '../../support/scratch.js';
import { assertSound } from '../../support/verify.js';

const ONE_THREAD = { threads: 1 };
const CARD = `---
license: [mit, apache-2.0]
base_model: acme/tiny-base-v2
datasets:
- https://example.com/corpus
language:
- en
- no
tags:
\t- chat
pipeline_tag: text-generation
---
# Tiny
`;
const source = modelWith({ 'README.md': CARD }, { name: 'Tiny-64K-Instruct-v0.1' });
const converted = await toGguf(source, ONE_THREAD);

test("a GGUF has the model's own name, licence, origins, tags and languages", async () => {
  const { file_type, quantization_version, ...general } = await keysUnder('general.', converted.file);
  assert.deepEqual(converted.warnings, []);
  assert.deepEqual(general, {
    architecture: 'llama',
    type: 'model',
    name: 'Tiny 64K Instruct v0.1',
    version: 'v0.1',
    finetune: 'Instruct',
    basename: 'Tiny',
    size_label: '64K',
    license: 'mit,apache-2.0',
    'base_model.count': 1,
    'base_model.0.name': 'Tiny Base v2',
    'base_model.0.version': 'v2',
    'base_model.0.organization': 'Acme',
    'base_model.0.repo_url': 'https://huggingface.co/acme/tiny-base-v2',
    'dataset.count': 1,
    'dataset.0.repo_url': 'https://example.com/corpus',
    tags: ['chat', 'text-generation'],
    languages: ['en', 'no'],
  });
});

test('they come back as a card, which gives the same GGUF again', async () => {
  const folder = scratchPath('back');
  await convert(converted.file, folder, ONE_THREAD);
  assert.match(fs.readFileSync(path.join(folder, 'README.md'), 'utf8'), /^base_model:\n +- acme\/tiny-base-v2$/m);
  assert.equal(fileHash((await toGguf(folder, ONE_THREAD)).file), fileHash(converted.file));
});

test('a card as Windows saves it reads like a clean one, and a renamed source replays', async () => {
  const saved = Buffer.from(`\ufeff${CARD.replaceAll('\n', '\r\n')}`, 'utf16le');
  const copy = modelWith({ 'readme.md': saved }, { name: path.basename(source) });
  assert.equal(fileHash((await toGguf(copy, ONE_THREAD)).file), fileHash(converted.file));
  const renamed = scratchPath('Other-7B-chat');
  fs.renameSync(copy, renamed);
  assertSound(await verify(converted.file, { ...ONE_THREAD, source: renamed }));
  const named = await Promise.all([source, renamed].map((each) => toGguf(each, { ...ONE_THREAD, name: 'Mine' })));
  assert.equal(fileHash(named[0].file), fileHash(named[1].file), 'with a name, nothing comes from the path');
});

test('no card stops a conversion', async () => {
  const cards = [
    ['---\nlicense: [mit\n---\n', ['model-card']],
    ['---\nOnly a heading\n---\n', ['model-card']],
    ['---\nlicense: {a: 1}\nname: ~\ntags: [[1], 2, {}]\nbase_model: [3, null]\n---\n', []],
  ];
  for (const [card, codes] of cards) {
    assert.deepEqual(warningCodes(await toGguf(modelWith({ 'README.md': card }), { dryRun: true })), codes);
  }
});

test('a remote or cached source is named after its repository, not its revision', () => {
  const folders = [
    { origin: `hf://acme/Tiny-1B@${'c'.repeat(40)}` },
    { origin: 'hf://acme/many@main/Tiny-1B' },
    { origin: 'https://mirror.example/acme/Tiny-1B/resolve/main/' },
    { origin: 'https://example.com/models/Tiny%2D1B/' },
    { origin: 'c0ffee', path: path.resolve('hub/models--acme--Tiny-1B/snapshots/c0ffee') },
  ];
  assert.deepEqual([...new Set(folders.map(sourceNameOf))], ['Tiny-1B']);
  assert.equal(sourceNameOf({ origin: 'https://example.com/' }), '');
});

test('fit counts these bytes', async () => {
  const folder = modelWith(
    { 'README.md': `---\ndescription: ${'long '.repeat(2000)}\n---\n` },
    { name: 'A-1B-b'.repeat(9) },
  );
  const fitted = await fit(folder, { ...ONE_THREAD, size: 70_000 });
  const { file } = await toGguf(folder, { ...ONE_THREAD, fit: 70_000 });
  assert.equal(fs.statSync(file).size, fitted.bytes);
  assert.ok(fitted.bytes <= 70_000);
});

test('the pooling type is written, and what GGUF cannot hold of an embedding model is named', async () => {
  const modulesOf = (...kinds) =>
    kinds.map((kind, index) => ({ path: `${index}_${kind}`, type: `sentence_transformers.models.${kind}` }));
  const withPooling = (config, ...more) =>
    modelWith({ 'modules.json': modulesOf('Transformer', 'Pooling', ...more), '1_Pooling/config.json': config });
  const last = await toGguf(
    withPooling({ pooling_mode_mean_tokens: false, pooling_mode_lasttoken: true }, 'Normalize'),
  );
  assert.deepEqual([(await keysUnder('llama.', last.file)).pooling_type, last.warnings], [3, []]);
  const lossy = [
    [withPooling({ pooling_mode: 'mean' }, 'Dense'), /2_Dense/],
    [withPooling({ pooling_mode_mean_tokens: true, pooling_mode_max_tokens: true }), /max_tokens/],
    [modelWith({ 'modules.json': modulesOf('Transformer', 'Pooling') }), /1_Pooling\/config.json/],
  ];
  for (const [folder, named] of lossy) {
    const { warnings } = await toGguf(folder, { dryRun: true });
    assert.deepEqual(warningCodes({ warnings }), ['embedding-module']);
    assert.match(warnings[0].message, named);
  }
});

test('a reward model is not written as a language model', async () => {
  const folder = toyLlama({
    config: { architectures: ['LlamaForSequenceClassification'], tie_word_embeddings: true },
    edit: (tensors) => [...tensors, floatTensor('score.weight', [1, 256], Array(256).fill(1))],
  });
  await refuses(toGguf(folder), 'unexpected-tensor', /reward model/, /score\.weight/);
});
