// SIGKILL at random moments. KILLS says how many, and KILLS_SEED draws other moments.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import path from 'node:path';
import { text } from 'node:stream/consumers';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import fc from 'fast-check';
import { cast, convert, editMetadata, pack } from '../dist/index.js';
import { COMMAND } from '../test/support/command.js';
import { addFiles, inWorkspace, resultsIn, USER_FILES } from '../test/support/long-jobs.js';
import { toyExperts } from '../test/support/mlx.js';
import { fileHash, toyLlama } from '../test/support/models.js';
import { scratchPath } from '../test/support/scratch.js';
import { slowDisk } from './slow-disk.js';

const KILLS = Number(process.env.KILLS ?? 20);
const SEED = Number(process.env.KILLS_SEED ?? 1);
const WRITING_SECONDS = 2;
/** What slow-disk.cjs gives each rename. */
const RENAME_MS = 40;
const STARTING_MS = 500;
/** A journal that is longer than this has a unit. */
const JOURNAL_HEADER_BYTES = 330;

// Its two largest tensors take several units each.
const llamas = [toyLlama({ config: { vocab_size: 12_000, num_hidden_layers: 4 }, shards: 3 }), toyLlama()];
const experts = [toyExperts(), toyExperts({ settings: { moe_intermediate_size: 128 } })];
const SHARDS = { type: 'mlx-4bit', maxShardSize: 1_000_000 };
const RENAMING = { set: 'general.name', value: 'Edited' };

const flagsOf = (options) =>
  Object.entries(options).map(([key, value]) => `--${key.replace(/[A-Z]/g, '-$&').toLowerCase()}=${value}`);

/** Of a pair of sources, the second makes the older output. */
function writing(job, [source, olderSource], name, options) {
  return {
    name,
    older: (destination) => job(olderSource, destination, options),
    inOneRun: (destination) => job(source, destination, options),
    words: (destination) => [job.name, source, destination, ...flagsOf(options)],
  };
}

const CASES = {
  'one GGUF': writing(convert, llamas, 'out.gguf', { type: 'q8_0' }),
  'MLX shards': writing(convert, llamas, 'out', SHARDS),
  bitsandbytes: writing(convert, llamas, 'out', { type: 'bnb-nf4' }),
  cast: writing(cast, llamas, 'out', {}),
  pack: writing(pack, experts, 'out', { type: 'mlx-4bit' }),
  join: {
    ...writing(convert, llamas, 'out', SHARDS),
    async prepare(destination) {
      for (const index of [1, 2]) await convert(llamas[0], destination, { ...SHARDS, part: { index, count: 2 } });
    },
    words: (destination) => ['join', destination],
    onceDone: '[not-found]',
  },
  'meta set': {
    name: 'out.gguf',
    isInPlace: true,
    older: (destination) => convert(llamas[0], destination, { type: 'q8_0' }),
    async inOneRun(destination) {
      await this.older(destination);
      return editMetadata(destination, [RENAMING]);
    },
    words: (destination) => ['meta', destination, 'set', RENAMING.set, RENAMING.value],
  },
};
const CASE_COUNT = Object.keys(CASES).length;

const tally = { kills: 0, starting: 0, locked: 0, writing: 0, publishing: 0, overOlder: 0, outputs: 0, resumed: 0 };
const namesIn = (folder) => (fs.existsSync(folder) ? fs.readdirSync(folder) : []);
const isReceipt = (name) => name.endsWith('receipt.json');
const withoutReceipt = (contents) => Object.fromEntries(Object.entries(contents).filter(([name]) => !isReceipt(name)));
const isWithin = (some, all) => Object.keys(some).every((name) => isDeepStrictEqual(some[name], all[name]));
const firstIn = (receipt) => (receipt.previous ? firstIn(receipt.previous) : receipt);

/** A receipt or a manifest counts without its time, and a receipt with the start of its history. */
function contentOf(file) {
  if (file.endsWith('conversion_manifest.json')) return JSON.parse(fs.readFileSync(file)).safetensors;
  if (!isReceipt(file)) return fileHash(file);
  const receipt = JSON.parse(fs.readFileSync(file));
  return [receipt, firstIn(receipt)].map(resultsIn);
}

/** All that has a final name in a folder, by relative name. */
function contentsOf(folder) {
  const names = fs.existsSync(folder) ? fs.readdirSync(folder, { recursive: true }) : [];
  const files = names.filter(
    (name) => !name.startsWith('.weightsmith-') && fs.statSync(path.join(folder, name)).isFile(),
  );
  return Object.fromEntries(files.map((name) => [name, contentOf(path.join(folder, name))]));
}

const isFile = (destination) => destination.endsWith('.gguf');
const folderOf = (destination) => (isFile(destination) ? path.dirname(destination) : destination);

async function outputOf(name, write) {
  const destination = scratchPath(name);
  const { bytes } = await write(destination);
  return { destination, bytes, contents: contentsOf(folderOf(destination)) };
}

