import assert from 'node:assert/strict';
import fs from 'node:fs';
import { test } from 'node:test';
import { convert } from '../../dist/index.js';
import { endIdleThreads } from '../../dist/threads/idle.js';
import { refuses } from '../support/command.js';
import { tinyModel } from '../support/long-jobs.js';
import { toyLlama } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';

test('a dry run hears an abort that comes from the event loop, as Ctrl-C does', async () => {
  const controller = new AbortController();
  setImmediate(() => controller.abort());
  await refuses(convert(tinyModel(2), scratchPath('out'), { dryRun: true, signal: controller.signal }), 'interrupted');
});

test('an aborted job leaves no file open', { skip: process.platform !== 'linux' && 'it needs /proc' }, async () => {
  const source = toyLlama({ shards: 3 });
  // A thread that waits for the next job has descriptors of its own.
  const openFiles = () => endIdleThreads().then(() => fs.readdirSync('/proc/self/fd').length);
  await convert(source, scratchPath('out.gguf'));
  const before = await openFiles();
  for (let delay = 0; delay < 200; delay += 20) {
    const options = { signal: AbortSignal.timeout(delay), threads: 1 };
    await convert(source, scratchPath('out.gguf'), options).catch(({ code }) => assert.equal(code, 'interrupted'));
  }
  assert.equal(await openFiles(), before);
});
