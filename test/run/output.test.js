import assert from 'node:assert/strict';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { describe, test } from 'node:test';
import { convert } from '../../dist/index.js';
import { asidePath } from '../../dist/io/output/workspace.js';
import { assertNothingWritten, refuses, warningCodes, withFailingDisk } from '../support/command.js';
import { folderWith } from '../support/hub-server.js';
import { fileHash, toGguf, toyLlama } from '../support/models.js';
import { scratchFolder, scratchPath } from '../support/scratch.js';

const onWindows = process.platform === 'win32';
const source = toyLlama();
const siblingsOf = (file) => fs.readdirSync(path.dirname(file)).sort();
const finalNames = (file) => siblingsOf(file).filter((name) => !name.startsWith('.weightsmith-'));

describe('a destination that is, or holds, the source is refused even with --force', () => {
  const weights = path.join(source, 'model.safetensors');
  const linked = (link, target, name) => {
    const file = scratchPath(name);
    link(target, file);
    return file;
  };
  const CASES = [
    ['by name', () => weights],
    ['by hard link', () => linked(fs.linkSync, weights, 'link.safetensors')],
    [
      'by symbolic link',
      () => linked(fs.symlinkSync, weights, 'link.safetensors'),
      onWindows && 'links need a privilege',
    ],
    ['its folder', () => source],
    ['a link to its folder', () => linked((target, file) => fs.symlinkSync(target, file, 'junction'), source, 'link')],
    ['a folder above', () => path.dirname(source)],
  ];
  for (const [name, destination, skip] of CASES) {
    test(name, { skip }, () =>
      refuses(
        convert(source, destination(), { type: 'f16', force: true }),
        'destination-is-source',
        /model\.safetensors/,
      ),
    );
  }

  test('its config', () =>
    refuses(convert(source, path.join(source, 'config.json'), { to: 'gguf', force: true }), 'destination-is-source'));
});

describe('an existing destination', () => {
  for (const name of ['out.gguf', 'out']) {
    test(`${name} is replaced only with --force, and wholly`, async () => {
      const output = scratchPath(name);
      await convert(source, output, name === 'out' ? { maxShardSize: 1_000_000 } : {});
      const before = siblingsOf(output);
      await refuses(convert(source, output), 'destination-exists', /--force/);
      await refuses(convert(source, output, { dryRun: true }), 'destination-exists');
      const { files, receipt } = await convert(source, output, { type: 'f32', force: true });
      assert.deepEqual(siblingsOf(output), before);
      const folder = name === 'out' ? output : path.dirname(output);
      assert.equal(fs.readdirSync(folder).length, files.length + 1);
      assert.equal(fileHash(path.join(folder, files[0].name)), receipt.files[0].sha256);
    });
  }

  test("--force leaves a folder of someone else's files", async () => {
    const folder = folderWith({ 'thesis.txt': 'years of work' });
    await refuses(convert(source, folder, { force: true }), 'destination-exists', /did not write/);
    await refuses(convert(source, folder, { force: true, to: 'gguf' }), 'destination-exists', /not a file/);
    assert.deepEqual(fs.readdirSync(folder), ['thesis.txt']);
  });

  test('an empty folder is used, and missing parents are made', async () => {
    for (const folder of [scratchFolder(), path.join(scratchFolder(), 'a', 'b')]) {
      await convert(source, folder);
      assert.ok(fs.existsSync(path.join(folder, 'model.safetensors')));
    }
  });

  test('a file that appears during the run is not overwritten', async () => {
    const output = scratchPath('out.gguf');
    await refuses(
      convert(source, output, { onProgress: () => fs.writeFileSync(output, 'mine') }),
      'destination-exists',
    );
    assert.deepEqual([siblingsOf(output), fs.readFileSync(output, 'utf8')], [['out.gguf'], 'mine']);
  });

  test('a folder that a killed run had moved aside is put back', async () => {
    const output = scratchPath('out');
    await convert(source, output);
    fs.renameSync(output, asidePath(output));
    await refuses(convert(source, output), 'destination-exists');
    assert.deepEqual(siblingsOf(output), ['out']);
  });
});