/** The final names hold the user's files, and files of only one model. What a loader opens first implies all of it. */
function assertNothingWrong(destination, { expected, older = {}, users, isInPlace }) {
  const all = contentsOf(folderOf(destination));
  assert.ok(isWithin(users, all), "a file of the user's is lost");
  const found = Object.fromEntries(Object.entries(all).filter(([name]) => !(name in users)));
  if (isInPlace) assert.ok(Object.keys(found).some(isReceipt), 'the receipt is lost');
  // Only an edited file may lie beside its old receipt, whose history the new one will take over.
  const [files, receipts] = [withoutReceipt(found), Object.keys(found).filter(isReceipt)];
  const model = [expected, older].find((each) => isWithin(isInPlace ? files : found, each));
  assert.ok(model, 'two models are mixed');
  for (const name of isInPlace ? receipts : []) assert.deepEqual(found[name][1], older[name][1]);
  const isOffered = (isFile(destination) ? path.basename(destination) : 'config.json') in found;
  if (isOffered) assert.ok([expected, older].some((each) => isDeepStrictEqual(files, withoutReceipt(each))));
  if (isDeepStrictEqual(files, withoutReceipt(expected))) return;
  const waiting = contentsOf(inWorkspace(destination, 'replaced'));
  assert.ok(isWithin(older, { ...found, ...waiting }), 'the older output is lost');
}

/** A moment counts from a step of the run, so that a busy machine does not bring every kill into the start. */
function momentsFrom(seed) {
  const draws = fc.sample(fc.noBias(fc.nat(999)), { seed, numRuns: 100 * KILLS });
  const draw = () => draws.pop() / 1000;
  return (renames, isAimed) => {
    const kind = draw();
    if (isAimed || kind < 0.15) return { phase: 'publishing', delay: draw() * renames * RENAME_MS };
    if (kind < 0.25) return { phase: 'starting', delay: draw() * STARTING_MS };
    if (kind < 0.35) return { phase: 'locked', delay: draw() * STARTING_MS };
    return { phase: 'writing', delay: draw() * WRITING_SECONDS * 600 };
  };
}

async function runUntil(moment, words, env, destination) {
  const journal = inWorkspace(destination, 'whole', 'journal');
  const journalBytes = () => fs.statSync(journal, { throwIfNoEntry: false })?.size ?? 0;
  const earlierBytes = Math.max(journalBytes(), JOURNAL_HEADER_BYTES);
  const child = spawn(process.execPath, [COMMAND, ...words], { env, stdio: ['ignore', 'ignore', 'pipe'] });
  const ended = Promise.all([once(child, 'close'), text(child.stderr)]);
  const isJoining = () => words[0] === 'join' && fs.existsSync(inWorkspace(destination, 'whole'));
  const hasBegun = {
    starting: () => true,
    locked: () => namesIn(inWorkspace(destination)).some((name) => name.includes(`.${child.pid}.`)),
    writing: () => journalBytes() > earlierBytes || isJoining() || hasBegun.publishing(),
    publishing: () => fs.existsSync(inWorkspace(destination, 'publishing.json')),
  };
  while (moment && !hasBegun[moment.phase]() && child.exitCode === null) await sleep(10);
  const timer = moment && setTimeout(() => child.kill('SIGKILL'), moment.delay);
  const [[status, signal], stderr] = await ended;
  clearTimeout(timer);
  if (stderr.includes('[resumed]')) tally.resumed++;
  return { status, wasKilled: signal === 'SIGKILL', stderr };
}

async function killAndResume(job, index) {
  const { name, isInPlace } = job;
  const { bytes, contents: expected } = await outputOf(name, (destination) => job.inOneRun(destination));
  const olderOutput = await outputOf(name, job.older);
  assert.notDeepEqual(withoutReceipt(olderOutput.contents), withoutReceipt(expected));
  const slow = { ...process.env, ...slowDisk(bytes, WRITING_SECONDS) };
  const nextMoment = momentsFrom(SEED * CASE_COUNT + index);

  for (let left = Math.ceil(KILLS / CASE_COUNT), round = 0; left > 0; round++) {
    const destination = scratchPath(name);
    const older = isInPlace || round % 3 !== 1 ? olderOutput.contents : undefined;
    const users = older ? contentsOf(addFiles(folderOf(destination), USER_FILES)) : {};
    if (older) fs.cpSync(folderOf(olderOutput.destination), folderOf(destination), { recursive: true });
    await job.prepare?.(destination);
    const words = [...job.words(destination), '--threads=1', ...(older && !isInPlace ? ['--force'] : [])];
    const renames = older ? Object.keys(older).length + Object.keys(expected).length : 2;
    let last = { wasKilled: true };
    for (let kills = 1 + ((round + 1) % 3); last.wasKilled; kills--) {
      // Every other round ends with a kill that is aimed at publishing.
      const moment = kills > 0 && left > 0 ? nextMoment(renames, kills === 1 && round % 2 === 0) : undefined;
      last = await runUntil(moment, words, moment ? slow : process.env, destination);
      assertNothingWrong(destination, { expected, older, users, isInPlace });
      if (!last.wasKilled) break;
      left--;
      for (const key of ['kills', moment.phase, ...(older ? ['overOlder'] : [])]) tally[key]++;
    }
    // A run that was killed after its very last step has left a finished output.
    const onceDone = job.onceDone ?? (older ? undefined : '[destination-exists]');
    assert.ok(last.status === 0 || (onceDone && last.stderr.includes(onceDone)), last.stderr);
    assert.deepEqual(contentsOf(folderOf(destination)), { ...users, ...expected });
    assert.ok(!fs.existsSync(inWorkspace(destination)));
    tally.outputs++;
  }
}

test(`${KILLS} kills leave nothing wrong, and each output ends as one run's`, { concurrency: true }, async (t) => {
  await Promise.all(Object.entries(CASES).map(([title, job], index) => t.test(title, () => killAndResume(job, index))));
  t.diagnostic(JSON.stringify(tally));
  assert.ok(tally.kills >= KILLS && tally.resumed >= KILLS / 4, JSON.stringify(tally));
});
