// `--imatrix` for MLX and packs, and `--refine` for GGUF, from the outside.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { describe, test } from 'node:test';
import { convert, fit, pack, quantize, readValues, verify } from '../../dist/index.js';
import { onBackEnd } from '../support/back-ends.js';
import { assertNothingWritten, refuses, warningCodes } from '../support/command.js';
import { ggufMatrix, importanceEntries } from '../support/imatrix.js';
import { jsonIn, toFolder, toyExperts } from '../support/mlx.js';
import { fileHash, fingerprints, readTensors, toGguf, toyLlama } from '../support/models.js';
import { scratchFolder, scratchPath } from '../support/scratch.js';
import { assertSound } from '../support/verify.js';

process.env.XDG_CACHE_HOME = scratchFolder();

const ONE = { threads: 1 };
const entriesOf = async (source, covered) =>
  importanceEntries((await toGguf(source, { dryRun: true })).files[0].tensors, covered);
const refinedNames = ({ files }) =>
  files.flatMap(({ tensors }) => tensors.filter(({ refined }) => refined).map(({ name }) => name));

async function weightedError(source, output, name, { sums }, outputName = name) {
  const before = (await readValues(source, [name])).get(name).values;
  const after = (await readValues(output, [outputName])).get(outputName).values;
  return before.reduce((sum, value, at) => sum + sums[at % sums.length] * (after[at] - value) ** 2, 0);
}

const llama = toyLlama();
const entries = await entriesOf(llama);
const imatrix = ggufMatrix(entries);
const UP = 'model.layers.1.mlp.up_proj.weight';
const upEntry = entries.find(({ name }) => name === 'blk.1.ffn_up.weight');

describe('MLX with an importance matrix', () => {
  test('has the same config and shapes, less weighted error, and a receipt that replays', async () => {
    const plain = await toFolder(llama, { ...ONE, type: 'mlx-3bit-g32' });
    const searched = await toFolder(llama, { ...ONE, type: 'mlx-3bit-g32', imatrix });
    assert.deepEqual(jsonIn(searched.folder, 'config.json'), jsonIn(plain.folder, 'config.json'));
    const weightBytes = ({ files }) => files.filter(({ tensors }) => tensors.length > 0).map(({ bytes }) => bytes);
    assert.deepEqual(weightBytes(searched), weightBytes(plain));
    const [before, after] = await Promise.all(
      [plain, searched].map(({ folder }) => weightedError(llama, folder, UP, upEntry)),
    );
    assert.ok(after < 0.7 * before, `${after} against ${before}`);
    assertSound(await verify(searched.folder, { ...ONE, source: llama, inputs: [imatrix] }), 'source');

    // The matrix covers neither, and only the head is missed.
    const [ours, theirs] = await Promise.all([searched, plain].map(({ folder }) => fingerprints(folder)));
    for (const name of ['model.embed_tokens.weight', 'lm_head.weight']) assert.equal(ours[name], theirs[name]);
    assert.match(searched.warnings[0].message, /nothing for 1 tensor \(lm_head\.weight\)/);
  });

  test("a tied embedding takes the head's importances, under either name", async () => {
    const tied = toyLlama({ config: { tie_word_embeddings: true } });
    for (const name of ['token_embd.weight', 'output.weight']) {
      const matrix = ggufMatrix([...entries, { ...upEntry, name }]);
      const planned = await toFolder(tied, { type: 'mlx-4bit', imatrix: matrix, dryRun: true });
      assert.ok(refinedNames(planned).includes('model.embed_tokens.weight'), name);
    }
  });

  test('the matrix of another model is refused while planning', async () => {
    const strangers = [
      [await entriesOf(toyLlama({ config: { intermediate_size: 128 } })), /values for blk\.0\.ffn_down/],
      [[...entries, { ...upEntry, name: 'blk.2.ffn_up.weight' }], /no such layer/],
      [[{ ...upEntry, name: 'blk.0.time_mix_key.weight' }], /names none/],
    ];
    for (const [others, cause] of strangers) {
      for (const [name, options] of [
        ['out', { type: 'mlx-4bit' }],
        ['out.gguf', { type: 'q4_k_m', refine: true }],
      ]) {
        const output = scratchPath(name);
        await refuses(
          convert(llama, output, { ...options, imatrix: ggufMatrix(others) }),
          'bad-imatrix',
          cause,
          /another model/,
        );
        assertNothingWritten(output);
      }
    }
  });
});

