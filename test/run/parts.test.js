import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { cast, convert, join, pack } from '../../dist/index.js';
import { asidePath } from '../../dist/io/output/workspace.js';
import { assertNothingWritten, refuses, warningCodes, withFailingDisk } from '../support/command.js';
import { commandLine } from '../support/command-line.js';
import { flipByte, inWorkspace, outputHashes, resultsIn, stopAt } from '../support/long-jobs.js';
import { jsonIn, toyExperts } from '../support/mlx.js';
import { toyLlama } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';

const llama = toyLlama({ shards: 3 });
const F16 = { type: 'f16', maxShardSize: 600_000 };
const partOf = (index, count, options = F16) => ({ ...options, part: { index, count } });

async function inParts(indexes, count = indexes.length) {
  const destination = scratchPath('out');
  for (const index of indexes) await convert(llama, destination, partOf(index, count));
  return destination;
}

describe('parts and join give the files and the receipt of one run', () => {
  const CASES = [
    ['a split GGUF', convert, llama, 'out.gguf', { type: 'q8_0', maxShardSize: 300_000 }],
    ['MLX, with weights that span shards', convert, llama, 'out', { type: 'mlx-4bit', maxShardSize: 70_000 }],
    ['bitsandbytes', convert, llama, 'out', { type: 'bnb-fp4', maxShardSize: 200_000 }],
    ['cast', cast, llama, 'out', {}],
    ['pack', pack, toyExperts(), 'out', { type: 'mlx-4bit' }],
  ];
  for (const [title, job, source, name, options] of CASES) {
    test(title, async () => {
      const [whole, destination] = [name, name].map(scratchPath);
      const expected = await job(source, whole, options);
      const parts = await Promise.all([3, 1, 2].map((index) => job(source, destination, partOf(index, 3, options))));
      assert.deepEqual(outputHashes(destination), {});
      assert.deepEqual(
        parts.flatMap(({ files }) => files.map((file) => file.name)).sort(),
        expected.files.map((file) => file.name).sort(),
      );
      const joined = await join(destination);
      assert.deepEqual(
        [outputHashes(destination), resultsIn(joined.receipt)],
        [outputHashes(whole), resultsIn(expected.receipt)],
      );
      assert.deepEqual([joined.parameters, joined.warnings], [expected.parameters, expected.warnings]);
      assert.ok(!fs.existsSync(inWorkspace(destination)));
      if (job === cast)
        assert.deepEqual(
          ...[destination, whole].map((folder) => jsonIn(folder, 'conversion_manifest.json').safetensors),
        );
    });
  }
});

test('parts are balanced by what their files cost, and a spare one has none', async () => {
  const planned = (index, count, options) =>
    convert(llama, scratchPath('out.gguf'), { ...partOf(index, count, options), dryRun: true });
  const options = { type: 'q4_k_m', maxShardSize: 80_000 };
  const shares = await Promise.all([1, 2, 3].map(async (index) => (await planned(index, 3, options)).parameters));
  assert.ok(Math.max(...shares) < 1.2 * Math.min(...shares), `${shares}`);
  assert.deepEqual((await planned(50, 50, options)).files, []);
});

test('a part can be stopped, run again, or be spare, and join then needs --force as one run would', async () => {
  const destination = scratchPath('out');
  await convert(llama, destination);
  await stopAt(0.5, convert, llama, destination, partOf(1, 2));
  await convert(llama, destination, partOf(2, 2));
  await refuses(join(destination, { force: true }), 'parts-missing', /lacks 1 of its 2 parts\. Run --part 1\/2/);
  for (const index of [1, 2])
    assert.deepEqual(warningCodes(await convert(llama, destination, partOf(index, 2))), ['resumed']);
  await refuses(join(destination), 'destination-exists');
  assert.equal((await join(destination, { force: true, dryRun: true })).receipt, undefined);
  await join(destination, { force: true });
  const many = await inParts(Array.from({ length: 12 }, (_, index) => index + 1));
  await join(many);
  assert.deepEqual(outputHashes(many), outputHashes(destination));
});

test('a part of another job, and a damaged file, are named with the part that mends them', async () => {
  const destination = await inParts([1, 3], 3);
  await convert(llama, destination, partOf(2, 3, { ...F16, type: 'bf16' }));
  await refuses(join(destination), 'parts-mismatch', /--part 2\/3 has other options/);
  const { files } = await convert(llama, destination, partOf(2, 3));
  const { name, bytes } = files.find(({ tensors }) => tensors.length > 0);
  flipByte(inWorkspace(destination, '2-of-3', 'files', name), bytes - 1);
  await refuses(join(destination), 'parts-damaged', new RegExp(`${name}.*--part 2/3`));
  await convert(llama, destination, partOf(2, 3));
  await join(destination);
});

test('a join that is killed at any rename is finished by the next', async () => {
  const whole = scratchPath('out');
  const { files } = await convert(llama, whole, F16);
  for (const rename of [2, files.length + 1, files.length + 2]) {
    const destination = await inParts([1, 2]);
    assert.equal((await withFailingDisk(`rename-${rename}`, 'join', destination)).status, null);
    await join(destination);
    assert.deepEqual(
      [outputHashes(destination), fs.readdirSync(path.dirname(destination))],
      [outputHashes(whole), ['out']],
    );
  }
});

test('parts that were written after a join died are not lost to its leftovers', async () => {
  const options = { ...F16, type: 'f32', maxShardSize: 3_000_000 };
  const [destination, whole] = [await inParts([1, 2]), scratchPath('out')];
  const files = [1, 2].flatMap((index) => fs.readdirSync(inWorkspace(destination, `${index}-of-2`, 'files')));
  // It moves each file, and then renames its record and the folder.
  await withFailingDisk(`rename-${files.length + 2}`, 'join', destination);
  assert.ok(fs.existsSync(destination) && fs.existsSync(inWorkspace(destination, 'publishing.json')));
  for (const index of [1, 2]) await convert(llama, destination, partOf(index, 2, options));
  await join(destination, { force: true });
  await convert(llama, whole, options);
  assert.deepEqual(outputHashes(destination), outputHashes(whole));
});

test('a link to a folder is followed even while the first release, killed, has that folder aside', async () => {
  const [folder, link] = ['out', 'link'].map(scratchPath);
  await convert(llama, folder);
  fs.symlinkSync(folder, link, 'junction');
  fs.renameSync(folder, asidePath(folder));
  await convert(llama, link, { force: true });
  assert.ok(fs.lstatSync(link).isSymbolicLink());
  assert.deepEqual(fs.readdirSync(path.dirname(folder)), ['out']);
});

test('the command runs parts, and refuses what cannot be shared', async () => {
  const destination = scratchPath('out');
  await refuses(convert(llama, destination, partOf(1, 2, {})), 'usage', /one file.*--max-shard-size/);
  await refuses(join(destination), 'not-found', /--part I\/N/);
  for (const text of ['0/2', '3/2', '1', 'a/b']) {
    assert.equal((await commandLine(['cast', llama, destination, '--part', text])).status, 2);
  }
  assertNothingWritten(destination);
  assert.match((await commandLine(['cast', llama, destination, '--part', '1/1'])).stdout, /Wrote part 1 of 1/);
  assert.match((await commandLine(['join', destination])).stdout, /Wrote .*out and its receipt/);
});
