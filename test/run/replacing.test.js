// What --force replaces, and what it leaves.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { cast, convert, editMetadata, join, pack, verify } from '../../dist/index.js';
import { refuses, warningCodes } from '../support/command.js';
import { addFiles, outputHashes, tinyModel, USER_FILES } from '../support/long-jobs.js';
import { toyExperts } from '../support/mlx.js';
import { fileHash, toyLlama } from '../support/models.js';
import { scratchFile, scratchFolder, scratchPath } from '../support/scratch.js';

const needsLinks = { skip: process.platform === 'win32' && 'links need a privilege' };
const source = addFiles(tinyModel(4), { 'README.md': 'card' });
const SHARDS = { maxShardSize: 1100 };
const FORCE = { type: 'f32', force: true };
const textIn = (...names) => fs.readFileSync(path.join(...names), 'utf8');
const namesIn = (folder) => fs.readdirSync(folder).sort();

async function written(options, name = 'out', from = source) {
  const destination = scratchPath(name);
  await convert(from, destination, options);
  return destination;
}

function editReceipt(file, edit) {
  const receipt = JSON.parse(textIn(file));
  edit(receipt);
  fs.writeFileSync(file, JSON.stringify(receipt));
}

describe("a folder keeps the user's files, its mode and its inode", () => {
  async function joined(from, destination, options) {
    for (const index of [1, 2]) await convert(from, destination, { ...SHARDS, part: { index, count: 2 } });
    return join(destination, options);
  }
  const CASES = [
    ['convert', convert, source, {}],
    ['cast', cast, source, {}],
    ['join', joined, source, {}],
    ['pack', pack, toyExperts(), { type: 'mlx-4bit' }],
  ];
  for (const [title, job, from, options] of CASES) {
    test(title, async () => {
      const folder = addFiles(await written({ maxShardSize: 600 }), USER_FILES);
      fs.chmodSync(folder, 0o750);
      const before = fs.statSync(folder);
      const { receipt, warnings } = await job(from, folder, { ...options, force: true });
      const { ino, mode } = fs.statSync(folder);
      assert.deepEqual([ino, mode, warnings], [before.ino, before.mode, receipt.warnings]);
      for (const [name, text] of Object.entries(USER_FILES)) assert.equal(textIn(folder, name), text);
      const names = [...Object.keys(USER_FILES), ...receipt.files.map(({ name }) => name), 'weightsmith.receipt.json'];
      assert.deepEqual(namesIn(folder), [...new Set(names.map((name) => name.split('/')[0]))].sort());
      for (const { name, sha256 } of receipt.files) assert.equal(fileHash(path.join(folder, name)), sha256);
      if (job !== pack) return;
      await convert(source, folder, FORCE);
      assert.ok(!fs.existsSync(path.join(folder, 'packed_experts')), 'an emptied subfolder goes too');
    });
  }
});