describe('a run that cannot finish', () => {
  test('too little disk is an error before writing, and a warning in a dry run', async () => {
    const output = scratchPath('out.gguf');
    const { status, stderr } = await withFailingDisk('small', 'convert', source, output);
    assert.equal(status, 3);
    assert.match(stderr, /out\.gguf needs 2\.\d+ MiB, but its disk has .* free/);
    assertNothingWritten(output);
    const dry = await withFailingDisk('small', 'convert', source, output, '--dry-run', '--json');
    assert.deepEqual([dry.status, warningCodes(JSON.parse(dry.stdout))], [0, ['disk-full']]);
  });

  test('a disk that fills within a tensor leaves the old output as it was', async () => {
    const { file, receipt } = await toGguf(source, { type: 'q8_0' });
    const { status, stderr } = await withFailingDisk('full', 'convert', source, file, '--force');
    assert.equal(status, 3);
    assert.match(stderr, /out\.gguf: the disk is full/);
    assert.deepEqual(
      [finalNames(file), fileHash(file)],
      [['out.gguf', 'out.gguf.receipt.json'], receipt.files[0].sha256],
    );
  });

  test('a killed run leaves no final name, and the next one clears up', async () => {
    const output = scratchPath('out.gguf');
    await withFailingDisk('kill', 'convert', source, output);
    assert.match(siblingsOf(output).join(), /^\.weightsmith-[\w-]+$/);
    await convert(source, output);
    assert.deepEqual(siblingsOf(output), ['out.gguf', 'out.gguf.receipt.json']);
  });

  test('Ctrl-C exits with 130 and leaves no final name', {
    skip: onWindows && 'Windows has no SIGINT to send',
  }, async () => {
    const output = scratchPath('out.gguf');
    assert.equal((await withFailingDisk('interrupt', 'convert', source, output)).status, 130);
    assert.deepEqual(finalNames(output), []);
  });

  test('an abort signal stops the job and leaves no final name', async () => {
    const output = scratchPath('out');
    const controller = new AbortController();
    const onProgress = ({ doneBytes }) => doneBytes > 0 && controller.abort();
    await refuses(convert(source, output, { signal: controller.signal, onProgress }), 'interrupted');
    assert.deepEqual(finalNames(output), []);
  });

  test('a source that shrinks meanwhile is noticed', async () => {
    const folder = toyLlama();
    const onProgress = () => fs.truncateSync(path.join(folder, 'model.safetensors'), 5000);
    await refuses(toGguf(folder, { onProgress }), 'source-changed', /model\.safetensors/);
  });

  test('too little memory says how much is needed', () =>
    refuses(toGguf(source, { memory: 2 ** 20 }), 'usage', /at least \d+MiB/));
});

describe('the receipt', () => {
  test('records the source, options, hashes and errors, and no path', async () => {
    const seen = [];
    const { file, receipt } = await toGguf(source, { type: 'Q4_K_M', onProgress: (progress) => seen.push(progress) });
    const text = fs.readFileSync(`${file}.receipt.json`, 'utf8');
    assert.deepEqual(JSON.parse(text), JSON.parse(JSON.stringify(receipt)));
    assert.deepEqual(JSON.parse(text).options, { to: 'gguf', type: 'q4_k_m', sourceName: 'llama' });
    assert.equal(receipt.source.origin, 'llama');
    assert.ok(!text.includes(path.basename(path.dirname(source))) && !text.includes(os.homedir()));
    assert.equal(receipt.files[0].sha256, fileHash(file));
    // What rounding normal values to 4 and 6 bits in groups of 32 and 16 costs.
    const BOUNDS = { F32: [0, 0], Q4_K: [0.06, 0.085], Q6_K: [0.014, 0.021] };
    for (const { name, dtype, relativeError } of receipt.files[0].tensors) {
      assert.ok(relativeError >= BOUNDS[dtype][0] && relativeError <= BOUNDS[dtype][1], `${name}: ${relativeError}`);
    }
    assert.deepEqual([seen[0].doneBytes, seen.at(-1)], [0, { doneBytes: 2_669_056, totalBytes: 2_669_056 }]);
  });

  test("has each tensor's XXH64 and each file's SHA-256, across many units and files", async () => {
    const { h64Raw } = await (await import('xxhash-wasm')).default();
    const output = scratchPath('out');
    const { receipt } = await convert(toyLlama({ config: { vocab_size: 20_000 } }), output, {
      type: 'f32',
      maxShardSize: 22_000_000,
    });
    assert.equal(receipt.files.length, 7);
    for (const { name, sha256, tensors } of receipt.files) {
      const bytes = fs.readFileSync(path.join(output, name));
      assert.equal(sha256, fileHash(path.join(output, name)));
      for (const { offset, bytes: size, xxh64 } of tensors)
        assert.equal(BigInt(`0x${xxh64}`), h64Raw(bytes.subarray(offset, offset + size)));
    }
  });
});
