import assert from 'node:assert/strict';
import { test } from 'node:test';
import { convert, quantize } from '../../dist/index.js';
import { toFolder } from '../support/mlx.js';
import { toGguf, toyLlama } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';

const llama = toyLlama();
const { file: q8 } = await toGguf(llama, { type: 'q8_0' });
const { folder: mlx } = await toFolder(llama, { type: 'mlx-4bit' });

async function advisedType(name, type, source = llama, job = convert) {
  const { warnings } = await job(source, scratchPath(name), { type, dryRun: true, allowRequantize: true });
  const warning = warnings.find(({ code }) => code === 'destination-name');
  return warning && /Pass --type ([\w-]+)/.exec(warning.message)[1];
}

test('a name that promises another type is warned of, with that type', async () => {
  for (const [advised, ...job] of [
    ['q4_k_m', 'smol-Q4_K_M.gguf'],
    ['iq4_xs', 'smol.iq4_xs.gguf'],
    ['q4_k_m', 'smol-UD-Q4_K_XL.gguf'],
    ['q8_0', 'smol_q8_0_final.gguf'],
    ['q4_k_m', 'smol-4bit.gguf'],
    ['q4_k_m', 'smol-Q4_K_M'],
    ['q4_k_m', 'smol-Q4_K_M.gguf', 'q8_0'],
    ['q4_k_m', 'smol-Q4_K_M.gguf', 'q4_k_s'],
    ['q4_k_m', 'smol-Q4_K_M.gguf', undefined, q8],
    ['q4_0', 'smol-Q4_0.gguf', 'Q5_0', q8, quantize],
    ['f16', 'smol-fp16.gguf', 'q8_0'],
    ['mlx-4bit', 'smol-4bit'],
    ['mlx-8bit', 'smol-8bit', 'mlx-4bit'],
    ['bnb-nf4', 'smol-bnb-4bit'],
  ]) {
    assert.equal(await advisedType(...job), advised, job.join(' '));
  }
});

test('a name that is true, or promises nothing, is not', async () => {
  for (const job of [
    ['smol-Q4_K_M.gguf', 'q4_k_m'],
    ['smol-Q4_K.gguf', 'q4_k_s'],
    ['smol-Q4_K_L.gguf', 'q4_k_m'],
    ['smol-Q8_0.gguf', undefined, q8],
    ['smol-Q8_0.gguf', 'COPY', q8, quantize],
    ['smol-bf16.gguf'],
    ['smol-16bit'],
    ['Qwen2-q1_2025-8B.gguf'],
    ['smol-bnb-4bit-f16', 'f16'],
    ['smol-4bit', 'mlx-4bit-g32'],
    ['smol-4bit', 'bnb-nf4'],
    ['smol-4bit', undefined, mlx],
  ]) {
    assert.equal(await advisedType(...job), undefined, job.join(' '));
  }
});
