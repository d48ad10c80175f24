import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { cast, convert, pack } from '../../dist/index.js';
import { assertNothingWritten, COMMAND, refuses, warningCodes, withFailingDisk } from '../support/command.js';
import { isolateProcess, startHub } from '../support/hub-server.js';
import { flipByte, inWorkspace, outputHashes, resultsIn, stopAt } from '../support/long-jobs.js';
import { jsonIn, recipeFile, toyExperts } from '../support/mlx.js';
import { startingWith, toyGpt2, toyLlama } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';

const llama = toyLlama();
/** Its embedding and its head have three units each. */
const large = toyLlama({ config: { vocab_size: 17_000 }, shards: 2 });
const Q8 = { type: 'q8_0' };

async function inOneRun(job, source, name, options, destination = scratchPath(name)) {
  const { receipt } = await job(source, destination, options);
  return { hashes: outputHashes(destination), results: resultsIn(receipt) };
}

async function assertCarriesOn(job, source, destination, options, expected) {
  const seen = [];
  const result = await job(source, destination, { ...options, onProgress: (progress) => seen.push(progress) });
  assert.deepEqual({ hashes: outputHashes(destination), results: resultsIn(result.receipt) }, expected);
  assert.ok(!fs.existsSync(inWorkspace(destination)));
  const { doneBytes, totalBytes, keptBytes } = seen.at(-1);
  assert.equal(doneBytes, totalBytes);
  return {
    message: result.warnings.find(({ code }) => code === 'resumed')?.message,
    keptShare: keptBytes / totalBytes,
  };
}

describe('a stopped job carries on to the same bytes and the same receipt', () => {
  const CASES = [
    ['within a tensor of one GGUF', convert, large, 'out.gguf', Q8, 0.2],
    ['transposed matrices', convert, toyGpt2(), 'out.gguf', Q8, 0.6],
    ['MLX, whose weights have three parts', convert, llama, 'out', { type: 'mlx-4bit', maxShardSize: 200_000 }, 0.5],
    [
      'bitsandbytes, within a weight',
      convert,
      toyLlama({ config: { intermediate_size: 9001 } }),
      'out',
      { type: 'bnb-nf4' },
      0.45,
    ],
    ['cast', cast, large, 'out', {}, 0.5],
    ['pack', pack, toyExperts(), 'out', { type: 'mlx-4bit' }, 0.9],
  ];
  for (const [title, job, source, name, options, share] of CASES) {
    test(title, async () => {
      const destination = scratchPath(name);
      await stopAt(share, job, source, destination, options);
      assert.deepEqual(outputHashes(destination), {});
      const expected = await inOneRun(job, source, name, options);
      const { message, keptShare } = await assertCarriesOn(
        job,
        source,
        destination,
        { ...options, threads: 1 },
        expected,
      );
      assert.ok(keptShare > share - 0.15 && keptShare < 1, `${keptShare}`);
      assert.doesNotMatch(message, /again/);
    });
  }
});

describe('one GGUF', async () => {
  const expected = await inOneRun(convert, llama, 'out.gguf', Q8);
  async function stopped(source = llama, options = Q8) {
    const destination = scratchPath('out.gguf');
    await stopAt(0.8, convert, source, destination, options);
    return destination;
  }

  test('what a power cut lost of the data, the header or the journal is done again', async () => {
    const destination = await stopped();
    const [file, journal] = [['files', 'out.gguf'], ['journal']].map((names) =>
      inWorkspace(destination, 'whole', ...names),
    );
    for (const position of [10, 50_000]) flipByte(file, position);
    fs.truncateSync(file, 500_000);
    fs.appendFileSync(journal, '\n0123abcd {"units":[[0,"ff\0\0\0');
    const { message } = await assertCarriesOn(convert, llama, destination, Q8, expected);
    assert.match(message, /wrote \d+ pieces that the disk no longer has/);
  });

  test('other options, a changed recipe or source, and a lost journal start afresh and say so', async () => {
    const changing = toyLlama();
    const recipe = recipeFile('attn_q=q8_0');
    const journalOf = (destination) => inWorkspace(destination, 'whole', 'journal');
    const CHANGES = [
      [await stopped(llama, { type: 'q4_0' }), () => {}, /other options/],
      [await stopped(), (destination) => fs.writeFileSync(journalOf(destination), 'x'), /no journal/],
      [
        await stopped(llama, { ...Q8, recipe }),
        () => fs.writeFileSync(recipe, 'attn_k=q8_0'),
        /input file that has changed/,
        llama,
        { ...Q8, recipe },
      ],
      [
        await stopped(changing),
        () => fs.utimesSync(path.join(changing, 'model.safetensors'), 1, 1),
        /source or/,
        changing,
      ],
    ];
    for (const [destination, change, pattern, source = llama, options = Q8] of CHANGES) {
      change(destination);
      const result = await convert(source, destination, options);
      assert.deepEqual([warningCodes(result), outputHashes(destination)], [['restarted'], expected.hashes]);
      assert.match(result.warnings[0].message, pattern);
    }
  });

  // test/promises carries on from one whose job is planned as it was then.
  test("the first release's journal of a GGUF, whose header has grown since, is read and starts afresh", async () => {
    const source = toyLlama();
    for (const name of fs.readdirSync(source)) fs.utimesSync(path.join(source, name), 1, 1);
    const [finished, destination] = ['out.gguf', 'out.gguf'].map(scratchPath);
    await convert(source, finished, Q8);
    fs.cpSync(finished, inWorkspace(destination, 'whole', 'files', 'out.gguf'));
    fs.copyFileSync(new URL('../vectors/journal-1.txt', import.meta.url), inWorkspace(destination, 'whole', 'journal'));
    const result = await convert(source, destination, Q8);
    assert.deepEqual([warningCodes(result), outputHashes(destination)], [['restarted'], expected.hashes]);
    assert.match(result.warnings[0].message, /other options/);
  });

  for (const [mode, status, pattern] of [
    ['full', 3, /disk is full.*carries on/],
    ['worker', 3, /worker thread stopped.*carries on/],
  ]) {
    test(`after a failure (${mode}) the command says that it can carry on, and does`, async () => {
      const destination = scratchPath('out.gguf');
      const failed = await withFailingDisk(mode, 'convert', llama, destination, '--type', 'q8_0');
      assert.deepEqual([failed.status, outputHashes(destination)], [status, {}]);
      assert.match(failed.stderr, pattern);
      assert.ok((await assertCarriesOn(convert, llama, destination, Q8, expected)).keptShare > 0);
    });
  }

  test('a fault in the source leaves nothing, since no later run could use it', async () => {
    const destination = scratchPath('out.gguf');
    const damaged = toyLlama({ edit: startingWith('model.layers.1.mlp.up_proj.weight', [Number.NaN]) });
    await refuses(convert(damaged, destination, Q8), 'non-finite');
    assertNothingWritten(destination);
  });

  test('a source that is written to meanwhile is noticed', async () => {
    const changing = toyLlama();
    const onProgress = () => fs.utimesSync(path.join(changing, 'model.safetensors'), 1, 1);
    await refuses(convert(changing, scratchPath('out.gguf'), { onProgress }), 'source-changed');
  });
});

