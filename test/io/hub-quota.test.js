import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { convert } from '../../dist/index.js';
import { readRange } from '../../dist/io/source.js';
import { hubForTest } from '../support/hub-server.js';
import { fingerprints, toyLlama } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';

const WEIGHTS = randomBytes(5000);
const FILES = { 'model.safetensors': WEIGHTS };
const MODEL = 'hf://acme/tiny/model.safetensors';

async function readInPieces(source) {
  const pieces = await Promise.all([0, 1, 2, 3, 4].map((piece) => readRange(source, 1000 * piece, 1000)));
  assert.deepEqual(Buffer.concat(pieces), WEIGHTS);
}

test('a model costs one resolve a file, although links are bound to a range', async (t) => {
  const folder = toyLlama({ shards: 2 });
  const files = fs.readdirSync(folder).map((name) => [name, fs.readFileSync(path.join(folder, name))]);
  const { hub } = await hubForTest(t, { ...Object.fromEntries(files), LICENSE: 'free '.repeat(2000) });
  const output = scratchPath('out');
  await convert('hf://acme/tiny', output, { threads: 1 });
  assert.deepEqual(await fingerprints(output), await fingerprints(folder));
  assert.deepEqual(new Set(Object.values(hub.resolves())), new Set([1]));
  assert.ok(hub.requests.every(({ server, headers }) => server === 'cdn' || headers.range === undefined));
});

test('an expired link costs one more, however many reads find it so', async (t) => {
  const { hub, openFile } = await hubForTest(t, FILES);
  const source = await openFile(MODEL);
  await readInPieces(source);
  hub.expireSignatures();
  await readInPieces(source);
  assert.deepEqual(hub.resolves(), { 'model.safetensors': 2 });
});

test('a download URL and its siblings are resolved once too', async (t) => {
  const { hub, open } = await hubForTest(t, { ...FILES, 'config.json': WEIGHTS });
  const { folder, file } = await open(`${hub.url}/acme/tiny/resolve/main/model.safetensors`);
  for (const name of [file, 'config.json']) await readInPieces(await folder.open(name));
  assert.deepEqual(hub.resolves(), { 'model.safetensors': 1, 'config.json': 1 });
});

test('a mirror that serves weights itself is still read by ranges', async (t) => {
  const { hub, openFile, warnings } = await hubForTest(t, { 'model.weights': WEIGHTS });
  const entry = { type: 'file', path: 'model.weights', lfs: { oid: 'a', size: WEIGHTS.length } };
  hub.fault({ url: /tree/, status: 200, body: JSON.stringify([entry]) });
  await readInPieces(await openFile('hf://acme/tiny/model.weights'));
  assert.equal(hub.requests.filter(({ url, headers }) => url.includes('/resolve/') && !headers.range).length, 1);
  assert.deepEqual(warnings, []);
});

test('a long wait is shown once, and a short one not at all', async (t) => {
  const { hub, openFile, warnings } = await hubForTest(t, FILES);
  hub.fault({ server: 'cdn', times: 1, status: 429 });
  const source = await openFile(MODEL);
  await readInPieces(source);
  assert.deepEqual(warnings, []);
  hub.fault({ server: 'cdn', times: 4, status: 429, headers: { ratelimit: '"resolvers";r=0;t=240' } });
  await readInPieces(source);
  assert.deepEqual(
    warnings.map(({ code }) => code),
    ['network-wait'],
  );
  assert.match(warnings[0].message, /Waiting 240 s .*HTTP 429 \(rate limit\)/);
});
