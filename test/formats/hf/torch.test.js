import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { cast, inspect, pack } from '../../../dist/index.js';
import { refuses, warningCodes } from '../../support/command.js';
import { folderWith, hubForTest } from '../../support/hub-server.js';
import { toFolder, toyExperts } from '../../support/mlx.js';
import { fileHash, fingerprints, toGguf, toyLlama } from '../../support/models.js';
import { scratchPath } from '../../support/scratch.js';
import { asTorchFolder, tensorLines, VECTORS, vectorBytes } from '../../support/torch.js';

const WEIGHTS = vectorBytes('nested.pt');
const STUB = `version https://git-lfs.github.com/spec/v1\noid sha256:${'0'.repeat(64)}\nsize 12345\n`;
const filesRead = async (files) => (await inspect(folderWith(files))).files.map(({ name }) => name);
const filesOf = (folder) =>
  Object.fromEntries(fs.readdirSync(folder).map((name) => [name, fs.readFileSync(path.join(folder, name))]));

/** Stores each BF16 matrix by columns, as a transposed view is saved. */
function byColumns(tensors) {
  for (const tensor of Object.values(tensors)) {
    if (tensor.shape.length !== 2 || tensor.dtype !== 'BF16') continue;
    const [rows, columns] = tensor.shape;
    const values = new Uint16Array(new Uint8Array(tensor.data).buffer);
    const stored = values.map((_, at) => values[(at % rows) * columns + Math.floor(at / rows)]);
    Object.assign(tensor, { data: Buffer.from(stored.buffer), strides: [1, rows] });
  }
  return tensors;
}

const original = toyLlama();
const sharded = await asTorchFolder(original, { shards: 2, edit: byColumns });

test('strided PyTorch shards convert to every target as their safetensors do', async () => {
  for (const options of [{}, { type: 'f16' }, { type: 'mlx-4bit' }]) {
    const [ours, usual] = [await toFolder(sharded, options), await toFolder(original, options)];
    assert.deepEqual(await fingerprints(ours.folder), await fingerprints(usual.folder));
    assert.deepEqual(fs.readdirSync(ours.folder), fs.readdirSync(usual.folder));
  }
  const [ours, usual] = [await toGguf(sharded, { type: 'q8_0' }), await toGguf(original, { type: 'q8_0' })];
  assert.equal(fileHash(ours.file), fileHash(usual.file));
});

test('pack reads PyTorch files, and cast points to convert', async () => {
  const experts = toyExperts();
  const ours = await toFolder(await asTorchFolder(experts, { edit: byColumns }), { type: 'mlx-4bit' }, pack);
  const usual = await toFolder(experts, { type: 'mlx-4bit' }, pack);
  // The manifest has the source's path.
  const hashes = ({ receipt }) =>
    receipt.files.filter(({ name }) => name !== 'model_weights.json').map(({ name, sha256 }) => [name, sha256]);
  assert.deepEqual(hashes(ours), hashes(usual));
  await refuses(cast(sharded, scratchPath('out')), 'usage', /convert --type/);
});

test('a head is left out only if the config ties it and it shares the embedding', async () => {
  const headOf = async (tied, head) => {
    const edit = (tensors) => ({ ...tensors, 'lm_head.weight': head(tensors['model.embed_tokens.weight']) });
    const result = await toFolder(await asTorchFolder(toyLlama({ config: { tie_word_embeddings: tied } }), { edit }));
    return ['lm_head.weight' in (await fingerprints(result.folder)), warningCodes(result)];
  };
  const copy = (embedding) => ({ ...embedding, data: Buffer.from(embedding.data) });
  assert.deepEqual(await headOf(true, (embedding) => embedding), [false, ['tied-head']]);
  assert.deepEqual(await headOf(false, (embedding) => embedding), [true, []]);
  assert.equal((await headOf(true, copy))[0], true);
});

test('the index must agree with its shards, which must all be there', async () => {
  const files = filesOf(sharded);
  const { 'pytorch_model-00002-of-00002.bin': _second, ...short } = files;
  await refuses(inspect(folderWith(short)), 'missing-shard', /pytorch_model-00002-of-00002\.bin/);
  await refuses(inspect(folderWith({ ...files, 'pytorch_model-00002-of-00002.bin': STUB })), 'lfs-pointer', /00002-of/);
  const { 'pytorch_model.bin.index.json': indexText, ...unindexed } = files;
  const index = JSON.parse(indexText);
  index.weight_map.ghost = 'pytorch_model-00001-of-00002.bin';
  const haunted = { ...files, 'pytorch_model.bin.index.json': JSON.stringify(index) };
  await refuses(inspect(folderWith(haunted)), 'index-mismatch', /ghost/);
  assert.equal((await filesRead(unindexed)).length, 2);
  assert.deepEqual(await filesRead({ 'pytorch_model.bin.index.json': indexText, 'pytorch_model.bin': WEIGHTS }), [
    'pytorch_model.bin',
  ]);
});

test('safetensors win over PyTorch files, and the model over what a trainer left', async () => {
  const strangers = { 'training_args.bin': WEIGHTS, 'optimizer.pt': WEIGHTS, 'rng_state_0.pth': WEIGHTS };
  assert.deepEqual(await filesRead({ ...filesOf(original), 'pytorch_model.bin': WEIGHTS }), ['model.safetensors']);
  assert.deepEqual(await filesRead({ ...strangers, 'best.PT': WEIGHTS, 'vocab.bin': 'some other format' }), [
    'best.PT',
  ]);
  const { warnings } = await inspect(folderWith({ ...strangers, 'pytorch_model.bin': WEIGHTS, 'ema.pt': WEIGHTS }));
  assert.match(
    warnings.find(({ code }) => code === 'ignored-files').message,
    /Read pytorch_model\.bin, and passed over ema\.pt, optimizer\.pt, rng_state_0\.pth and training_args\.bin/,
  );
  await refuses(filesRead({ 'best.pt': WEIGHTS, 'last.pt': WEIGHTS }), 'ambiguous-source', /best\.pt and last\.pt/);
  await refuses(filesRead(strangers), 'unsupported', /optimizer\.pt/);
});

test('tensor-parallel parts are never merged', async () => {
  const folder = folderWith({ 'consolidated.00.pth': WEIGHTS, 'consolidated.01.pth': WEIGHTS });
  await refuses(inspect(folder), 'unsupported', /split across GPUs/, /consolidated\.01\.pth/);
  assert.ok(warningCodes(await inspect(path.join(folder, 'consolidated.00.pth'))).includes('single-shard'));
  assert.ok(!warningCodes(await inspect(folderWith({ 'consolidated.00.pth': WEIGHTS }))).includes('single-shard'));
});

test('shards on the Hub, or below a URL without a listing, give the bytes of their local copy', async (context) => {
  const { hub } = await hubForTest(context, filesOf(sharded));
  const expected = await fingerprints(original);
  for (const source of ['hf://acme/tiny', hub.filesUrl]) {
    assert.deepEqual(await fingerprints((await toFolder(source)).folder), expected);
  }
});

test('remote views are read in both formats', async (context) => {
  const names = ['views.pt', 'views-legacy.pt'];
  await hubForTest(context, Object.fromEntries(names.map((name) => [name, vectorBytes(name)])));
  for (const name of names) assert.deepEqual(await tensorLines(`hf://acme/tiny/${name}`), VECTORS[name].tensors);
});
