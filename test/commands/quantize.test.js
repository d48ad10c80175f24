import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { inspect, quantize } from '../../dist/index.js';
import { refuses, warningCodes } from '../support/command.js';
import { commandLine } from '../support/command-line.js';
import { fileWith } from '../support/gguf.js';
import { datBytes, datMatrix, ggufMatrix, importanceEntries } from '../support/imatrix.js';
import { fileHash, fingerprints, toGguf, toyLlama } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';
import { commandLines, LOW_BIT_LINES, moeGguf, NEW_LINES } from '../vectors/quantize/cases.js';

const EXPECTED = JSON.parse(fs.readFileSync(new URL('../vectors/quantize/expected.json', import.meta.url)));

describe("llama-quantize's command line gives its whole file", () => {
  for (const { name, cwd, flags, type } of [...commandLines(), ...commandLines(NEW_LINES)]) {
    test(name, async () => {
      const output = scratchPath('out.gguf');
      const { status, stderr } = await commandLine(['quantize', ...flags, 'in.gguf', output, type, '2'], { cwd });
      assert.equal(status, 0, stderr);
      assert.equal(fileHash(output), EXPECTED[name]);
    });
  }
});

describe("each low-bit preset gives llama-quantize's whole file", () => {
  for (const { name, cwd, flags, type } of commandLines(LOW_BIT_LINES)) {
    test(name, async (context) => {
      const before = process.cwd();
      context.after(() => process.chdir(before));
      process.chdir(cwd);
      const output = scratchPath('out.gguf');
      await quantize('in.gguf', output, { type, imatrix: flags[1], threads: 1 });
      assert.equal(fileHash(output), EXPECTED[name]);
    });
  }
});

// Its norms are BF16, so every run warns with needs-f32.
const source = moeGguf();
const run = async (options) => {
  const file = scratchPath('out.gguf');
  return { file, ...(await quantize(source, file, options)) };
};

test('the default output lies beside the input and is named after the type', async () => {
  const input = moeGguf();
  for (const words of [['q8_0'], ['15', '1'], ['Q4_K_M', '0'], ['copy']])
    assert.equal((await commandLine(['quantize', input, ...words])).status, 0);
  const written = fs.readdirSync(path.dirname(input)).filter((name) => name.endsWith('.gguf'));
  assert.deepEqual(written.sort(), [
    'ggml-model-COPY.gguf',
    'ggml-model-Q4_K.gguf',
    'ggml-model-Q4_K_M.gguf',
    'ggml-model-Q8_0.gguf',
    'in.gguf',
  ]);
  assert.equal((await commandLine(['quantize', '--dry-run', input, 'q8_0'])).status, 0);
  assert.match((await commandLine(['quantize', input, 'q8_0'])).stderr, /already exists.*--force/);
});

test('rules apply under a float type, with a word on the difference that --pure does not need', async () => {
  const options = { tensorTypes: ['attn_v=q8_0'], dryRun: true };
  const { files, warnings } = await run({ type: 'f16', ...options });
  assert.equal(files[0].tensors.find(({ name }) => name === 'blk.0.attn_v.weight').dtype, 'Q8_0');
  assert.match(warnings.find(({ code }) => code === 'rules-applied').message, /llama-quantize ignores them/);
  assert.deepEqual(warningCodes(await run({ type: 'q4_k', pure: true, ...options })), ['needs-f32']);
});

test('--max-buffer-size must be above zero, and a receipt leaves it out', async () => {
  assert.deepEqual((await run({ type: 'q8_0', maxBufferSize: 1 })).receipt.options, { type: 'Q8_0' });
  for (const size of ['0', 'much']) {
    const { status, stderr } = await commandLine(['quantize', '--max-buffer-size', size, '--dry-run', source, 'q8_0']);
    assert.equal(status, 2);
    assert.match(stderr, /--max-buffer-size takes a number of MiB above zero/);
  }
});

test('pruning an early layer moves the later one down, with its own weights and importances', async () => {
  const imatrix = ggufMatrix(importanceEntries((await inspect(source)).files[0].tensors));
  const whole = await fingerprints((await run({ type: 'q4_k', pure: true, imatrix })).file);
  const pruned = await run({ type: 'q4_k', pure: true, imatrix, pruneLayers: [0] });
  const expected = Object.entries(whole).filter(([name]) => !name.startsWith('blk.0.'));
  assert.deepEqual(
    Object.entries(await fingerprints(pruned.file)),
    expected.map(([name, tensor]) => [name.replace('blk.1.', 'blk.0.'), tensor]),
  );
  assert.deepEqual(warningCodes(pruned), ['dropped-tensors', 'layers-renumbered', 'needs-f32']);
});

