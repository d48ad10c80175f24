import assert from 'node:assert/strict';
import fs from 'node:fs';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';
import { WeightsmithError } from '../../dist/errors.js';
import { Pool } from '../../dist/threads/pool.js';
import { scratchPath } from '../support/scratch.js';

const WORKER = `
import { setImmediate } from 'node:timers/promises';
import { WeightsmithError } from '${new URL('../../dist/errors.js', import.meta.url)}';
import { serve } from '${new URL('../../dist/threads/serve.js', import.meta.url)}';
const seen = [];
export default serve(async (task) => {
  if (task === 'refuse') throw new WeightsmithError('disk-full', 'No room.');
  if (task === 'bug') throw new RangeError('A bug.');
  if (task === 'die') process.exit(7);
  if (task === 'hang') await new Promise(() => {});
  if (task % 2 === 0) await setImmediate();
  seen.push(task);
  return seen;
});`;

function startPool(context, text = WORKER) {
  const file = scratchPath('worker.mjs');
  fs.writeFileSync(file, text);
  const pool = new Pool(pathToFileURL(file), 1);
  context.after(() => pool.close());
  return pool;
}

test('one thread runs tasks in order and keeps its state', async (context) => {
  const pool = startPool(context);
  const tasks = Array.from({ length: 50 }, (_, index) => index);
  const results = await Promise.all(tasks.map((task) => pool.run(task)));
  assert.deepEqual(results.at(-1), tasks);
});

test('errors cross the thread boundary, and the thread lives on', async (context) => {
  const pool = startPool(context);
  await pool.run(1);
  await assert.rejects(pool.run('refuse'), new WeightsmithError('disk-full', 'No room.'));
  await assert.rejects(pool.run('bug'), new RangeError('A bug.'));
  assert.deepEqual(await pool.run(3), [1, 3]);
});

test('a dead thread fails its task, the queued ones and all later ones', async (context) => {
  const pool = startPool(context);
  const failure = { code: 'io-failed', message: /worker thread stopped.*7/ };
  await Promise.all(['die', 1, 2, 3].map((task) => assert.rejects(pool.run(task), failure)));
  await assert.rejects(pool.run(5), failure);
});

test('a worker module that does not load fails the task', async (context) => {
  const pool = startPool(context, 'throw new Error("Broken.");');
  await assert.rejects(pool.run(1), { code: 'io-failed', message: /Broken/ });
});

test('closing rejects unfinished and later tasks', async (context) => {
  const pool = startPool(context);
  const rejections = ['hang', 1, 2].map((task) => assert.rejects(pool.run(task), { code: 'interrupted' }));
  await pool.close();
  await Promise.all(rejections);
  await assert.rejects(pool.run(1), { code: 'interrupted' });
});

test('a task that fails takes no other of its batch with it', async (context) => {
  const pool = startPool(context);
  const tasks = Array.from({ length: 40 }, (_, index) => (index % 7 === 5 ? 'refuse' : index));
  const outcomes = await Promise.allSettled(tasks.map((task) => pool.run(task)));
  assert.deepEqual(
    outcomes.map(({ status }) => status === 'rejected'),
    tasks.map((task) => task === 'refuse'),
  );
});
