// Only whole files of one source are published, and publishing may stop at any step.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { convert, editMetadata, join } from '../../dist/index.js';
import { destinationAt } from '../../dist/io/output/destination.js';
import { settleFile } from '../../dist/run/publishing.js';
import { refuses, warningCodes } from '../support/command.js';
import { addFiles, flipByte, inWorkspace, outputHashes, stopAt, tinyModel, USER_FILES } from '../support/long-jobs.js';
import { fileHash, sha256, toGguf, toyLlama } from '../support/models.js';
import { scratchFolder, scratchPath } from '../support/scratch.js';

const source = tinyModel(4);
const F32 = { type: 'f32', maxShardSize: 2200, threads: 1 };
const FORCE = { ...F32, force: true };
const SHARD = 'model-00001-of-00002.safetensors';
const partOf = (index) => ({ ...F32, part: { index, count: 2 } });

async function written(options, from = source) {
  const folder = scratchPath('out');
  await convert(from, folder, options);
  return folder;
}

/** An `onProgress` that acts once, when this share is done. */
function at(share, action) {
  let hasActed = false;
  return ({ doneBytes, totalBytes }) => {
    if (hasActed || doneBytes < share * totalBytes) return;
    hasActed = true;
    action();
  };
}

const expected = outputHashes(await written(F32));

describe('a staged shard that is not as it was written replaces nothing, and is written again', () => {
  const HARMS = {
    deleted: (file) => fs.unlinkSync(file),
    emptied: (file) => fs.truncateSync(file),
    overwritten: (file) => flipByte(file, 300),
    'given another header': (file) => flipByte(file, 20),
    swapped(file) {
      fs.writeFileSync(`${file}.other`, Buffer.alloc(fs.statSync(file).size));
      fs.renameSync(`${file}.other`, file);
    },
  };
  for (const [title, harm] of Object.entries(HARMS)) {
    test(title, async () => {
      const folder = await written();
      const before = outputHashes(folder);
      const onProgress = at(0.25, () => harm(inWorkspace(folder, 'whole', 'files', SHARD)));
      await refuses(convert(source, folder, { ...FORCE, onProgress }), 'io-failed', /unfinished copy of .*00001/);
      assert.deepEqual(outputHashes(folder), before);
      await convert(source, folder, FORCE);
      assert.deepEqual(outputHashes(folder), expected);
    });
  }

  test('after join has hashed it', async () => {
    const folder = await written(partOf(1));
    await convert(source, folder, partOf(2));
    const onProgress = at(1, () => flipByte(inWorkspace(folder, '1-of-2', 'files', SHARD), 300));
    await refuses(join(folder, { onProgress }), 'io-failed', /unfinished copy/);
    assert.ok(!fs.existsSync(folder));
  });
});

describe('a source that keeps its size, its times and most of its bytes', () => {
  function copyOfSource() {
    const copy = scratchPath(path.basename(source));
    fs.cpSync(source, copy, { recursive: true });
    for (const name of fs.readdirSync(copy)) fs.utimesSync(path.join(copy, name), 1, 1);
    return copy;
  }
  /** The first release's work is judged by file times, and a toy's whole run can fall within one tick of their clock. */
  const nextFileTime = () => sleep(25);
  function retrain(copy) {
    const file = path.join(copy, 'model.safetensors');
    // Within the first tensor, and between two of the samples.
    flipByte(file, Math.floor(fs.statSync(file).size / 4) + 20);
    fs.utimesSync(file, 1, 1);
    return copy;
  }

  test('starts afresh after a stop', async () => {
    const [copy, folder] = [copyOfSource(), scratchPath('out')];
    await stopAt(0.75, convert, copy, folder, F32);
    assert.deepEqual(warningCodes(await convert(retrain(copy), folder, F32)), ['restarted']);
    assert.deepEqual(outputHashes(folder), outputHashes(await written(F32, copy)));
  });

  test('starts afresh from a journal of the first release, which has no stamps', async () => {
    const [copy, folder] = [copyOfSource(), scratchPath('out')];
    await stopAt(0.75, convert, copy, folder, F32);
    const journal = inWorkspace(folder, 'whole', 'journal');
    const [, first, ...units] = fs.readFileSync(journal, 'utf8').split('\n');
    const header = JSON.stringify({ ...JSON.parse(first.slice(9)), stamps: undefined });
    fs.writeFileSync(journal, ['', `${sha256(header).slice(0, 8)} ${header}`, ...units].join('\n'));
    await nextFileTime();
    const { warnings } = await convert(retrain(copy), folder, F32);
    assert.match(warnings[0].message, /a source or an input file that has changed/);
  });

  test('fails during a run', async () => {
    const copy = copyOfSource();
    const onProgress = at(0.5, () => retrain(copy));
    await refuses(convert(copy, scratchPath('out'), { ...F32, onProgress }), 'source-changed');
  });

  test('is refused by join, while a true copy with other times is not', async () => {
    const folder = await written(partOf(1), copyOfSource());
    await convert(retrain(copyOfSource()), folder, partOf(2));
    await refuses(join(folder), 'parts-mismatch', /a source or an input file/);
    await convert(source, folder, partOf(2));
    await join(folder);
    assert.deepEqual(outputHashes(folder), expected);
  });

  test('is refused by join beside an older part of the first release', async () => {
    const copy = copyOfSource();
    const folder = await written(partOf(1), copy);
    const record = inWorkspace(folder, '1-of-2', 'done.json');
    fs.writeFileSync(record, JSON.stringify({ ...JSON.parse(fs.readFileSync(record)), source: undefined }));
    await convert(copy, folder, partOf(2));
    await join(folder, { dryRun: true });
    await nextFileTime();
    await convert(retrain(copy), folder, partOf(2));
    await refuses(join(folder), 'parts-mismatch', /Run --part 1\/2 again/);
  });
});

