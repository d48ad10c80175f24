// Sizes and counts that take too long for `npm test`.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { convert, diff, verify } from '../dist/index.js';
import { readRecordFile } from '../dist/io/files.js';
import { COMMAND, run } from '../test/support/command.js';
import { tinyModel } from '../test/support/long-jobs.js';
import { fingerprints, floatTensor, safetensorsWith } from '../test/support/models.js';
import { scratchPath } from '../test/support/scratch.js';

test('a receipt of more than 100 MB is read by verify, diff and --force', async () => {
  const tensors = [0, 1, 2].map((index) => floatTensor(`w${index}`, [1], [index]));
  const [source, output] = [path.dirname(safetensorsWith(tensors)), scratchPath('out')];
  fs.writeFileSync(path.join(source, 'config.json'), '{}');
  await convert(source, output);
  const file = path.join(output, 'weightsmith.receipt.json');
  const receipt = readRecordFile(file);
  const dropped = Array(25_000).fill({ name: 'w'.repeat(4096), reason: 'unused' });
  fs.writeFileSync(file, JSON.stringify({ ...receipt, dropped }));
  assert.ok(fs.statSync(file).size > 100e6);
  const { checks } = await verify(output, { source });
  assert.deepEqual(
    checks.slice(-2).map(({ name, status }) => `${name} ${status}`),
    ['hashes passed', 'source passed'],
  );
  await assert.doesNotReject(diff(source, output));
  assert.deepEqual((await convert(source, output, { force: true })).warnings, []);
});

test('320 shards are read and written under a limit of 256 open files', async () => {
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
