// --slurm against a stand-in for sbatch. conformance/slurm.test.js has the real one.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import fc from 'fast-check';
import { convert } from '../../dist/index.js';
import { scriptsFor, shellWord } from '../../dist/run/slurm.js';
import { assertNothingWritten } from '../support/command.js';
import { commandLine } from '../support/command-line.js';
import { folderWith, isolatedEnvironment, startHub } from '../support/hub-server.js';
import { outputHashes } from '../support/long-jobs.js';
import { toyExperts } from '../support/mlx.js';
import { toGguf, toyLlama } from '../support/models.js';
import { scratchFolder, scratchPath } from '../support/scratch.js';
import { installSbatch } from '../support/stand-ins.js';

const ODD = `it's "a" $(touch made) \`touch made\` 100%j; *\r\n#SBATCH é`;
const SHARDED = ['--type', 'f16', '--max-shard-size', '600000'];
const llama = toyLlama({ shards: 2 });

const ONLY_RECORDS = { SBATCH_ONLY_RECORDS: '1' };
const { PATH } = process.env;

/** Runs a command line with the stand-in on PATH. Gives its ending, and the `calls` that sbatch took. */
async function submit(words, settings = ONLY_RECORDS, cwd = undefined) {
  const folder = scratchFolder();
  const SBATCH_CALLS = installSbatch(folder);
  const env = isolatedEnvironment({ PATH: `${folder}:${PATH}`, SBATCH_CALLS, ...settings });
  const ended = await commandLine(words, { env, cwd });
  return { ...ended, calls: JSON.parse(fs.readFileSync(SBATCH_CALLS, 'utf8')) };
}

/** Gives the calls that sbatch took. */
async function assertRefused({ destination, flags = [], settings }, code, pattern) {
  const words = ['convert', llama, destination, '--json', '--slurm', '2', ...flags];
  const { stdout, calls } = await submit(words, { ...ONLY_RECORDS, ...settings });
  const { error } = JSON.parse(stdout);
  assert.equal(error?.code, code, stdout);
  assert.match(error.message, pattern);
  return calls;
}

