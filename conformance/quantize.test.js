// `quantize` must write llama-quantize's whole file, for every preset, with and without a matrix from llama-imatrix.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { convert, inspect, quantize } from '../dist/index.js';
import { PRESETS } from '../dist/recipes/presets.js';
import { weightsmith } from '../test/support/command.js';
import { fileWith } from '../test/support/gguf.js';
import { fileHash, fingerprints, toGguf } from '../test/support/models.js';
import { scratchFolder, scratchPath } from '../test/support/scratch.js';
import { LOW_BIT_PRESETS } from '../test/vectors/quantize/cases.js';
import { gpt2, llama, mixtral, qwen35Moe, TEXT } from './models.js';
import { assertSamePlan, randomModels, referenceConvert, referenceQuantize } from './reference.js';
import { llama as llamaTool } from './tools.js';

const MODELS = [
  ['a dense Llama', llama({ num_hidden_layers: 9, intermediate_size: 256 })],
  [
    'a narrow grouped-query Llama of 80 layers',
    llama({ num_hidden_layers: 80, intermediate_size: 32, num_key_value_heads: 1, tie_word_embeddings: true }),
  ],
  ['a Mixtral of 8 experts', mixtral({ num_local_experts: 8, intermediate_size: 256 })],
  ['a Qwen3.5 of 6 experts', qwen35Moe({ num_experts: 6 })],
];

const TINY = llama({ num_hidden_layers: 1, intermediate_size: 256 });

const folders = randomModels(
  [...MODELS.map(([, config]) => config), gpt2(), TINY].map((config) => ({ config, dtype: 'bfloat16' })),
);
const ggufs = referenceConvert(folders.map((folder) => ({ folder, outtype: 'bf16', pre: 'gpt-2' })));
const calibration = fileWith(`${TEXT}\n`.repeat(6), 'calibration.txt');

function measureImportance(gguf, format = 'gguf') {
  const file = scratchPath(`imatrix.${format}`);
  llamaTool(
    'llama-imatrix',
    '-m',
    gguf,
    '-f',
    calibration,
    '-o',
    file,
    '--output-format',
    format,
    '-c',
    64,
    '--chunks',
    2,
    '--no-ppl',
  );
  return file;
}

async function assertSameFile(gguf, type, imatrix) {
  const theirs = referenceQuantize(gguf, type, ...(imatrix ? ['--imatrix', imatrix] : []));
  const ours = scratchPath('ours.gguf');
  await quantize(gguf, ours, { type, imatrix });
  assert.deepEqual(await fingerprints(ours), await fingerprints(theirs));
  assert.equal(fileHash(ours), fileHash(theirs));
  for (const file of [ours, theirs]) fs.rmSync(file);
}

for (const [index, [name, config]] of MODELS.entries()) {
  describe(name, () => {
    const imatrix = measureImportance(ggufs[index]);
    for (const { name: type, needsImportance } of PRESETS) {
      // llama-quantize has no fallback for Q1_0, and stops.
      if (type === 'Q1_0' && config.intermediate_size % 128 > 0) continue;
      // The deep model is there for its choice of types, so only one preset writes its 700 tensors.
      const isOnlyPlanned = config.num_hidden_layers === 80 ? type !== 'Q3_K_M' : LOW_BIT_PRESETS.includes(type);
      if (isOnlyPlanned) {
        test(`${type} is planned alike, with a matrix and without`, async () => {
          for (const matrix of [imatrix, undefined]) await assertSamePlan(ggufs[index], type, matrix);
        });
        continue;
      }
      if (!needsImportance) test(type, () => assertSameFile(ggufs[index], type));
      test(`${type} with a matrix`, () => assertSameFile(ggufs[index], type, imatrix));
    }
  });
}

const [dense, , experts, hybrid, , tiny] = ggufs;

// llama-quantize takes up to ten seconds to build a lattice type's tables, so each of these is written once.
describe('a Llama of one layer', () => {
  const imatrix = measureImportance(tiny);
  for (const type of LOW_BIT_PRESETS) test(`${type} with a matrix`, () => assertSameFile(tiny, type, imatrix));

  test('llama.cpp runs it in IQ1_M, from the folder', async () => {
    const { file } = await toGguf(folders.at(-1), { type: 'iq1_m', imatrix });
    llamaTool('llama-completion', '-m', file, '-p', 'Hi', '-n', 2, '-no-cnv', '--check-tensors');
  });
});