describe('an expert that the matrix never saw', async () => {
  const experts = toyExperts();
  const all = await entriesOf(experts, /^(blk|output)\./);
  for (const { counts } of all.filter((entry) => entry.counts.length > 1)) counts[1] = 0;
  const partial = ggufMatrix(all);

  /** Which of the three experts have the same bytes in both. */
  const sameSlices = (a, b) =>
    [0, 1, 2].filter((expert) => {
      const slice = (data) => data.subarray((expert * data.length) / 3, ((expert + 1) * data.length) / 3);
      return slice(a).equals(slice(b));
    });

  test("gets mlx-lm's rounding, with a warning", async () => {
    const [plain, searched] = [
      await toFolder(experts, { ...ONE, type: 'mlx-4bit' }),
      await toFolder(experts, { ...ONE, type: 'mlx-4bit', imatrix: partial }),
    ];
    const name = 'language_model.model.layers.0.mlp.switch_mlp.up_proj.scales';
    const [a, b] = await Promise.all(
      [plain, searched].map(async ({ folder }) => (await readTensors(folder))[name].data),
    );
    assert.deepEqual(sameSlices(a, b), [1]);
    assert.ok(searched.warnings.some(({ message }) => /never saw .* plain rounding/.test(message)));
  });

  test("and so it does among a pack's 2-bit experts", async () => {
    const options = { ...ONE, type: 'mlx-4bit', expertBits: 2 };
    const packs = [
      await toFolder(experts, options, pack),
      await toFolder(experts, { ...options, imatrix: partial }, pack),
    ];
    const [a, b] = packs.map(({ folder }) => fs.readFileSync(`${folder}/packed_experts_2bit/layer_00.bin`));
    assert.deepEqual(sameSlices(a, b), [1]);
    assert.ok(refinedNames(packs[1]).includes('lm_head.weight'));
  });
});

describe('--refine', () => {
  test('keeps the types, lowers the weighted error, and is the same from quantize and on WebAssembly', async () => {
    const options = { ...ONE, type: 'q3_k_m', imatrix };
    const [stock, refined] = [await toGguf(llama, options), await toGguf(llama, { ...options, refine: true })];
    assert.deepEqual(refined.types, stock.types);
    const errorIn = ({ file }) => weightedError(llama, file, UP, upEntry, upEntry.name);
    assert.ok((await errorIn(refined)) < (await errorIn(stock)));
    assert.deepEqual(refinedNames(refined).sort(), entries.map(({ name }) => name).sort());
    assertSound(await verify(refined.file, { ...ONE, source: llama, inputs: [imatrix] }), 'source');

    const again = await onBackEnd('wasm', () => toGguf(llama, { ...options, refine: true, threads: 2 }));
    assert.equal(fileHash(again.file), fileHash(refined.file));
    const quantized = scratchPath('out.gguf');
    await quantize((await toGguf(llama, ONE)).file, quantized, { ...options, refine: true });
    assert.deepEqual(await fingerprints(quantized), await fingerprints(refined.file));
  });

  test('needs a matrix and a format that has it, and says when it changes nothing', async () => {
    await refuses(toGguf(llama, { type: 'q4_k_m', refine: true }), 'imatrix-required', /weightsmith imatrix/);
    await refuses(quantize('absent.gguf', 'out.gguf', { type: 'q4_0', refine: true }), 'imatrix-required');
    await refuses(fit(llama, { bpw: 4, refine: true }), 'imatrix-required');
    await refuses(toFolder(llama, { type: 'bnb-nf4', refine: true }), 'usage', /--refine applies only to GGUF/);
    const idle = await toGguf(llama, { type: 'iq4_nl', imatrix, refine: true, dryRun: true });
    assert.deepEqual(warningCodes(idle), ['unused-option']);
  });

  test('fit weighs the types by their refined errors', async () => {
    const costWith = async (refine) => (await fit(llama, { ...ONE, bpw: 32, types: ['q2_k'], imatrix, refine })).cost;
    assert.ok((await costWith(true)) < (await costWith(false)));
  });
});