test('a wrong command line is refused by name', async () => {
  await refuses(run({ type: 'IQ2' }), 'usage', /Unknown type "IQ2"/);
  await refuses(run({ type: 'q8_0', outputTensorType: 'nvfp4' }), 'unsupported', /NVFP4.*cannot be written/);
  await refuses(run({ type: '99' }), 'usage', /Unknown type "99"/);
  await refuses(run({ type: 'q8_0', overrideKv: ['a=int:x'] }), 'usage', /whole number/);
  await refuses(run({ type: 'q8_0', overrideKv: ['a=7'] }), 'usage', /KEY=TYPE:VALUE/);
  await refuses(run({ type: 'q8_0', pruneLayers: [9] }), 'usage', /layer 9/);
  await refuses(run({ type: 'q8_0', includeWeights: ['a'], excludeWeights: ['b'] }), 'usage', /together/);
  await refuses(run({ type: 'q8_0', outputTensorType: 'q4_k_m' }), 'bad-recipe', /--output-tensor-type/);
  await refuses(quantize(toyLlama(), scratchPath('out.gguf'), { type: 'q8_0' }), 'usage', /not a GGUF/);
});

describe('importance matrices', async () => {
  const entries = importanceEntries((await inspect(source)).files[0].tensors);
  const withoutLastBlock = ggufMatrix(entries.filter(({ name }) => !name.startsWith('blk.1.')));

  test('a gap is reported while planning, and refused where the type needs the matrix', async () => {
    const { warnings } = await run({ type: 'q4_k_m', imatrix: withoutLastBlock, dryRun: true });
    assert.match(warnings.find(({ code }) => code === 'imatrix-gap').message, /nothing for 7 tensors \(blk\.1\./);
    await refuses(run({ type: 'q2_k_s', imatrix: withoutLastBlock, dryRun: true }), 'imatrix-required', /blk\.1\./);
    await refuses(run({ type: 'q2_k_s' }), 'imatrix-required', /--imatrix/);
    assert.deepEqual(warningCodes(await run({ type: 'q2_k_s', dryRun: true })), ['imatrix-required', 'needs-f32']);
  });

  test('an expert that was never used is reported, and so is a matrix that changes nothing', async () => {
    const unused = ggufMatrix(
      entries.map((entry) => ({ ...entry, counts: entry.counts.map((count, expert) => (expert === 1 ? 0 : count)) })),
    );
    assert.match(
      (await run({ type: 'q4_k_m', imatrix: unused, dryRun: true })).warnings[0].message,
      /never saw 6 expert slices/,
    );
    assert.deepEqual(warningCodes(await run({ type: 'q8_0', imatrix: unused, dryRun: true })), [
      'unused-option',
      'needs-f32',
    ]);
  });

  test('a damaged or foreign matrix is refused', async () => {
    const [first, ...rest] = entries;
    const FAULTS = [
      [
        datMatrix([{ ...first, sums: first.sums.subarray(1) }, ...rest]),
        /255 values for blk\.1\.attn_q.*another model/,
      ],
      [ggufMatrix([{ ...first, sums: first.sums.map(() => NaN) }, ...rest]), /holds NaN/],
      [fileWith(datBytes(entries).subarray(0, 3000)), /cut short/],
      [fileWith('These are notes, not a matrix.'), /neither a GGUF nor a \.dat/],
      [source, /no entries/],
    ];
    for (const [imatrix, pattern] of FAULTS) await refuses(run({ type: 'q4_k_m', imatrix }), 'bad-imatrix', pattern);
  });

  test('convert uses it in the same pass, and notes only its name', async () => {
    const folder = toyLlama();
    const { file: wide, files } = await toGguf(folder);
    const imatrix = ggufMatrix(importanceEntries(files[0].tensors));
    const direct = await toGguf(folder, { type: 'q4_k_m', imatrix });
    const output = scratchPath('out.gguf');
    await quantize(wide, output, { type: 'q4_k_m', imatrix });
    assert.deepEqual(await fingerprints(direct.file), await fingerprints(output));
    assert.notDeepEqual(
      await fingerprints(direct.file),
      await fingerprints((await toGguf(folder, { type: 'q4_k_m' })).file),
    );
    assert.deepEqual(
      [(await inspect(direct.file)).metadata['quantize.imatrix.file'], direct.receipt.options.imatrix],
      ['imatrix.gguf', 'imatrix.gguf'],
    );
  });
});
