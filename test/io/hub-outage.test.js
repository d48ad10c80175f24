import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { convert, inspect } from '../../dist/index.js';
import { refuses, warningCodes } from '../support/command.js';
import { folderWith, hubForTest } from '../support/hub-server.js';
import { fingerprints, toyLlama } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';

const folder = toyLlama({ shards: 2 });
fs.writeFileSync(path.join(folder, 'generation_config.json'), '{}');
const FILES = Object.fromEntries(
  fs.readdirSync(folder).map((name) => [name, fs.readFileSync(path.join(folder, name))]),
);
const SHARD = 'model-00002-of-00002.safetensors';

function cacheCommit({ commit }, { lacking, hasListing }) {
  const kept = Object.entries(FILES).filter(([name]) => name !== lacking);
  const listed = Object.entries({ ...FILES, 'onnx/model.onnx': 'x' }).map(([name, { length }]) => [
    name,
    { size: length },
  ]);
  const entries = [
    ['refs/main', commit],
    ...kept.map(([name, bytes]) => [`snapshots/${commit}/${name}`, bytes]),
    ...(hasListing ? [[`trees/${commit}.json`, JSON.stringify({ files: Object.fromEntries(listed) })]] : []),
  ];
  process.env.HF_HUB_CACHE = folderWith(
    Object.fromEntries(entries.map(([name, bytes]) => [`models--acme--tiny/${name}`, bytes])),
  );
}

async function closedHub(t) {
  const { hub } = await hubForTest(t, FILES);
  await hub.close();
  return hub;
}

test('a cached commit stands in for a Hub that cannot be reached, with a warning', async (t) => {
  const hub = await closedHub(t);
  cacheCommit(hub, { hasListing: true });
  const output = scratchPath('out');
  assert.deepEqual(warningCodes(await convert('hf://acme/tiny', output, { threads: 1 })), ['hub-unreachable']);
  assert.deepEqual(await fingerprints(output), await fingerprints(folder));
  cacheCommit(hub, { hasListing: false });
  assert.match((await inspect('hf://acme/tiny')).warnings[0].message, new RegExp(`${hub.commit}.*no listing`));
});

test('one that lacks a file does not', async (t) => {
  const hub = await closedHub(t);
  const plan = (source) => convert(source, scratchPath('out'), { dryRun: true });
  for (const hasListing of [true, false]) {
    cacheCommit(hub, { lacking: SHARD, hasListing });
    await refuses(plan('hf://acme/tiny'), 'network-failed', /refused the connection/);
  }
  cacheCommit(hub, { lacking: 'generation_config.json', hasListing: true });
  await refuses(plan('hf://acme/tiny'), 'network-failed', /not generation_config\.json/);
  await refuses(plan('hf://acme/tiny@v2'), 'network-failed');
  process.env.HF_HUB_OFFLINE = '1';
  assert.deepEqual(warningCodes(await plan('hf://acme/tiny')), ['incomplete-cache']);
});

test('the cache serves when the Hub is down, but not when it refuses', async (t) => {
  const { hub, open } = await hubForTest(t, FILES, { access: 'private' });
  cacheCommit(hub, { hasListing: true });
  await refuses(open('hf://acme/tiny'), 'access-denied');
  hub.fault({ status: 503 });
  assert.deepEqual((await open('hf://acme/tiny')).folder.names, Object.keys(FILES).sort());
});
