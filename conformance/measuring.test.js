// `imatrix`, `eval` and the searches that use a matrix, on a real model in the real llama.cpp and mlx-lm.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { test } from 'node:test';
import { convert, evaluate, imatrix, quantize } from '../dist/index.js';
import { fingerprints } from '../test/support/models.js';
import { scratchFile, scratchPath } from '../test/support/scratch.js';
import { SMOL } from './models.js';
import { referenceQuantize, script } from './reference.js';
import { HUB_CACHE, LLAMA_PREFIX, MLX_PYTHON, NEW_LLAMA_BIN, python, run } from './tools.js';

const [source] = JSON.parse(python(script('download.py'), HUB_CACHE, SMOL));
const start = fs.readFileSync(new URL('../texts/calibration.yaml', import.meta.url), 'utf8').slice(0, 5000);
const text = scratchFile('text.txt', start);
const matrices = {};

for (const [release, llamaCpp] of Object.entries({ b9222: LLAMA_PREFIX, 'v0.9.0': NEW_LLAMA_BIN })) {
  test(`llama-imatrix ${release} covers every layer and the tied embedding`, async () => {
    const shares = [];
    const onProgress = ({ activity, doneBytes, totalBytes }) => activity && shares.push(doneBytes / totalBytes);
    matrices[release] = scratchPath('imatrix.gguf');
    const { tensors, tokens, warnings } = await imatrix(source, matrices[release], { text, llamaCpp, onProgress });
    assert.deepEqual([tensors, tokens, warnings, shares.at(-1)], [30 * 7 + 1, 1024, [], 1]);
  });
}

test('llama-quantize takes the matrix, and writes the same tensors from it', async () => {
  const [floats, ours] = ['floats.gguf', 'ours.gguf'].map(scratchPath);
  await convert(source, floats);
  await quantize(floats, ours, { type: 'q4_0', imatrix: matrices['v0.9.0'], tokenEmbeddingType: 'q5_0' });
  const flags = ['--imatrix', matrices['v0.9.0'], '--token-embedding-type', 'q5_0'];
  assert.deepEqual(await fingerprints(ours), await fingerprints(referenceQuantize(floats, 'q4_0', ...flags)));
});

test('eval finds no divergence in a copy, and less in each search than in plain rounding', async () => {
  const weighted = { imatrix: matrices.b9222 };
  const jobs = [
    ['copy.gguf', {}],
    ['plain', { type: 'mlx-4bit' }],
    ['searched', { type: 'mlx-4bit', ...weighted }],
    ['plain.gguf', { type: 'q3_k_m' }],
    ['refined.gguf', { type: 'q3_k_m', refine: true, ...weighted }],
  ];
  const outputs = jobs.map(([name]) => scratchPath(name));
  for (const [index, [, options]] of jobs.entries()) await convert(source, outputs[index], options);
  const { reference, models, tokens } = await evaluate(source, outputs, { llamaCpp: NEW_LLAMA_BIN, chunks: 2 });
  const [copy, plain, searched, rounded, refined] = models.map(({ divergence }) => divergence.value);
  assert.deepEqual([tokens, models[0].sameTop.value], [254, 1]);
  assert.ok(Math.abs(copy) < 1e-4 && Math.abs(models[0].perplexity.value / reference.perplexity.value - 1) < 1e-3);
  assert.ok(searched < 0.65 * plain && refined < rounded, JSON.stringify(models));
  assert.ok(models.slice(1).every(({ divergence, divergence99 }) => divergence99 > divergence.value));

  const chat = ['--model', outputs[2], '--prompt', 'What is the capital of France?', '--max-tokens', 8];
  assert.match(run(MLX_PYTHON, ['-m', 'mlx_lm', 'generate', ...chat]), /Paris/);
});
