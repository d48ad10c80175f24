import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { test } from 'node:test';
import { readRange, readWhole } from '../../dist/io/source.js';
import { hubForTest } from '../support/hub-server.js';
import { scratchFolder, scratchPath } from '../support/scratch.js';

const PIECE = 50_000;
const WEIGHTS = randomBytes(16 * PIECE);
const FILES = { 'model.gguf': WEIGHTS, 'config.json': '{"a":1}', 'sub/a b.txt': 'text', empty: '' };
const MODEL = 'hf://acme/tiny/model.gguf';
const cdnRequests = (hub) => hub.requests.filter(({ server }) => server === 'cdn');

function useTemporaryFolder(t, folder) {
  const before = os.tmpdir();
  Object.assign(process.env, { TMPDIR: folder, TEMP: folder });
  t.after(() => Object.assign(process.env, { TMPDIR: before, TEMP: before }));
}

async function assertReadsInParallel(source) {
  const shared = new Uint8Array(new SharedArrayBuffer(WEIGHTS.length));
  const offsets = Array.from({ length: 16 }, (_, index) => (15 - index) * PIECE);
  await Promise.all(offsets.map((offset) => source.read(offset, shared.subarray(offset, offset + PIECE))));
  assert.ok(WEIGHTS.equals(shared));
}

async function assertReads(source, offset, length) {
  assert.ok(WEIGHTS.subarray(offset, offset + length).equals(await readRange(source, offset, length)));
}

test('a URL keeps its query and password out of names, and its query off siblings', async (t) => {
  const { hub, open } = await hubForTest(t, FILES);
  const { folder, file } = await open(`${hub.filesUrl.replace('//', '//me:p%40ss@')}model.gguf?key=secret`);
  const source = await folder.open(file);
  assert.deepEqual([file, folder.names, source.size], ['model.gguf', undefined, WEIGHTS.length]);
  assert.deepEqual([folder.location, folder.origin], [hub.filesUrl, hub.filesUrl]);
  assert.equal(source.location, `${hub.filesUrl}model.gguf`);
  await assertReads(source, 7, 100);
  assert.equal((await folder.open('sub/a b.txt')).size, 4);
  const [signed, sibling] = hub.requests.slice(-2);
  assert.deepEqual([signed.url, sibling.url], ['/files/model.gguf?key=secret', '/files/sub/a%20b.txt']);
  assert.equal(sibling.headers.authorization, `Basic ${btoa('me:p@ss')}`);
  assert.equal(sibling.headers['accept-encoding'], 'identity');
  await assert.rejects(readRange(source, WEIGHTS.length, 1), { code: 'truncated' });
});