describe('a folder', () => {
  test('that holds only what systems leave counts as empty', async () => {
    const clutter = { '.DS_Store': 'a', '._.DS_Store': 'b', 'Thumbs.db': 'c', 'lost+found/1': 'd' };
    const folder = addFiles(scratchFolder(), clutter);
    assert.deepEqual(warningCodes(await convert(source, folder)), []);
    for (const [name, text] of Object.entries(clutter)) assert.equal(textIn(folder, name), text);
  });

  test("is refused before any work where a user's file has the name of an output", async () => {
    const folder = addFiles(await written({}, 'out', tinyModel(4)), { 'README.md': 'mine' });
    const before = outputHashes(folder);
    for (const dryRun of [true, false]) {
      const options = { ...FORCE, dryRun, onProgress: () => assert.fail('work began') };
      await refuses(convert(source, folder, options), 'destination-exists', /README\.md, which no receipt/);
    }
    assert.deepEqual(outputHashes(folder), before);
  });

  test('keeps an edited file under another name, or in place if nothing needs its name', async () => {
    const folder = addFiles(await written(), { 'README.md': 'CARD' });
    assert.deepEqual(warningCodes(await convert(source, folder, { ...FORCE, dryRun: true })), ['file-kept']);
    assert.deepEqual(warningCodes(await convert(source, folder, FORCE)), ['file-kept']);
    await convert(source, addFiles(folder, { 'README.md': 'again' }), FORCE);
    await convert(tinyModel(4), addFiles(folder, { 'README.md': 'last' }), FORCE);
    const texts = ['README.md.kept', 'README.md.kept-2', 'README.md'].map((name) => textIn(folder, name));
    assert.deepEqual(texts, ['CARD', 'again', 'last']);
  });

  test('moves edited weights out of the way of the new ones, and warns of stray ones', async () => {
    const folder = addFiles(await written(), { 'model.safetensors': 'tuned' });
    await convert(source, folder, { ...FORCE, ...SHARDS });
    assert.deepEqual([textIn(folder, 'model.safetensors.kept'), (await verify(folder)).ok], ['tuned', true]);
    const result = await convert(source, addFiles(folder, { 'model.safetensors': 'mine' }), { ...FORCE, ...SHARDS });
    assert.deepEqual([warningCodes(result), textIn(folder, 'model.safetensors')], [['stray-weights'], 'mine']);
  });

  test('with a damaged receipt is refused', async () => {
    for (const text of ['{"format": "weightsmith-rec', '{}', '']) {
      const folder = addFiles(await written(), { 'weightsmith.receipt.json': text });
      await refuses(convert(source, folder, FORCE), 'destination-exists', /damaged weightsmith\.receipt\.json/);
    }
  });

  test('loses nothing outside it, whatever its receipt lists', needsLinks, async () => {
    const folder = await written();
    const outside = addFiles(path.dirname(folder), { 'theirs/card': 'card' });
    const card = path.join(outside, 'theirs', 'card');
    fs.symlinkSync(path.dirname(card), path.join(folder, 'linked'));
    fs.unlinkSync(path.join(folder, 'README.md'));
    fs.symlinkSync(card, path.join(folder, 'README.md'));
    const listed = (name) => ({ name, bytes: 4, sha256: fileHash(card) });
    editReceipt(path.join(folder, 'weightsmith.receipt.json'), ({ files }) =>
      files.push(...['../theirs/card', card, 'linked/card', '.', ''].map(listed)),
    );
    await convert(source, folder, FORCE);
    assert.deepEqual([textIn(card), fs.readlinkSync(path.join(folder, 'README.md.kept'))], ['card', card]);
  });
});

describe('beside a file', () => {
  const llama = toyLlama();
  const parts = (count) => Array.from({ length: count }, (_, at) => `out-0000${at + 1}-of-0000${count}.gguf`);
  const map = scratchFile('map.json', '{"version": 1, "steps": []}');

  test('old parts, receipts and audits go, from split to unsplit and back', async () => {
    const file = await written({ maxShardSize: 1_000_000, map }, 'out.gguf', llama);
    const folder = addFiles(path.dirname(file), { 'out-00001-of-00009.gguf': 'mine' });
    await editMetadata(path.join(folder, parts(3)[0]), [{ set: 'general.name', value: 'edited' }]);
    for (const [options, names] of [
      [{ maxShardSize: 2_000_000 }, parts(2)],
      [{}, ['out.gguf']],
      [{ maxShardSize: 2_000_000 }, parts(2)],
    ]) {
      await convert(llama, file, { ...options, force: true });
      assert.deepEqual(namesIn(folder), [...names, `${names[0]}.receipt.json`, 'out-00001-of-00009.gguf'].sort());
    }
    // The parts are the source here.
    await convert(path.join(folder, parts(2)[0]), file, { force: true });
    assert.ok(parts(2).every((name) => namesIn(folder).includes(name)));
  });

  test('a copied receipt does not give away the files of the original', async () => {
    const file = await written({}, 'a.safetensors');
    const copy = path.join(path.dirname(file), 'b.safetensors');
    for (const suffix of ['', '.receipt.json']) fs.copyFileSync(file + suffix, copy + suffix);
    await convert(source, copy, FORCE);
    assert.ok((await verify(file)).ok);
  });

  test("the named file is replaced whoever wrote it, and a user's file with a companion's name is not", async () => {
    const folder = addFiles(scratchFolder(), { 'a.safetensors.receipt.json': 'bill', 'a.safetensors.audit.json': '1' });
    const file = path.join(folder, 'a.safetensors');
    await refuses(convert(source, file), 'destination-exists', /receipt\.json already exists/);
    fs.writeFileSync(file, 'old');
    await refuses(convert(source, file, { ...FORCE, map }), 'destination-exists', /audit\.json, which no receipt/);
    await convert(source, file, FORCE);
    const texts = ['.receipt.json.kept', '.audit.json'].map((suffix) => textIn(file + suffix));
    assert.deepEqual([texts, (await verify(file)).ok], [['bill', '1'], true]);
  });
});
