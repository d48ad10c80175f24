// SIGKILL at random moments. KILLS says how many, and KILLS_SEED draws other moments.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import path from 'node:path';
import { text } from 'node:stream/consumers';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { cast, convert, pack } from '../dist/index.js';
import { asidePath } from '../dist/io/output/siblings.js';
import { COMMAND } from '../test/support/command.js';
import { inWorkspace, resultsIn } from '../test/support/long-jobs.js';
import { toyExperts } from '../test/support/mlx.js';
import { fileHash, toyLlama } from '../test/support/models.js';
import { scratchPath } from '../test/support/scratch.js';
import { slowDisk } from './slow-disk.js';

const KILLS = Number(process.env.KILLS ?? 20);
const SEED = Number(process.env.KILLS_SEED ?? 1);
const WRITING_SECONDS = 2;
const PUBLISHING_MS = 200;
const STARTING_MS = 500;
/** A journal that is longer than this has a unit. */
const JOURNAL_HEADER_BYTES = 280;

// Its two largest tensors take several units each.
const llamas = [toyLlama({ config: { vocab_size: 12_000, num_hidden_layers: 4 }, shards: 3 }), toyLlama()];
const experts = [toyExperts(), toyExperts({ settings: { moe_intermediate_size: 128 } })];
/** Of each pair of sources, the second makes the older output. */
const CASES = [
  ['one GGUF', convert, llamas, 'out.gguf', { type: 'q8_0' }],
  ['MLX shards', convert, llamas, 'out', { type: 'mlx-4bit', maxShardSize: 1_000_000 }],
  ['bitsandbytes', convert, llamas, 'out', { type: 'bnb-nf4' }],
  ['cast', cast, llamas, 'out', {}],
  ['pack', pack, experts, 'out', { type: 'mlx-4bit' }],
];

const tally = { kills: 0, starting: 0, locked: 0, writing: 0, publishing: 0, overOlder: 0, outputs: 0, resumed: 0 };
const namesIn = (folder) => (fs.existsSync(folder) ? fs.readdirSync(folder) : []);
const flagsOf = (options) =>
  Object.entries(options).map(([key, value]) => `--${key.replace(/[A-Z]/g, '-$&').toLowerCase()}=${value}`);

/** All that has a final name in a folder. A receipt or a manifest counts without its time. */
function contentsOf(folder) {
  const contents = {};
  for (const name of namesIn(folder).filter((each) => !each.startsWith('.weightsmith-'))) {
    const file = path.join(folder, name);
    if (fs.statSync(file).isDirectory()) contents[name] = contentsOf(file);
    else if (name.endsWith('receipt.json')) contents[name] = resultsIn(JSON.parse(fs.readFileSync(file)));
    else if (name === 'conversion_manifest.json') contents[name] = JSON.parse(fs.readFileSync(file)).safetensors;
    else contents[name] = fileHash(file);
  }
  return contents;
}

async function inOneRun(job, source, name, options) {
  const destination = scratchPath(name);
  const { bytes } = await job(source, destination, options);
  const folder = path.dirname(destination);
  return { folder, bytes, contents: contentsOf(folder) };
}

/** Only these may lie under the final names: nothing, the older output, or the new one. A file may lack its receipt. */
function assertNothingWrong(destination, expected, older) {
  const name = path.basename(destination);
  const found = contentsOf(path.dirname(destination));
  if (Object.keys(found).length === 0) {
    if (older) assert.deepEqual(contentsOf(asidePath(destination)), older.contents[name], 'the older output is lost');
    return;
  }
  const isOlder = older && JSON.stringify(found[name]) === JSON.stringify(older.contents[name]);
  const { contents } = isOlder ? older : expected;
  assert.deepEqual(found, Object.keys(found).length === 1 ? { [name]: contents[name] } : contents);
}

