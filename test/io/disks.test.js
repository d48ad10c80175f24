// Destinations as containers and clusters have them. Most need a machine that lets the tests mount a disk.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { convert, join, verify } from '../../dist/index.js';
import { COMMAND, refuses, warningCodes } from '../support/command.js';
import { addFiles, stopAt, tinyModel } from '../support/long-jobs.js';
import { scratchFile, scratchFolder, scratchPath } from '../support/scratch.js';

const source = tinyModel(4);
const NOBODY = 65534;
const SHARDS = { type: 'f32', maxShardSize: 2200 };

/** A new folder with something mounted on it for the length of a test. Where that is not allowed, the test is skipped. */
function mounted(context, ...words) {
  const folder = scratchPath('a volume');
  fs.mkdirSync(folder);
  if (process.platform !== 'linux' || spawnSync('mount', [...words, folder]).status !== 0) {
    context.skip('this user cannot mount a disk here');
    return undefined;
  }
  context.after(() => spawnSync('umount', [folder]));
  return folder;
}

async function assertWorksWithin(folder) {
  await stopAt(0.5, convert, source, folder, {});
  assert.deepEqual(warningCodes(await convert(source, folder)), ['resumed']);
  addFiles(folder, { 'NOTES.md': 'mine' });
  for (const index of [1, 2]) await convert(source, folder, { ...SHARDS, part: { index, count: 2 } });
  const { files } = await join(folder, { force: true });
  const names = [...files.map(({ name }) => name), 'NOTES.md', 'weightsmith.receipt.json'];
  assert.deepEqual(fs.readdirSync(folder).sort(), names.sort());
  assert.deepEqual([(await verify(folder)).ok, fs.readdirSync(path.dirname(folder)).length], [true, 1]);
}

for (const [title, words] of [
  ['a mount point', ['-t', 'tmpfs', 'tmpfs']],
  ['a folder that is bound to another of the same disk', ['--bind', scratchFolder()]],
]) {
  test(`${title} is a destination`, async (context) => {
    const folder = mounted(context, ...words);
    if (folder) await assertWorksWithin(folder);
  });
}

test('a folder in a read-only parent is a destination', async (context) => {
  if (process.platform === 'win32') return context.skip('Windows has no such modes');
  const folder = scratchPath('out');
  const parent = path.dirname(folder);
  fs.mkdirSync(folder);
  fs.chmodSync(parent, 0o555);
  context.after(() => fs.chmodSync(parent, 0o755));
  if (process.getuid() !== 0) return assertWorksWithin(folder);

  // No mode holds root back.
  for (const each of [path.dirname(parent), path.dirname(source)]) fs.chmodSync(each, 0o755);
  fs.chownSync(folder, NOBODY, NOBODY);
  const asNobody = (...words) => spawnSync(process.execPath, [COMMAND, ...words], { uid: NOBODY, cwd: parent });
  if (asNobody('--version').status !== 0) return context.skip('an unprivileged user cannot run the command here');
  for (const flags of [[], ['--force']]) assert.equal(asNobody('convert', source, folder, ...flags).status, 0);
  assert.deepEqual([(await verify(folder)).ok, fs.readdirSync(parent)], [true, ['out']]);
  assert.match(`${asNobody('convert', source, path.join(parent, 'new'), '--dry-run').stderr}`, /permission denied/);
});

test('a read-only disk is named, in a dry run too', async (context) => {
  const folder = mounted(context, '-t', 'tmpfs', '-o', 'ro', 'tmpfs');
  for (const name of folder ? ['', 'out.safetensors', 'new/out'] : []) {
    for (const dryRun of [true, false])
      await refuses(convert(source, path.join(folder, name), { dryRun }), 'io-failed', /the disk is read-only/);
  }
});

test('a file where a folder should be is named', () =>
  refuses(convert(source, path.join(scratchFile('a', ''), 'out'), { dryRun: true }), 'io-failed', /is a file/));

test('free blocks are counted in frsize', async (context) => {
  context.mock.method(fs, 'statfsSync', () => ({ blocks: 100, bavail: 2, bsize: 2 ** 20, frsize: 512 }));
  await refuses(convert(source, scratchPath('out')), 'disk-full', /has 1(\.0+)? KiB free/);
});
