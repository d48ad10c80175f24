import assert from 'node:assert/strict';
import fs from 'node:fs';
import { describe, test } from 'node:test';
import { convert, inspect } from '../../dist/index.js';
import { ProgressLine } from '../../dist/report/terminal.js';
import { parseSize } from '../../dist/text/limits.js';
import { refuses, warningCodes, weightsmith } from '../support/command.js';
import { commandLine } from '../support/command-line.js';
import { floatTensor, safetensorsWith, toGguf, toyLlama } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';

const source = toyLlama({ shards: 2 });

test('inspect gives a summary with repeated layers folded', async () => {
  const { status, stdout, stderr } = await weightsmith(['inspect', source]);
  assert.deepEqual([status, stderr], [0, '']);
  assert.match(
    stdout,
    /Architecture +llama\n +Format +safetensors, 21 tensors in 2 files\n +Parameters +1\.33M \(1,334,528\)/,
  );
  assert.match(stdout, /16\.00 bits per weight\n +Problems +none found/);
  assert.match(stdout, /\nfeed-forward +6 +786K +16\.00 +1\.5 MiB +58\.9%\n/);
  assert.match(stdout, /\nmodel\.layers\.\{0-1\}\.mlp\.up_proj\.weight +BF16 +\[512, 256\] +2 +512 KiB\n/);
  assert.match(
    (await commandLine(['inspect', source, '--tensors'])).stdout,
    /\nmodel\.layers\.1\.mlp\.up_proj\.weight +BF16/,
  );
});

test('inspect --json gives offsets from the start of the file', async () => {
  const tensor = floatTensor('w', [1, 2], [1, 2]);
  const file = safetensorsWith([tensor]);
  const { size } = fs.statSync(file);
  const { files, warnings } = JSON.parse((await commandLine(['inspect', file, '--json'])).stdout);
  assert.deepEqual(files, [
    {
      name: 'in.safetensors',
      bytes: size,
      tensors: [{ name: 'w', dtype: 'F32', shape: [1, 2], offset: size - 8, bytes: 8 }],
    },
  ]);
  assert.deepEqual(warnings, []);
});

test('inspect --stats measures values and reports the bad ones', async () => {
  const file = safetensorsWith([
    floatTensor('w', [2, 3], [0, 4, -4, 8, NaN, Infinity], 'BF16'),
    floatTensor('blank', [1, 2], [0, 0]),
    { name: 'ids', dtype: 'U8', shape: [1], data: Buffer.of(1) },
  ]);
  const { files, warnings } = JSON.parse((await commandLine(['inspect', file, '--stats', '--json'])).stdout);
  assert.deepEqual(files[0].tensors[0].stats, {
    min: -4,
    max: 8,
    mean: 2,
    std: Math.sqrt(20),
    zeros: 1,
    nan: 1,
    infinite: 1,
  });
  assert.deepEqual(
    warnings.map(({ code }) => code),
    ['not-measured', 'non-finite', 'all-zero'],
  );
  assert.match(
    (await commandLine(['inspect', file, '--stats'])).stdout,
    /\nw +BF16 +\[2, 3\] +12 B +-4\.00 +8\.00 +2\.00 +4\.47 +1 +1 +1\n/,
  );
});

test("a checkpoint's names cannot act on the terminal", async () => {
  const name = 'a\u001b[2J\u009b\u202e\nb';
  const file = safetensorsWith([floatTensor(name, [1], [NaN])]);
  for (const words of [
    ['inspect', file, '--stats'],
    ['inspect', file, '--json'],
    ['convert', file, scratchPath('out'), '--type', 'f16'],
  ]) {
    const { stdout, stderr } = await commandLine(words);
    assert.ok((stdout + stderr).includes('a\\u001b[2J\\u009b\\u202e'));
    assert.doesNotMatch((stdout + stderr).replaceAll('\n', ''), /[\p{Cc}\u202e]/u);
    if (words.includes('--json')) assert.equal(JSON.parse(stdout).files[0].tensors[0].name, name);
  }
});

test('convert prints its result to stdout and warnings to stderr, or nothing when quiet', async () => {
  const odd = toyLlama({ config: { intermediate_size: 96 } });
  const output = scratchPath('out.gguf');
  const planned = await commandLine(['convert', odd, output, '--type', 'q4_k_s', '--dry-run']);
  assert.match(planned.stdout, /blk\.\{0-1\}\.ffn_down\.weight +Q5_0 .* rows of 96 do not fit Q4_K/);
  const written = await weightsmith(['convert', odd, output, '--type', 'q4_k_s']);
  assert.match(written.stdout, /^Wrote .*out\.gguf and its receipt in [\d.]+ s: 21 tensors/);
  assert.match(written.stderr, /^warning \[type-fallback\]: 2 tensors/);
  assert.deepEqual(await commandLine(['convert', odd, output, '--force', '--quiet', '--type', 'q4_k_s']), {
    status: 0,
    stdout: '',
    stderr: '',
  });
});

