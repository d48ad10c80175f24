// Memory and CPU time at 21,000 and 210,000 tensors, which is Kimi K2's count. The tensors are tiny, so that the runs are short.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import path from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { workspacePath } from '../dist/io/output/workspace.js';
import { groupDigits } from '../dist/text/phrases.js';
import { writeTokenizer } from '../examples/sample/model.js';
import { writeJson } from '../examples/sample/safetensors.js';
import { DEEPSEEK_V3, deepseekShapes } from '../test/support/deepseek.js';
import { scratchFolder } from '../test/support/scratch.js';
import { writeSparseShards } from '../test/support/sparse.js';
import { measure, printHeading, printRow, printTable, THREADS, weightsmith } from './compare.js';
import { sparseDeepseek } from './models.js';

const TENSOR_COUNTS = [21_000, 210_000];
const SHARDS = 61;
/** The least that MLX quantizes. */
const WIDTH = 64;

/** Kimi K2's architecture, with its 384 experts in each layer. */
const TINY_KIMI = {
  ...DEEPSEEK_V3,
  vocab_size: 320,
  hidden_size: WIDTH,
  moe_intermediate_size: WIDTH,
  q_lora_rank: WIDTH,
  kv_lora_rank: WIDTH,
  num_attention_heads: 2,
  num_key_value_heads: 2,
  num_nextn_predict_layers: 0,
  first_k_dense_replace: 0,
  n_routed_experts: 384,
  n_group: 1,
  topk_group: 1,
};

const INT4_WEIGHTS = { num_bits: 4, type: 'int', symmetric: true, strategy: 'group', group_size: 32 };

/** How each kind of source stores an expert's matrix. Kimi K2 is in FP8, and Kimi K2 Thinking in int4. */
const SOURCES = {
  BF16: { stored: (name, shape) => [[name, shape]] },
  FP8: {
    quantization: { quant_method: 'fp8', fmt: 'e4m3', weight_block_size: [128, 128] },
    stored: (name, shape) => [
      [name, shape, 'F8_E4M3'],
      [`${name}_scale_inv`, [1, 1], 'F32'],
    ],
  },
  int4: {
    quantization: {
      quant_method: 'compressed-tensors',
      format: 'pack-quantized',
      config_groups: { group_0: { targets: ['Linear'], weights: INT4_WEIGHTS } },
    },
    stored: (name, [rows, columns]) => [
      [`${name}_packed`, [rows, columns / 8], 'I32'],
      [`${name}_scale`, [rows, columns / INT4_WEIGHTS.group_size]],
      [`${name}_shape`, [2], 'I32'],
    ],
  },
};

/** All zero, with as many layers as it takes to have `count` tensors. */
function sparseKimi({ quantization, stored }, count) {
  const shapesOf = (layers) =>
    deepseekShapes({ ...TINY_KIMI, num_hidden_layers: layers }).flatMap(([name, shape]) =>
      name.includes('.experts.') ? stored(name, shape) : [[name, shape]],
    );
  const layers = Math.ceil(count / (shapesOf(2).length - shapesOf(1).length));
  const folder = scratchFolder();
  writeJson(folder, 'config.json', { ...TINY_KIMI, num_hidden_layers: layers, quantization_config: quantization });
  writeTokenizer(folder);
  writeSparseShards(folder, shapesOf(layers), SHARDS);
  return folder;
}

const onThreads = (...words) => weightsmith(...words, '--threads', THREADS, '--quiet');

/** A journal's entry for a tensor of zeros has at least this many bytes. */
const JOURNAL_BYTES_A_TENSOR = 44;

/** Stops a job as Ctrl-C does, when it has done nine tenths of `count` tensors. */
async function interrupt([program, ...words], output, count) {
  const child = spawn(program, words.map(String), { stdio: 'ignore' });
  const exited = once(child, 'exit');
  const journal = path.join(workspacePath(output), 'whole', 'journal');
  const journalBytes = () => fs.statSync(journal, { throwIfNoEntry: false })?.size ?? 0;
  while (child.exitCode === null && journalBytes() < 0.9 * count * JOURNAL_BYTES_A_TENSOR) await sleep(20);
  child.kill('SIGINT');
  await exited;
  assert.ok(!fs.existsSync(output), 'The job ended before it could be stopped.');
}

/** By kind of source. Each job is a name, and its words for a model. It may read what the one before it wrote. */
const JOBS = {
  BF16: [
    ['`inspect --json`', ({ source }) => ['inspect', source, '--json']],
    ['`--type f16 --json`', ({ source, output }) => ['convert', source, output, '--type', 'f16', '--json']],
    ['`verify` of that', ({ output }) => ['verify', output]],
    ['`verify --source`', ({ source, output }) => ['verify', output, '--source', source]],
    ['`diff` with the source', ({ source, output }) => ['diff', source, output, '--json']],
    ['To GGUF, Q8_0', ({ source, output }) => ['convert', source, `${output}.gguf`, '--type', 'q8_0']],
    ['To MLX, 4 bits', ({ source, output }) => ['convert', source, `${output}-mlx`, '--type', 'mlx-4bit']],
  ],
  int4: [
    ['Reshard, resumed', ({ source, output }) => ['convert', source, output, '--max-shard-size', '30MB']],
    ['`verify --source`', ({ source, output }) => ['verify', output, '--source', source]],
  ],
  FP8: [['`--type bf16`', ({ source, output }) => ['convert', source, output, '--type', 'bf16']]],
};

export async function scale() {
  const columns = TENSOR_COUNTS.flatMap((count) => [`CPU seconds, ${groupDigits(count)}`, 'MiB']);
  printHeading('Many small tensors', ['Source', 'Job', ...columns]);
  for (const [kind, jobs] of Object.entries(JOBS)) {
    const models = TENSOR_COUNTS.map((count) => ({
      count,
      source: sparseKimi(SOURCES[kind], count),
      output: path.join(scratchFolder(), 'out'),
    }));
    for (const [name, wordsOf] of jobs) {
      const cells = [];
      for (const model of models) {
        const words = wordsOf(model);
        if (name.endsWith('resumed')) await interrupt(onThreads(...words), words[2], model.count);
        const { cpuSeconds, peakMiB } = measure(...onThreads(...words));
        cells.push(cpuSeconds.toFixed(1), Math.round(peakMiB));
      }
      printRow([kind, name, ...cells]);
    }
    for (const { source, output } of models) {
      for (const folder of [source, path.dirname(output)]) fs.rmSync(folder, { recursive: true });
    }
  }
}

export function deepseek() {
  const model = sparseDeepseek();
  const output = path.join(scratchFolder(), 'out.gguf');
  const { seconds, peakMiB } = measure(
    ...weightsmith('convert', model.folder, output, '--type', 'q4_k_m', '--dry-run', '--quiet'),
  );
  const row = [groupDigits(model.tensors), seconds.toFixed(1), Math.round(peakMiB)];
  printTable('Planning DeepSeek V3, from FP8 to Q4_K_M', ['Tensors', 'Seconds', 'Peak MiB'], [row]);
  fs.rmSync(model.folder, { recursive: true });
}
