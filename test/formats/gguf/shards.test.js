import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { convert, inspect } from '../../../dist/index.js';
import { refuses } from '../../support/command.js';
import { fileHash, fingerprints, toGguf, toyLlama } from '../../support/models.js';

const folder = toyLlama();
const whole = await toGguf(folder, { type: 'q8_0' });

async function split(options) {
  const result = await toGguf(folder, { type: 'q8_0', maxShardSize: 600_000, ...options });
  return { ...result, parts: result.files.map(({ name }) => path.join(path.dirname(result.file), name)) };
}

test('parts stay within the limit, and are numbered and counted', async () => {
  const { file, files, parts } = await split();
  const names = [
    'out-00001-of-00003.gguf',
    'out-00001-of-00003.gguf.receipt.json',
    'out-00002-of-00003.gguf',
    'out-00003-of-00003.gguf',
  ];
  assert.deepEqual(fs.readdirSync(path.dirname(file)).sort(), names);
  assert.ok(files.every(({ tensors }) => tensors.reduce((sum, { bytes }) => sum + bytes, 0) <= 600_000));
  const { metadata } = await inspect(parts[0]);
  assert.deepEqual([metadata['split.no'], metadata['split.count'], metadata['split.tensors.count']], [0, 3, 21]);
});

test('any part, or their folder, is the whole model, and merges into the unsplit file', async () => {
  const { file, parts } = await split();
  for (const source of [...parts, path.dirname(file)])
    assert.deepEqual(await fingerprints(source), await fingerprints(whole.file));
  await convert(parts[2], file);
  assert.equal(fileHash(file), fileHash(whole.file));
  assert.equal(fs.readdirSync(path.dirname(file)).length, 6);
});

test('a model within the limit stays one file', async () => {
  assert.equal(fileHash((await toGguf(folder, { type: 'q8_0', maxShardSize: 1e9 })).file), fileHash(whole.file));
});

test('parts are replaced only with --force, and never their own source', async () => {
  const { file, parts } = await split();
  fs.rmSync(parts[0]);
  const again = { type: 'q8_0', maxShardSize: 600_000 };
  await refuses(convert(folder, file, again), 'destination-exists', /00002-of-00003/);
  await convert(folder, file, { ...again, force: true });
  await refuses(convert(parts[0], file, { ...again, force: true }), 'destination-is-source');
});

test('a missing, renamed, swapped or foreign part is named', async () => {
  const DAMAGE = [
    [(parts) => fs.rmSync(parts[2]), 'missing-shard', /out-00003-of-00003/],
    [(parts) => fs.copyFileSync(parts[1], parts[2]), 'index-mismatch', /part 2 of 3|hold \d+/],
    [(parts) => fs.copyFileSync(whole.file, parts[1]), 'index-mismatch', /different splits/],
    [(parts) => fs.truncateSync(parts[1], 4000), 'truncated', /out-00002/],
  ];
  for (const [damage, code, pattern] of DAMAGE) {
    const { parts } = await split();
    damage(parts);
    await refuses(inspect(parts[0]), code, pattern);
  }
  const { file, parts } = await split();
  fs.renameSync(parts[1], file);
  await refuses(inspect(file), 'missing-shard', /part 2 of 3.*Restore the names/);
});
