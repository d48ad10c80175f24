import assert from 'node:assert/strict';
import fs from 'node:fs';
import { beforeEach, test } from 'node:test';
import { pathToFileURL } from 'node:url';
import { endIdleThreads } from '../../dist/threads/idle.js';
import { Pool } from '../../dist/threads/pool.js';
import { scratchPath } from '../support/scratch.js';

function workerModule(name) {
  const file = scratchPath('worker.mjs');
  const text = `
    import { threadId } from 'node:worker_threads';
    import { serve } from '${new URL('../../dist/threads/serve.js', import.meta.url)}';
    const memory = new WebAssembly.Memory({ initial: 1 });
    export default serve(async (task) => {
      if (task === 'fail') throw new Error('A fault.');
      if (task === 'hang') await new Promise(() => {});
      if (task === 'grow') memory.grow(1024);
      return { name: '${name}', threadId };
    });`;
  fs.writeFileSync(file, text);
  return pathToFileURL(file);
}

const [FIRST, SECOND] = ['first', 'second'].map(workerModule);

/** Whether the next pool, of another module, gets the thread of a pool that `end` has ended. */
async function isReusedAfter(end) {
  const earlier = new Pool(FIRST, 1);
  const { threadId } = await earlier.run('answer');
  await end(earlier);
  const later = new Pool(SECOND, 1);
  const answer = await later.run('answer');
  await later.close();
  assert.equal(answer.name, 'second');
  return answer.threadId === threadId;
}

const releasingAfter = (task) => async (pool) => {
  await pool.run(task).catch(() => {});
  await pool.release();
};

beforeEach(endIdleThreads);

test('a released thread serves the next pool, whatever its module', async () => {
  assert.equal(await isReusedAfter(releasingAfter('answer')), true);
});

test('a thread is not reused once it has failed a task, grown large or been closed', async () => {
  assert.equal(await isReusedAfter(releasingAfter('fail')), false);
  assert.equal(await isReusedAfter(releasingAfter('grow')), false);
  assert.equal(await isReusedAfter((pool) => pool.close()), false);
});

test('nor is one with an unfinished task', async () => {
  const abandon = (pool) => Promise.all([assert.rejects(pool.run('hang'), { code: 'interrupted' }), pool.release()]);
  assert.equal(await isReusedAfter(abandon), false);
});
