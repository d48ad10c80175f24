import assert from 'node:assert/strict';
import { createHash, randomBytes } from 'node:crypto';
import fs from 'node:fs';
import os from 'node:os';
import { test } from 'node:test';
import { resourcesFor } from '../../dist/engine/resources.js';
import { UNIT_BYTES } from '../../dist/plan/units.js';
import { Hasher } from '../../dist/run/hashing.js';
import { scratchPath } from '../support/scratch.js';

const MIB = 2 ** 20;

test('files that advance together on several hashing threads each get their own hash', async (context) => {
  const hasher = new Hasher(2);
  context.after(() => hasher.close());
  const files = [11, 12, 13].map((size) => {
    const bytes = randomBytes(size * MIB);
    const location = scratchPath('file');
    fs.writeFileSync(location, bytes);
    const descriptor = fs.openSync(location, 'r');
    context.after(() => fs.closeSync(descriptor));
    return { bytes, hash: hasher.follow({ descriptor, location }, bytes.length) };
  });
  for (const end of [5 * MIB, 10 * MIB]) {
    for (const { hash } of files) void hash.advance(end);
  }
  for (const { bytes, hash } of files) {
    assert.equal((await hash.finish()).sha256, createHash('sha256').update(bytes).digest('hex'));
  }
});

test('a download has room for a unit in each thread, and for the next', () => {
  const values = 2 ** 30;
  const view = {
    dtype: 'BF16',
    shape: [values / 4096, 4096],
    extents: [{ tensor: 'a', file: 'a', offset: 0, values }],
  };
  const { threads, downloadBytes } = resourcesFor([view], true, { threads: 64 });
  assert.equal(threads, 64);
  assert.ok(downloadBytes >= 2 * threads * UNIT_BYTES);

  const memory = 600 * MIB;
  const bounded = resourcesFor([view], true, { threads: 64, memory });
  assert.ok(bounded.threads < 64 && bounded.downloadBytes < memory / 4);
});

test("the default number of threads fits a container's memory, and a stated one is obeyed", (context) => {
  const values = 2 ** 30;
  const extents = [{ tensor: 'a', file: 'a', offset: 0, values }];
  const view = { dtype: 'BF16', shape: [values / 4096, 4096], extents };
  context.mock.method(os, 'availableParallelism', () => 128);
  const threadsIn = (mebibytes, limits = {}) => {
    const limit = context.mock.method(process, 'constrainedMemory', () => mebibytes * MIB);
    const { threads } = resourcesFor([view], false, limits, { inSlices: true });
    limit.mock.restore();
    return threads;
  };
  // The manual allows 128 MiB, and 20 for each thread. Node gives 0 where there is no limit.
  assert.deepEqual(
    [0, 1024, 64].map((mebibytes) => threadsIn(mebibytes)),
    [128, 44, 1],
  );
  assert.equal(threadsIn(1024, { threads: 64 }), 64);
});