describe('a run that is killed as it publishes is finished by the same command', () => {
  const CASES = [
    ['out.gguf', [], [1, 2, 3]],
    ['out.gguf', ['--max-shard-size', '2MB'], [2, 3]],
    ['out', ['--force'], [2, 3]],
  ];
  for (const [name, flags, renames] of CASES) {
    test(`${name} ${flags.join(' ')}`, async () => {
      const options = { type: 'f16', maxShardSize: flags.includes('2MB') ? 2e6 : undefined };
      const { hashes } = await inOneRun(convert, llama, name, options);
      for (const rename of renames) {
        const destination = scratchPath(name);
        if (flags.includes('--force')) await convert(llama, destination);
        assert.equal(
          (await withFailingDisk(`rename-${rename}`, 'convert', llama, destination, '--type', 'f16', ...flags)).status,
          null,
        );
        await convert(llama, destination, { ...options, force: flags.includes('--force') });
        assert.deepEqual(outputHashes(destination), hashes);
        const left = fs.readdirSync(path.dirname(destination));
        assert.deepEqual(
          [left.some((each) => each.startsWith('.')), left.some((each) => /receipt|^out$/.test(each))],
          [false, true],
        );
      }
    });
  }
});

describe('two runs on one destination', () => {
  test('the second is refused while the first lives', async () => {
    const destination = scratchPath('out.gguf');
    const refusals = [];
    // The first run waits here, with its lock held.
    const onProgress = () =>
      refusals.length === 0 && refusals.push(spawnSync(process.execPath, [COMMAND, 'convert', llama, destination]));
    await convert(llama, destination, { onProgress });
    assert.equal(refusals[0].status, 2);
    assert.match(refusals[0].stderr.toString(), new RegExp(`destination-busy.*process ${process.pid} on this machine`));
  });

  test('a lock from another machine holds while it beats, and not once it has been silent', async () => {
    const destination = scratchPath('out.gguf');
    const lock = inWorkspace(destination, 'lock.whole.elsewhere.1.0.abcd');
    fs.mkdirSync(path.dirname(lock));
    fs.writeFileSync(lock, '');
    const beating = setInterval(() => fs.writeFileSync(lock, '.'), 20);
    await refuses(convert(llama, destination), 'destination-busy', /another machine/).finally(() =>
      clearInterval(beating),
    );
    fs.utimesSync(lock, 1, 1);
    await convert(llama, destination);
    assert.ok(!fs.existsSync(inWorkspace(destination)));
  });
});

/** A shard is finished once it is hashed. A thread does that at its own pace, and now and then the stop comes first. */
async function stoppedInSecondShard(attempts = 5) {
  const destination = scratchPath('out');
  await stopAt(0.8, cast, 'hf://acme/tiny', destination, {});
  const isHashed = fs.readFileSync(inWorkspace(destination, 'whole', 'journal'), 'utf8').includes('sourceHashes');
  return isHashed || attempts === 1 ? destination : stoppedInSecondShard(attempts - 1);
}

test('a remote cast downloads only the shards that it had not finished, and hashes them all', async (context) => {
  const hub = await startHub(large);
  context.after(() => hub.close());
  isolateProcess({ HF_ENDPOINT: hub.url });
  const [destination, local] = [await stoppedInSecondShard(), scratchPath('out')];
  const expected = await inOneRun(cast, large, 'out', {}, local);
  const { keptShare } = await assertCarriesOn(cast, 'hf://acme/tiny', destination, {}, expected);
  assert.ok(keptShare > 0.4 && keptShare < 0.6, `${keptShare}`);
  assert.deepEqual(...[destination, local].map((folder) => jsonIn(folder, 'conversion_manifest.json').safetensors));
});