describe('--slurm', { skip: process.platform === 'win32' && 'Slurm does not run on Windows' }, () => {
  test('--slurm-parallel throttles the array, and does not reach the parts', async () => {
    const words = ['convert', llama, scratchPath('out'), ...SHARDED, '--slurm', '3', '--slurm-parallel', '2'];
    const { array } = JSON.parse((await submit([...words, '--json'])).stdout).slurm;
    assert.equal(array.options.at(-1), '--array=1-3%2');
    assert.doesNotMatch(array.script, /slurm-parallel/);
    const destination = scratchPath('out');
    await assertRefused({ destination, flags: ['--slurm-parallel', '0'] }, 'usage', /at least 1/);
    await assertRefused({ destination, flags: ['--sbatch=--array=1-2%1'] }, 'usage', /--slurm-parallel K/);
  });

  test('odd paths and names stay text, and the scripts give the files of one run', async () => {
    const cwd = scratchPath(ODD);
    fs.cpSync(llama, path.join(cwd, `-${ODD}`), { recursive: true });
    const flags = [...SHARDED, '--name', '--force', '--slurm=2', '--sbatch=--time=5', '--sbatch', '-pcpu', '--json'];
    const { stdout, calls } = await submit(['convert', ...flags, '--', `-${ODD}`, `out/${ODD}.gguf`], {}, cwd);
    const [array, join] = calls;
    assert.deepEqual([array.failures, join.failures], [[], []]);
    const whole = scratchPath(`${ODD}.gguf`);
    await convert(llama, whole, { type: 'f16', maxShardSize: 600_000, name: '--force' });
    assert.deepEqual(outputHashes(path.join(cwd, 'out')), outputHashes(whole));
    assert.deepEqual(fs.readdirSync(cwd).sort(), [`-${ODD}`, 'out']);

    const { slurm } = JSON.parse(stdout);
    assert.deepEqual([slurm.array.id, slurm.join.id, slurm.parts], ['71', '72', [1, 2]]);
    assert.ok(fs.statSync(slurm.logs).isDirectory());
    const log = `--output=${slurm.logs.replace('%', '%%')}/part-%a.log`;
    assert.deepEqual(array.options.slice(-4), [log, '--time=5', '-pcpu', '--array=1-2']);
    assert.deepEqual(join.options.slice(-3), [
      '-pcpu',
      '--dependency=afterok:71,singleton',
      '--kill-on-invalid-dep=yes',
    ]);
    assert.doesNotMatch(array.script + join.script, /\r|^#SBATCH/m);
  });

  test('bash reads any word back as it was', () => {
    const unit = fc.constantFrom(...`${ODD}\\!~{},=\t\x1b\u202e😀af0`);
    const words = fc.sample(fc.string({ unit, maxLength: 6 }), { seed: 1, numRuns: 500 });
    const script = `printf '%s\\0' ${words.map(shellWord).join(' ')}`;
    const printed = execFileSync('bash', ['--norc', '-c', script], { encoding: 'utf8', cwd: scratchFolder() });
    assert.deepEqual(printed.split('\0').slice(0, -1), words);
  });

  test('a task uses what Slurm gave it, unless the flags say otherwise', () => {
    for (const [limits, variables, expected] of [
      [{}, {}, '--threads 1'],
      [{}, { SLURM_CPUS_PER_TASK: 4, SLURM_CPUS_ON_NODE: 8, SLURM_MEM_PER_NODE: 900 }, '--threads 4 --memory 900MiB'],
      [{}, { SLURM_CPUS_ON_NODE: 384, SLURM_MEM_PER_CPU: 10 }, '--threads 256 --memory 3840MiB'],
      [{ threads: 3 }, { SLURM_CPUS_PER_TASK: 4, SLURM_MEM_PER_NODE: 0 }, '--threads 3'],
      [{ memory: 5e8 }, { SLURM_CPUS_PER_TASK: 4, SLURM_MEM_PER_NODE: 900 }, '--memory 500000000 --threads 4'],
    ]) {
      const { parts } = scriptsFor({ words: ['cast', 'in', 'out'], destination: 'out', count: 3, ...limits });
      const env = { PATH: process.env.PATH, SLURM_ARRAY_TASK_ID: 2, ...variables };
      const printed = execFileSync('bash', ['--norc', '-c', parts.replace(/^exec/m, 'echo')], {
        env,
        encoding: 'utf8',
      });
      assert.equal(printed.split(' cast ').at(-1), `${expected} --part 2/3 in out\n`);
    }
  });

  test('a token or a password reaches the tasks, but no script and no output', async (context) => {
    const hub = await startHub(llama);
    context.after(() => hub.close());
    const source = `${hub.filesUrl.replace('//', '//me:secret@')}model.safetensors.index.json?key=secret`;
    const words = ['cast', source, scratchPath('out'), '--slurm', '1', '--json'];
    const { stdout, stderr, calls } = await submit(words, { HF_TOKEN: 'hf_secret' });
    assert.deepEqual(
      calls.map(({ failures }) => failures),
      [[], []],
      stderr,
    );
    assert.doesNotMatch(stdout + stderr + JSON.stringify(calls), /secret/);
  });

  test('a retry submits one part, and --force goes to the join alone', async () => {
    const { file } = await toGguf(llama, { type: 'f16', maxShardSize: 600_000 });
    const first = path.join(path.dirname(file), fs.readdirSync(path.dirname(file)).sort()[0]);
    const words = ['quantize', '--keep-split', first, scratchPath('q.gguf'), 'Q8_0', '3', '--slurm', '2'];
    const { stdout, calls } = await submit([...words, '--part', '2/2', '--force']);
    assert.match(stdout, /part 2 of 2 as job array 71, and job 72 .*\nThe logs go to .*\n.*--part I\/2/);
    assert.equal(calls[0].options.at(-1), '--array=2');
    assert.deepEqual(
      calls.map(({ script }) => script.includes('--force')),
      [false, true],
    );
    assert.match(calls[1].script, /limits=\(--threads 3\)/);
  });

  test('a dry run prints the scripts, and submits nothing', async () => {
    const destination = scratchPath('out');
    const words = ['pack', toyExperts(), destination, '--type', 'mlx-4bit', '--slurm', '9', '--dry-run'];
    const { stdout, stderr, calls } = await submit(words);
    assert.match(stdout, /--array=1-9 <<'SCRIPT'\n.* pack .*afterok:ARRAY_ID.* join /s);
    assert.match(stderr, /spare-parts/);
    assert.deepEqual(calls, []);
    assertNothingWritten(destination);
  });

  test('what would fail later fails before anything is queued', async () => {
    const existing = folderWith({ 'weightsmith.receipt.json': '{}' });
    for (const [request, code, pattern] of [
      [{}, 'usage', /--max-shard-size/],
      [{ destination: existing, flags: SHARDED }, 'destination-exists', /--force/],
      [{ flags: ['--slurm', '0'] }, 'usage', /at least 1/],
      [{ flags: ['--part', '1/3'] }, 'usage', /the same N/],
      [{ flags: ['--sbatch=--array=1-4'] }, 'usage', /makes the array itself/],
      [{ flags: ['--sbatch=other.sh'] }, 'usage', /takes one option/],
    ]) {
      assert.deepEqual(await assertRefused({ destination: scratchPath('out'), ...request }, code, pattern), []);
    }
    assert.match((await submit(['cast', llama, existing, '--sbatch=--time=5'])).stderr, /needs --slurm/);
  });

  test('a missing or refusing sbatch is a clear error, which names an array that has no join', async () => {
    for (const [settings, pattern, queued] of [
      [{ PATH: scratchFolder() }, /sbatch is not on PATH/, 0],
      [{ SBATCH_REFUSES: '--array' }, /refused the parts: .*QOS policy/, 0],
      [{ SBATCH_REFUSES: '--dependency' }, /refused the join: .*job array 71.*weightsmith join .*scancel 71/, 1],
    ]) {
      const destination = scratchPath('out');
      const calls = await assertRefused({ destination, settings, flags: SHARDED }, 'slurm-failed', pattern);
      assert.equal(calls.length, queued);
      if (queued === 0) assertNothingWritten(destination);
    }
  });
});