test('a .dat matrix, with experts', () => assertSameFile(experts, 'Q4_K_M', measureImportance(experts, 'dat')));

test('one pass from a folder uses a matrix alike, on stacked, reordered and transposed tensors', async () => {
  for (const [index, type] of [
    [2, 'iq4_xs'],
    [0, 'q3_k_m'],
    [4, 'q4_0'],
  ]) {
    const imatrix = measureImportance(ggufs[index]);
    const { file } = await toGguf(folders[index], { type, imatrix });
    assert.deepEqual(
      await fingerprints(file),
      await fingerprints(referenceQuantize(ggufs[index], type, '--imatrix', imatrix)),
    );
  }
});

test('llama-quantize reads a recovered recipe right', async () => {
  const mixed = referenceQuantize(hybrid, 'Q3_K_M', '--tensor-type', 'ssm_alpha=f16');
  const { recipe } = await inspect(mixed, { recipe: true });
  const again = referenceQuantize(hybrid, 'Q8_0', '--tensor-type-file', fileWith(recipe, 'recipe.txt'));
  assert.deepEqual(await fingerprints(again), await fingerprints(mixed));
});

test('llama.cpp runs the routers and position embeddings that a recipe may quantize', async () => {
  for (const [source, rule] of [
    [hybrid, 'ffn_gate_inp.*=q8_0'],
    [ggufs[4], 'position_embd=q8_0'],
  ]) {
    const { file, types } = await toGguf(source, { recipe: fileWith(rule, 'recipe.txt') });
    assert.ok(types.some(({ name }) => name === 'Q8_0'));
    llamaTool('llama-completion', '-m', file, '-p', 'Hi', '-n', 2, '-no-cnv', '--check-tensors');
  }
});

describe('split files', () => {
  const ggufsIn = (folder) =>
    fs
      .readdirSync(folder)
      .filter((name) => name.endsWith('.gguf'))
      .sort();
  const hashesIn = (folder) => ggufsIn(folder).map((name) => [name, fileHash(path.join(folder, name))]);
  const theirs = scratchFolder();
  llamaTool('llama-gguf-split', '--split-max-size', '3M', dense, path.join(theirs, 'm'));
  const parts = ggufsIn(theirs).map((name) => path.join(theirs, name));

  test("ours are llama-gguf-split's, and its own merge into the original", async () => {
    const ours = scratchFolder();
    await convert(dense, path.join(ours, 'm.gguf'), { maxShardSize: 3_000_000 });
    assert.ok(parts.length > 2);
    assert.deepEqual(hashesIn(ours), hashesIn(theirs));
    assert.equal(fileHash((await toGguf(parts[1])).file), fileHash(dense));
  });

  test('a file that it merged, and a first part without tensors, are read', async () => {
    const folder = scratchFolder();
    llamaTool('llama-gguf-split', '--split-max-tensors', 50, '--no-tensor-first-split', dense, path.join(folder, 'm'));
    const merged = scratchPath('merged.gguf');
    llamaTool('llama-gguf-split', '--merge', parts[0], merged);
    for (const source of [folder, merged]) assert.equal(fileHash((await toGguf(source)).file), fileHash(dense));
  });

  test('quantize merges them, or with --keep-split keeps them, as llama-quantize does', async () => {
    await assertSameFile(parts[0], 'Q4_K_M');
    for (const source of [parts[0], dense]) {
      const [ours, expected] = [scratchFolder(), scratchFolder()];
      llamaTool('llama-quantize', '--keep-split', source, path.join(expected, 'q.gguf'), 'Q4_K_M', 2);
      assert.equal(
        (await weightsmith(['quantize', '--keep-split', source, path.join(ours, 'q.gguf'), 'Q4_K_M', '2'])).status,
        0,
      );
      assert.deepEqual(hashesIn(ours), hashesIn(expected));
    }
  });
});