describe('bad usage exits with 2, one line, and JSON on request', () => {
  const CASES = [
    [['frobnicate'], /unknown command 'frobnicate'/],
    [['convert', source], /missing required argument 'DST'\. Usage: weightsmith convert \[options\] <SRC> <DST>/],
    [['meta', 'get', 'o.gguf'], /Usage: weightsmith meta \[options\] <FILE\.gguf> <action>/],
    [['quantize', 'in.gguf', 'out.gguf'], /The type is missing/],
    [['convert', source, 'o.gguf', '--typ', 'f16'], /Did you mean --type/],
    [['convert', source, 'o.gguf', '--type', 'q9'], /Unknown type "q9"\. Did you mean q8_0.*list types/],
    [['convert', source, 'o.safetensors', '--type', 'q8_0'], /--type q8_0 means GGUF.*o\.safetensors/],
    [['convert', source, 'o.gguf', '--to', 'onnx'], /--to must be/],
    [['convert', source, 'o.safetensors', '--max-shard-size', '1GB'], /one file/],
    [['convert', source, 'o', '--max-shard-size', 'big'], /such as 5GB/],
    [['convert', source, 'o', '--threads', '0'], /from 1 to 256/],
    [['convert', source, 'hf://acme/out'], /path on this machine/],
  ];
  for (const [index, [words, pattern]] of CASES.entries()) {
    // A process shows that the status becomes its exit code, after the parser's error and after a job's.
    const runLine = [0, CASES.length - 1].includes(index) ? weightsmith : commandLine;
    test(pattern.source, async () => {
      const { status, stdout, stderr } = await runLine([...words, '--json']);
      assert.equal(status, 2);
      assert.match(stderr, /^error \[usage\]: .*\n$/);
      assert.deepEqual(JSON.parse(stdout), {
        error: { code: 'usage', message: stderr.slice('error [usage]: '.length, -1) },
      });
      assert.match(stderr, pattern);
    });
  }
});

test('--version exits with 0', async () => {
  const { status, stdout } = await weightsmith(['--version']);
  assert.equal(status, 0);
  assert.match(stdout, /^\d+\.\d+\.\d+\n$/);
});

test('a source that was nearly written right gets the right spelling', async () => {
  for (const [typed, remedy] of [
    ['acme/tiny', /write hf:\/\/acme\/tiny$/],
    ['hf:/acme/tiny', /write hf:\/\/acme\/tiny$/],
    ['huggingface.co/acme/tiny', /write https:\/\/huggingface\.co\/acme\/tiny$/],
    ['~/tiny', /did not expand the ~/],
    ['absent', /Check the path/],
  ]) {
    await refuses(inspect(typed), 'not-found', remedy);
  }
});

test('a destination that is named like something else gets a warning', async () => {
  const codesFor = async (name, type) => warningCodes(await convert(source, scratchPath(name), { type, dryRun: true }));
  assert.deepEqual(await codesFor('out.onnx'), ['destination-name']);
  assert.deepEqual(await codesFor('out.bin', 'q8_0'), ['destination-name']);
  assert.deepEqual(await codesFor('out/', 'q8_0'), []);
  assert.deepEqual([await codesFor('out-v0.1/'), await codesFor('out', 'q8_0')], [[], []]);
});

test('meta warns of a flag that its action has no use for', async () => {
  const { file } = await toGguf(source);
  const { status, stderr } = await commandLine(['meta', file, 'get', '--output', scratchPath('keys.txt')]);
  assert.deepEqual([status, stderr], [0, 'warning [unused-option]: --output does nothing for get.\n']);
});

test('sizes are decimal, binary or bare', () => {
  const sizes = ['5GB', '5gib', '1.5 MB', '2G', '4096', '10B'].map((text) => parseSize(text, '--size'));
  assert.deepEqual(sizes, [5e9, 5 * 2 ** 30, 1.5e6, 2e9, 4096, 10]);
  for (const text of ['', '0', '-1GB', '1,5GB', '5XB', '1e9'])
    assert.throws(() => parseSize(text, '--size'), { code: 'usage' });
});

test('progress is a redrawn bar on a terminal, and rare lines in a log', () => {
  const shownOn = (isTTY) => {
    const writes = [];
    const line = new ProgressLine({ isTTY, columns: 100, write: (text) => writes.push(text) });
    for (const [mebibytes, seconds] of [
      [0, 0],
      [1, 0.01],
      [200, 2],
      [400, 20],
    ]) {
      line.update({ doneBytes: mebibytes * 2 ** 20, totalBytes: 800 * 2 ** 20 }, seconds * 1000);
    }
    line.clear();
    return writes;
  };
  assert.deepEqual(shownOn(false), ['50%  400 MiB of 800 MiB  20 MiB/s  20 s left\n']);
  const [first, , last] = shownOn(true);
  assert.equal(first, `\r\u001b[K${'█'.repeat(6)}${'░'.repeat(18)} 25%  200 MiB of 800 MiB  100 MiB/s  6 s left`);
  assert.equal(last, '\r\u001b[K');
});