/** Runs a job, and gives a copy of its destination after each rename: what a kill there would leave. */
async function statesDuring(context, destination, job) {
  const { renameSync } = fs;
  const states = [];
  const { mock } = context.mock.method(fs, 'renameSync', (from, to) => {
    renameSync(from, to);
    const copy = scratchFolder();
    const filter = (file) => !path.basename(file).startsWith('lock.');
    fs.cpSync(path.dirname(destination), copy, { recursive: true, filter });
    states.push(path.join(copy, path.basename(destination)));
  });
  await job().finally(() => mock.restore());
  return states;
}

function refuseRenames(context, isRefused) {
  const { renameSync } = fs;
  return context.mock.method(fs, 'renameSync', (from, to) => {
    if (isRefused(to)) throw Object.assign(new Error('refused'), { code: 'EPERM', syscall: 'rename' });
    renameSync(from, to);
  }).mock;
}

describe('publishing into a folder', () => {
  const olderOutput = async () => addFiles(await written({ type: 'f16', maxShardSize: 1100 }), USER_FILES);
  const withUsers = { ...outputHashes(addFiles(scratchFolder(), USER_FILES)), ...expected };

  test('never mixes two models or offers half of one, and is finished from every step', async (context) => {
    const folder = await olderOutput();
    const older = outputHashes(folder);
    const states = await statesDuring(context, folder, () => convert(source, folder, FORCE));
    assert.ok(states.length >= 10);
    for (const state of states) {
      const found = outputHashes(state);
      const whole = [older, withUsers].find((all) => Object.keys(found).every((name) => all[name] === found[name]));
      assert.ok(whole, 'two models are mixed');
      if (found['config.json']) assert.deepEqual(found, whole);
      await convert(source, state, FORCE);
      assert.deepEqual([outputHashes(state), fs.readdirSync(path.dirname(state))], [withUsers, ['out']]);
    }
  });

  test('is undone by a run that may not replace, or after a new file was lost', async (context) => {
    const folder = await olderOutput();
    const older = outputHashes(folder);
    const state = (await statesDuring(context, folder, () => convert(source, folder, FORCE))).at(-3);
    fs.unlinkSync(path.join(state, SHARD));
    await refuses(convert(source, state, F32), 'destination-exists', /--force/);
    assert.deepEqual(outputHashes(state), older);
  });

  test('is undone when a rename keeps being refused', async (context) => {
    const folder = await olderOutput();
    const older = outputHashes(folder);
    refuseRenames(context, (to) => to.endsWith(path.join('replaced', SHARD)));
    await refuses(convert(source, folder, FORCE), 'io-failed', /Close any program/);
    assert.deepEqual(outputHashes(folder), older);
  });
});

describe('an edit in place', () => {
  const llama = toyLlama({ config: { num_hidden_layers: 1 } });
  const RENAME = [{ set: 'general.name', value: 'edited' }];
  const receiptOf = (file) => JSON.parse(fs.readFileSync(`${file}.receipt.json`));
  const firstIn = (receipt) => (receipt.previous ? firstIn(receipt.previous) : receipt);

  test("keeps the receipt's history at every step", async (context) => {
    const { file } = await toGguf(llama);
    const original = receiptOf(file);
    for (const state of await statesDuring(context, file, () => editMetadata(file, RENAME))) {
      assert.deepEqual(firstIn(receiptOf(state)), original);
      await editMetadata(state, RENAME);
      const receipt = receiptOf(state);
      assert.deepEqual([fileHash(state), receipt.files[0].sha256], [fileHash(file), fileHash(file)]);
      assert.deepEqual(firstIn(receipt), original);
    }
  });

  test('that was killed just before its receipt is given it', async (context) => {
    const { file } = await toGguf(llama);
    const state = (await statesDuring(context, file, () => editMetadata(file, [{ delete: 'general.name' }]))).at(-2);
    await settleFile(destinationAt(state, 'file'), {});
    assert.deepEqual(receiptOf(state), receiptOf(file));
  });

  test('that the first release left without a receipt gets its history back', async (context) => {
    const { file } = await toGguf(llama);
    const state = (await statesDuring(context, file, () => editMetadata(file, RENAME))).at(-3);
    const record = inWorkspace(state, 'publishing.json');
    fs.writeFileSync(record, JSON.stringify({ ...JSON.parse(fs.readFileSync(record)), leaving: undefined }));
    fs.unlinkSync(`${state}.receipt.json`);
    await editMetadata(state, RENAME);
    assert.deepEqual(receiptOf(state).previous, receiptOf(file).previous);
  });

  test('outlasts a brief refusal to rename, and otherwise leaves the file and its receipt', async (context) => {
    const { file } = await toGguf(llama);
    const before = [fileHash(file), receiptOf(file)];
    let refusals = Infinity;
    let refused;
    refuseRenames(context, (to) => to === refused && refusals-- > 0);
    for (refused of [file, `${file}.receipt.json`]) {
      await refuses(editMetadata(file, RENAME), 'io-failed', /Close any program/);
      assert.deepEqual([fileHash(file), receiptOf(file)], before);
    }
    [refused, refusals] = [file, 2];
    await editMetadata(file, RENAME);
    assert.deepEqual(receiptOf(file).previous, before[1]);
  });
});
