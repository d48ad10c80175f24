// --slurm on a real Slurm.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { convert, release } from '../dist/index.js';
import { weightsmith } from '../test/support/command.js';
import { inWorkspace, outputHashes } from '../test/support/long-jobs.js';
import { fileHash, toyLlama } from '../test/support/models.js';
import { scratchPath } from '../test/support/scratch.js';
import { slowDisk } from './slow-disk.js';
import { lackOfSlurm, startCluster } from './slurm-cluster.js';

const LISTENING = '0A';

/** As the kernel spells them: 127.0.0.1 is 0100007F. */
function addressesListeningOn(ports) {
  const tables = ['/proc/net/tcp', '/proc/net/tcp6'].filter((file) => fs.existsSync(file));
  const rows = tables.flatMap((file) => fs.readFileSync(file, 'utf8').split('\n'));
  return rows.flatMap((row) => {
    const [, local = '', , state] = row.trim().split(/\s+/);
    const [address, port] = local.split(':');
    return state === LISTENING && ports.includes(String(Number.parseInt(port, 16))) ? [address] : [];
  });
}

test('an array with a cancelled and retried task gives the files of one run', {
  skip: await lackOfSlurm(),
}, async (t) => {
  const source = toyLlama({ config: { num_hidden_layers: 8 }, shards: 2 });
  const whole = scratchPath('out');
  const { bytes } = await convert(source, whole, { type: 'mlx-4bit', maxShardSize: 500_000 });
  const destination = scratchPath(`it's $(an) "odd" 100%j\r\nname/out`);

  const { env, ports, slurm, until, stop } = await startCluster();
  const queued = () => slurm('squeue', '--noheader', '--array', '--format=%i').split('\n').filter(Boolean);
  const stateOf = (id) => slurm('squeue', '--noheader', '--states=all', '--format=%T', `--jobs=${id}`);
  t.after(stop);
  assert.deepEqual(addressesListeningOn(ports), ['0100007F', '0100007F']);

  const submit = async (variables, ...flags) => {
    const words = ['convert', source, destination, '--type', 'mlx-4bit', '--max-shard-size', '500000', '--json'];
    const cluster = ['--slurm', '3', '--sbatch=--cpus-per-task=1', '--sbatch=--mem=600', ...flags];
    const { status, stdout, stderr } = await weightsmith([...words, ...cluster], { env: { ...env, ...variables } });
    assert.equal(status, 0, stderr);
    return JSON.parse(stdout).slurm;
  };

  const first = await submit(slowDisk(bytes / 3, 5));
  const journal = inWorkspace(destination, '2-of-3', 'journal');
  await until('part 2 has done some work', () => fs.existsSync(journal) && fs.readFileSync(journal).includes('units'));
  slurm('scancel', `${first.array.id}_2`);
  await until('part 2 has ended', () => !queued().includes(`${first.array.id}_2`));
  assert.ok(!fs.existsSync(inWorkspace(destination, '2-of-3', 'done.json')));

  // Parts 1 and 3 may still be running, and the new join must wait for them too.
  const retry = await submit({}, '--part', '2/3');
  await until('the queue is empty', () => queued().length === 0);
  const logOf = (name) => fs.readFileSync(path.join(retry.logs, name), 'utf8');
  assert.deepEqual([first.join.id, retry.join.id].map(stateOf), ['CANCELLED', 'COMPLETED'], logOf('join.log'));
  assert.match(logOf('part-2.log'), /CANCELLED.*\[resumed\].*Wrote part 2 of 3/s);
  assert.deepEqual(outputHashes(destination), outputHashes(whole));
  assert.ok(!fs.existsSync(inWorkspace(destination)));
});

test('a release on the cluster has the quants and the card of one run', { skip: await lackOfSlurm() }, async (t) => {
  const [source, whole, destination] = [toyLlama(), scratchPath('out'), scratchPath('out')];
  await release(source, whole, { baseModel: 'acme/toy' });
  const { env, slurm, until, stop } = await startCluster();
  t.after(stop);

  const cluster = ['--slurm', '2', '--sbatch=--cpus-per-task=1', '--sbatch=--mem=600'];
  const words = ['release', source, destination, '--base-model', 'acme/toy', ...cluster];
  const { status, stderr } = await weightsmith(words, { env });
  assert.equal(status, 0, stderr);
  await until('the queue is empty', () => slurm('squeue', '--noheader') === '');
  assert.deepEqual(fs.readdirSync(destination), fs.readdirSync(whole));
  for (const name of fs.readdirSync(whole).filter((each) => !each.endsWith('.receipt.json'))) {
    assert.equal(fileHash(path.join(destination, name)), fileHash(path.join(whole, name)), name);
  }
});