test('an absent or forbidden file is an error only if the user named it', async (t) => {
  const { hub, open } = await hubForTest(t, FILES);
  hub.fault({ url: /config/, status: 403 });
  const { folder, file } = await open(hub.filesUrl);
  assert.equal(file, undefined);
  for (const name of ['absent', 'config.json', 'sub/../model.gguf']) assert.equal(await folder.open(name), undefined);
  assert.equal((await folder.open('empty')).size, 0);
  await assert.rejects(open(`${hub.filesUrl}absent?secret`), { code: 'not-found', message: /absent does not/ });
  await assert.rejects(open(`${hub.filesUrl}config.json?secret`), { code: 'access-denied', message: /json \(HTTP/ });
});

test('other schemes and malformed URLs are bad usage', async (t) => {
  const { open } = await hubForTest(t, {});
  await assert.rejects(open('s3://bucket/key'), { code: 'usage', message: /^s3:\/\/ addresses/ });
  await assert.rejects(open('https://me:secret@/x'), { code: 'usage', message: /^(?!.*secret)/ });
});

test('parallel reads ask the Hub once for each signature, and reuse their connections', async (t) => {
  const { hub, openFile } = await hubForTest(t, FILES);
  const source = await openFile(MODEL);
  for (let round = 0; round < 4; round++) await assertReadsInParallel(source);
  assert.ok(hub.cdnSockets.size <= 32, `${hub.cdnSockets.size} connections for 64 reads`);
  hub.expireSignatures();
  await assertReadsInParallel(source);
  assert.equal(hub.requests.filter(({ url }) => url.includes('/resolve/')).length, 2);
});

test('a broken body resumes where it stopped, however often, while it gains', async (t) => {
  const { hub, openFile } = await hubForTest(t, FILES);
  hub.fault({ server: 'cdn', dropAfter: 1000 });
  await assertReads(await openFile(MODEL), 5, 12_000);
  const expected = Array.from({ length: 12 }, (_, index) => `bytes=${5 + index * 1000}-12004`);
  assert.deepEqual(
    cdnRequests(hub).map(({ headers }) => headers.range),
    expected,
  );
});

for (const fault of [{ hangUp: true }, { status: 408 }, { status: 429 }, { status: 502 }, { capRange: 999 }]) {
  test(`reads survive ${JSON.stringify(fault)}`, async (t) => {
    const { hub, openFile } = await hubForTest(t, FILES);
    hub.fault({ server: 'cdn', times: 5, ...fault });
    await assertReadsInParallel(await openFile(MODEL));
  });
}

test('a stall before or within a body is retried', async (t) => {
  const { hub, openFile } = await hubForTest(t, FILES);
  hub.fault({ server: 'cdn', times: 1, stall: true });
  hub.fault({ server: 'cdn', times: 1, stallAfter: 100 });
  await assertReads(await openFile(MODEL, { stallMs: 300 }), 10_000, 500);
  assert.equal(hub.requests.at(-1).headers.range, 'bytes=10100-10499');
});

test('delays grow, and attempts end', async (t) => {
  const { hub, open, waits } = await hubForTest(t, FILES);
  hub.fault({ status: 503 });
  await assert.rejects(open(MODEL), { code: 'network-failed', message: /acme\/tiny.*HTTP 503.*8 attempts/ });
  assert.equal(waits.length, 7);
  assert.ok(waits.slice(1).every((wait, index) => wait > 1.5 * waits[index]));
});

test('a requested wait is honoured, unless it is absurd', async (t) => {
  const { hub, open, waits } = await hubForTest(t, FILES);
  for (const headers of [
    { 'retry-after': '7' },
    { 'retry-after': 'Mon, 01 Jan 2024 00:01:00 GMT', date: 'Mon, 01 Jan 2024 00:00:00 GMT' },
    { ratelimit: '"api";r=0;t=55' },
    { 'retry-after': '86400' },
  ]) {
    hub.fault({ status: 429, times: 1, headers });
  }
  await assert.rejects(open(MODEL), { code: 'network-failed', message: /wait of 86400 s/ });
  assert.deepEqual(waits, [7000, 60_000, 55_000]);
});

const TEN_BYTES = { 'content-range': `bytes 0-9/${WEIGHTS.length}` };
for (const [title, fault, code, message] of [
  ['another range', { headers: { 'content-range': `bytes 1-10/${WEIGHTS.length}` } }, 'network-failed', /bytes=0-9/],
  ['no range', { status: 206, body: 'x' }, 'network-failed', /no Content-Range/],
  ['a wrong length', { capRange: 4, headers: TEN_BYTES }, 'network-failed', /body of 4 bytes/],
  ['a long body', { status: 206, headers: TEN_BYTES, body: 'x'.repeat(11) }, 'network-failed', /longer body/],
  ['an empty body', { status: 206, headers: TEN_BYTES }, 'network-failed', /ended its answer early/],
  ['compression', { headers: { 'content-encoding': 'gzip' } }, 'network-failed', /gzip/],
  ['a redirect loop', { status: 302, headers: { location: 'again' } }, 'network-failed', /10 redirects/],
  ['a redirect to a file', { status: 302, headers: { location: 'file:///x' } }, 'network-failed', /no usable/],
  ['another ETag', { headers: { etag: '"new"' } }, 'source-changed', /ETag "new"/],
  ['another size', { headers: { 'content-range': 'bytes 0-9/77' } }, 'source-changed', /77 bytes/],
]) {
  test(`a read refuses ${title}`, async (t) => {
    const { hub, openFile } = await hubForTest(t, FILES);
    const source = await openFile(`${hub.filesUrl}model.gguf`);
    hub.fault(fault);
    await assert.rejects(readRange(source, 0, 10), { code, message });
  });
}

for (const fault of [{}, { chunked: true }, { headers: { connection: 'close' } }]) {
  test(`ignored ranges cost one warning and one download: ${JSON.stringify(fault)}`, async (t) => {
    const { hub, open, warnings } = await hubForTest(t, FILES);
    const temporary = scratchFolder();
    useTemporaryFolder(t, temporary);
    hub.fault({ server: 'cdn', ignoreRange: true, ...fault });
    for (const target of [MODEL, `${hub.filesUrl}model.gguf`]) {
      const { folder, file } = await open(target);
      await assertReadsInParallel(await folder.open(file));
      await folder.close();
      assert.equal(cdnRequests(hub).length, 1);
      assert.deepEqual(
        warnings.map(({ code }) => code),
        ['range-unsupported'],
      );
      assert.match(warnings.pop().message, /^[^/\\]* model\.gguf [^/\\]*$/);
      assert.deepEqual(fs.readdirSync(temporary), []);
      hub.requests.length = 0;
    }
  });
}

test('without ranges, a header does not wait for the rest', async (t) => {
  const { hub, openFile } = await hubForTest(t, FILES);
  hub.fault({ ignoreRange: true, stallAfter: 1000 });
  await assertReads(await openFile(`${hub.filesUrl}model.gguf`), 8, 900);
});

test('without ranges, a broken download starts again, unless the file has changed', async (t) => {
  const { hub, openFile } = await hubForTest(t, FILES);
  hub.fault({ ignoreRange: true, dropAfter: 3 * PIECE + 1, times: 2 });
  hub.fault({ ignoreRange: true });
  const [steady, changing] = [await openFile(`${hub.filesUrl}model.gguf`), await openFile(`${hub.filesUrl}model.gguf`)];
  await assertReads(steady, 0, 10);
  await assertReadsInParallel(steady);
  fs.utimesSync(path.join(hub.folder, 'model.gguf'), 1, 1);
  await assert.rejects(readRange(changing, 10 * PIECE, 1), { code: 'source-changed' });
});

test('without ranges, only weights need the disk and a warning', async (t) => {
  const { hub, open, warnings } = await hubForTest(t, FILES);
  useTemporaryFolder(t, scratchPath('absent'));
  hub.fault({ ignoreRange: true });
  const { folder } = await open(hub.filesUrl);
  assert.equal(String(Buffer.from(await readWhole(await folder.open('config.json')))), '{"a":1}');
  assert.deepEqual(warnings, []);
  await assert.rejects(readRange(await folder.open('model.gguf'), 0, 8), { code: 'io-failed' });
});
