import assert from 'node:assert/strict';
import fs from 'node:fs';
import { test } from 'node:test';
import { convert } from '../../dist/index.js';
import { endIdleThreads } from '../../dist/threads/idle.js';
import { COMMAND, refuses, run } from '../support/command.js';
import { tinyModel } from '../support/long-jobs.js';
import { fingerprints, toyLlama } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';

const needsUlimit = { skip: process.platform === 'win32' && 'Windows has no ulimit' };

test('320 shards are read and written under a limit of 256 open files', needsUlimit, async () => {
  const source = tinyModel(320, 320);
  const [copy, joined] = ['copy', 'joined'].map(scratchPath);
  for (const words of [
    ['convert', source, copy, '--max-shard-size', '600B'],
    ['cast', copy, joined, '--part', '1/1'],
    ['join', joined],
    ['verify', joined],
    ['diff', source, copy],
  ]) {
    const limited = ['-c', 'ulimit -n 256 && exec "$@"', 'sh', process.execPath, COMMAND, ...words];
    const { status, stdout, stderr } = await run('sh', limited);
    assert.equal(status, 0, stdout + stderr);
  }
  assert.ok(fs.readdirSync(joined).length > 320);
  assert.deepEqual(await fingerprints(copy), await fingerprints(source));
});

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
