// Whole conversions from a Hub that misbehaves.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { after, describe, test } from 'node:test';
import { convert } from '../../dist/index.js';
import { DEFAULT_TIMING } from '../../dist/io/http/client.js';
import { assertNothingWritten, refuses, warningCodes } from '../support/command.js';
import { isolateProcess, startHub } from '../support/hub-server.js';
import { flipByte, outputHashes } from '../support/long-jobs.js';
import { toFolder } from '../support/mlx.js';
import { toyLlama } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';

// No job takes a timing, and these should not wait for minutes.
const { stallMs, wait } = DEFAULT_TIMING;
Object.assign(DEFAULT_TIMING, { wait: async () => {} });
after(() => Object.assign(DEFAULT_TIMING, { wait }));

const REPOSITORY = 'hf://acme/tiny';
const OPTIONS = { type: 'f16', threads: 1 };
// It has more tensors than are fetched at once.
const SIZES = { hidden_size: 64, intermediate_size: 128, num_hidden_layers: 10 };
const plain = toyLlama({ config: SIZES, shards: 3 });
const packed = (await toFolder(plain, { type: 'bnb-nf4', maxShardSize: 100_000, threads: 1 })).folder;

async function hubOver(context, folder, options) {
  const hub = await startHub(folder, options);
  context.after(() => hub.close());
  isolateProcess({ HF_ENDPOINT: hub.url });
  return hub;
}

/** Converts, and calls `event` once a share of the work is done. */
function convertWith(share, event, destination) {
  let isDue = true;
  const onProgress = ({ doneBytes, totalBytes }) => {
    if (!isDue || doneBytes < share * totalBytes) return;
    isDue = false;
    event();
  };
  return convert(REPOSITORY, destination, { ...OPTIONS, onProgress });
}

const weightBytesSent = (hub) =>
  hub.requests.splice(0).reduce((sum, { server, bytesSent }) => sum + (server === 'cdn' ? bytesSent : 0), 0);

for (const [kind, folder] of Object.entries({ plain, packed })) {
  const expected = outputHashes((await toFolder(folder, OPTIONS)).folder);
  const shards = fs.readdirSync(folder).filter((name) => name.endsWith('.safetensors'));
  const storedBytes = shards.reduce((sum, name) => sum + fs.statSync(path.join(folder, name)).size, 0);

  describe(`${kind} weights`, () => {
    test('drops, stalls, 429, 503, expired URLs, pages and ignored ranges give the right bytes', async (context) => {
      const hub = await hubOver(context, folder, { pageSize: 2 });
      const met = new Set();
      const spoil = (name, fault) => hub.fault({ times: 1, ...fault, onRequest: () => met.add(name) });
      spoil('listing', { url: /cursor=2/, status: 503 });
      spoil('resolving', { server: 'hub', url: /00002.*safetensors$/, status: 429, headers: { 'retry-after': '1' } });
      spoil('ranges', { server: 'cdn', url: new RegExp(shards.at(-1)), ignoreRange: true, times: Infinity });
      const faults = [{ hangUp: true }, { status: 429 }, { status: 503 }, { stall: true }, { stallAfter: 1 }];
      for (const fault of [...faults, { dropAfter: 1 }])
        spoil(JSON.stringify(fault), { server: 'cdn', skip: 3, ...fault });
      DEFAULT_TIMING.stallMs = 500;
      context.after(() => Object.assign(DEFAULT_TIMING, { stallMs }));

      const destination = scratchPath('out');
      const result = await convertWith(0.05, () => hub.expireSignatures(), destination);
      assert.deepEqual(outputHashes(destination), expected);
      assert.equal(met.size, 9);
      assert.ok(hub.requests.some(({ url }) => url.endsWith('signature=2')));
      assert.ok(warningCodes(result).includes('range-unsupported'));
    });

    test('a file that changes midway is an error, and leaves nothing', async (context) => {
      const copy = scratchPath('copy');
      fs.cpSync(folder, copy, { recursive: true });
      await hubOver(context, copy);
      const change = () => {
        for (const file of shards.map((name) => path.join(copy, name))) flipByte(file, fs.statSync(file).size - 1);
      };
      const destination = scratchPath('out');
      await refuses(convertWith(0.05, change, destination), 'source-changed', /safetensors changed on the server/);
      assertNothingWritten(destination);
    });

    test('after a connection is lost for good, the next run downloads only what is left', async (context) => {
      const hub = await hubOver(context, folder);
      const destination = scratchPath('out');
      const lose = () => hub.fault({ hangUp: true });
      await refuses(convertWith(0.25, lose, destination), 'network-failed', /8 attempts.*The same command carries on/);
      assert.deepEqual(outputHashes(destination), {});

      const mended = await hubOver(context, folder);
      const result = await convert(REPOSITORY, destination, OPTIONS);
      assert.deepEqual(outputHashes(destination), expected);
      assert.ok(warningCodes(result).includes('resumed'));
      const share = weightBytesSent(mended) / storedBytes;
      assert.ok(share > 0.05 && share < 0.8, `${share}`);
    });
  });
}

test('planning asks for each listing, side file and header once', async (context) => {
  const hub = await hubOver(context, toyLlama({ config: { vocab_size: 2000 }, shards: 2 }));
  await convert(REPOSITORY, scratchPath('out.gguf'), { ...OPTIONS, dryRun: true });
  const urls = hub.requests.map(({ url }) => url);
  assert.deepEqual(urls, [...new Set(urls)]);
  assert.equal(urls.filter((url) => url.includes('/tree/')).length, 1);
  const placeOf = (pattern) => urls.findIndex((url) => pattern.test(url));
  assert.ok(placeOf(/\/config\.json/) < placeOf(/^\/signed/), `${urls}`);
});
