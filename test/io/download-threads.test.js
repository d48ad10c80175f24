// Ranges that other threads receive, from a server that misbehaves.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import fs from 'node:fs';
import http from 'node:http';
import path from 'node:path';
import { test } from 'node:test';
import { cast } from '../../dist/index.js';
import { DownloadThreads } from '../../dist/io/http/download-threads.js';
import { readRange } from '../../dist/io/source.js';
import { hubForTest, isolateProcess, listen, startHub } from '../support/hub-server.js';
import { jsonIn, toFolder } from '../support/mlx.js';
import { fileHash, toyLlama } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';

const PIECE = 50_000;
const WEIGHTS = randomBytes(16 * PIECE);
const MODEL = 'hf://acme/tiny/model.gguf';
const TOKEN = 'hf_secret';

/** undici tells of a request only in the thread that makes it. */
function requestsOfThisThread(t) {
  const paths = [];
  const note = ({ request }) => paths.push(request.path);
  subscribe('undici:request:create', note);
  t.after(() => unsubscribe('undici:request:create', note));
  return paths;
}

/** A file whose way is known by now, so that every further range goes to the threads. */
async function opened(t, settings) {
  const made = await hubForTest(t, { 'model.gguf': WEIGHTS }, { access: 'private', token: TOKEN });
  isolateProcess({ HF_ENDPOINT: made.hub.url, HF_TOKEN: TOKEN });
  const source = await made.openFile(MODEL, settings);
  await readRange(source, 1, 1);
  made.hub.requests.length = 0;
  const downloaders = new DownloadThreads(2);
  t.after(() => downloaders.close());
  const read = async (offset, length) => {
    const target = new Uint8Array(new SharedArrayBuffer(length));
    await source.read(offset, target, downloaders);
    assert.ok(WEIGHTS.subarray(offset, offset + length).equals(target));
  };
  const readAll = () => Promise.all(Array.from({ length: 16 }, (_, index) => read(index * PIECE + 1, PIECE - 1)));
  return { ...made, downloaders, read, readAll };
}

test('the threads outlast faults, and this one makes no request', async (t) => {
  const { hub, readAll, waits } = await opened(t);
  const here = requestsOfThisThread(t);
  const faults = [{ hangUp: true }, { status: 502 }, { capRange: 999 }, { dropAfter: 1000 }];
  for (const fault of faults) hub.fault({ server: 'cdn', times: 2, ...fault });
  hub.fault({ server: 'cdn', times: 1, status: 429, headers: { 'retry-after': '7' } });
  await readAll();
  assert.deepEqual([here, hub.requests.length, waits.includes(7000)], [[], 16 + 9, true]);
});

test('a body that stalls is resumed where it stopped', async (t) => {
  const { hub, read } = await opened(t, { stallMs: 300 });
  hub.fault({ server: 'cdn', times: 1, stallAfter: 100 });
  await read(10_000, 500);
  assert.equal(hub.requests.at(-1).headers.range, 'bytes=10100-10499');
});

test('an expired link costs one resolve, and the token goes to the Hub alone', async (t) => {
  const { hub, readAll } = await opened(t);
  hub.expireSignatures();
  await readAll();
  const withToken = hub.requests.filter(({ headers }) => headers.authorization);
  const resolves = hub.requests.filter(({ url }) => url.includes('/resolve/'));
  assert.deepEqual([resolves.length, withToken], [1, resolves]);
});

test('a server that begins to ignore ranges is read from one copy', async (t) => {
  const { hub, readAll, warnings } = await opened(t);
  hub.fault({ server: 'cdn', ignoreRange: true });
  await readAll();
  assert.deepEqual(
    warnings.map(({ code }) => code),
    ['range-unsupported'],
  );
});

test('wrong answers are refused', async (t) => {
  const { hub, read } = await opened(t);
  const range = (text) => ({ 'content-range': `bytes ${text}/${WEIGHTS.length}` });
  for (const [fault, code, message] of [
    [{ headers: range('2-11') }, 'network-failed', /bytes=1-10/],
    [{ status: 206, headers: range('1-10'), body: 'x'.repeat(11) }, 'network-failed', /longer body/],
    [{ status: 206, headers: range('1-5'), body: 'x'.repeat(6) }, 'network-failed', /longer body/],
    [{ headers: { 'content-encoding': 'gzip' } }, 'network-failed', /gzip/],
    [{ headers: { etag: '"new"' } }, 'source-changed', /ETag "new"/],
  ]) {
    hub.fault({ server: 'cdn', times: 1, ...fault });
    await assert.rejects(read(1, 10), { code, message });
  }
});

test('the threads use the proxy', async (t) => {
  const { hub, read } = await opened(t);
  const seen = [];
  const server = http.createServer((request, response) => {
    seen.push(request.headers['proxy-authorization']);
    http.get(request.url, { headers: request.headers }, (answer) =>
      answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
    );
  });
  const proxy = await listen(server);
  t.after(proxy.close);
  isolateProcess({ HF_ENDPOINT: hub.url, http_proxy: `http://me:pass@${proxy.host}`, no_proxy: '' });
  await read(1, 1000);
  assert.deepEqual(seen, [`Basic ${btoa('me:pass')}`]);
});

test('an abort, or closing the threads, ends a read that waits for the server', async (t) => {
  for (const byClosing of [false, true]) {
    const controller = new AbortController();
    const { hub, read, downloaders } = await opened(t, { signal: controller.signal, stallMs: 1e9 });
    hub.fault({ server: 'cdn', stall: true, onRequest: () => (byClosing ? downloaders.close() : controller.abort()) });
    await assert.rejects(read(1, 10), { code: 'interrupted' });
    await assert.rejects(read(1, 10), { code: 'interrupted' });
  }
});

test('a large cast leaves its ranges to a thread, and hashes its source as it passes', async (t) => {
  // Larger than the ring, so that bytes which are hashed too late would have been overwritten.
  const { folder } = await toFolder(toyLlama({ config: { vocab_size: 70_000 } }), { type: 'bf16' });
  const weights = path.join(folder, 'model.safetensors');
  assert.ok(fs.statSync(weights).size > 64 * 2 ** 20);
  const hub = await startHub(folder);
  t.after(() => hub.close());
  isolateProcess({ HF_ENDPOINT: hub.url });
  const here = requestsOfThisThread(t);
  const output = scratchPath('out');
  await cast('hf://acme/tiny', output, { threads: 2 });
  assert.ok(JSON.stringify(jsonIn(output, 'conversion_manifest.json').safetensors).includes(fileHash(weights)));
  const isRange = (url) => /^\/signed.*safetensors/.test(url);
  const all = hub.requests.filter(({ url }) => isRange(url));
  assert.ok(here.filter(isRange).length <= 3 && all.length > 16, `${here}`);
});