/** A moment counts from a step of the run, so that a busy machine does not bring every kill into the start. */
function momentsFrom(seed) {
  const draws = fc.sample(fc.noBias(fc.nat(999)), { seed, numRuns: 100 * KILLS });
  const draw = () => draws.pop() / 1000;
  return () => {
    const kind = draw();
    if (kind < 0.1) return { phase: 'starting', delay: draw() * STARTING_MS };
    if (kind < 0.2) return { phase: 'locked', delay: draw() * STARTING_MS };
    if (kind < 0.4) return { phase: 'publishing', delay: draw() * PUBLISHING_MS };
    return { phase: 'writing', delay: draw() * WRITING_SECONDS * 600 };
  };
}

async function runUntil(moment, words, env, destination) {
  const journal = inWorkspace(destination, 'whole', 'journal');
  const journalBytes = () => fs.statSync(journal, { throwIfNoEntry: false })?.size ?? 0;
  const earlierBytes = Math.max(journalBytes(), JOURNAL_HEADER_BYTES);
  const child = spawn(process.execPath, [COMMAND, ...words], { env, stdio: ['ignore', 'ignore', 'pipe'] });
  const ended = Promise.all([once(child, 'close'), text(child.stderr)]);
  const hasBegun = {
    starting: () => true,
    locked: () => namesIn(inWorkspace(destination)).some((name) => name.includes(`.${child.pid}.`)),
    writing: () => journalBytes() > earlierBytes || hasBegun.publishing(),
    publishing: () => fs.existsSync(inWorkspace(destination, 'publishing.json')),
  };
  while (moment && !hasBegun[moment.phase]() && child.exitCode === null) await sleep(10);
  const timer = moment && setTimeout(() => child.kill('SIGKILL'), moment.delay);
  const [[status, signal], stderr] = await ended;
  clearTimeout(timer);
  if (stderr.includes('[resumed]')) tally.resumed++;
  return { status, wasKilled: signal === 'SIGKILL', stderr };
}

async function killAndResume([, job, [source, olderSource], name, options], index) {
  const expected = await inOneRun(job, source, name, options);
  const olderOutput = await inOneRun(job, olderSource, name, options);
  assert.notDeepEqual(olderOutput.contents[name], expected.contents[name]);
  const slow = { ...process.env, ...slowDisk(expected.bytes, WRITING_SECONDS) };
  const nextMoment = momentsFrom(SEED * CASES.length + index);

  for (let left = Math.ceil(KILLS / CASES.length), round = index; left > 0; round++) {
    const destination = scratchPath(name);
    const folder = path.dirname(destination);
    const older = round % 2 === 0 ? olderOutput : undefined;
    if (older) fs.cpSync(older.folder, folder, { recursive: true });
    const words = [job.name, source, destination, ...flagsOf(options), '--threads=1', ...(older ? ['--force'] : [])];
    let last = { wasKilled: true };
    for (let kills = 1 + (round % 3); last.wasKilled; kills--) {
      const moment = kills > 0 && left > 0 ? nextMoment() : undefined;
      last = await runUntil(moment, words, moment ? slow : process.env, destination);
      assertNothingWrong(destination, expected, older);
      if (!last.wasKilled) break;
      left--;
      for (const key of ['kills', moment.phase, ...(older ? ['overOlder'] : [])]) tally[key]++;
    }
    // A run that was killed after its very last step has left a finished output.
    assert.ok(last.status === 0 || (!older && last.stderr.includes('[destination-exists]')), last.stderr);
    assert.deepEqual(contentsOf(folder), expected.contents);
    assert.deepEqual(namesIn(folder), namesIn(expected.folder));
    tally.outputs++;
  }
}

test(`${KILLS} kills leave nothing wrong, and each output ends as one run's`, { concurrency: true }, async (t) => {
  await Promise.all(CASES.map((each, index) => t.test(each[0], () => killAndResume(each, index))));
  t.diagnostic(JSON.stringify(tally));
  assert.ok(tally.kills >= KILLS && tally.resumed >= KILLS / 4, JSON.stringify(tally));
});
