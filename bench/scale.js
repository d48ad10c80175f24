// Planning at 15,000 and 150,000 tensors. Ten times the tensors should cost no more than about ten times as much.
import fs from 'node:fs';
import path from 'node:path';
import { groupDigits } from '../dist/text/phrases.js';
import { writeTokenizer } from '../examples/sample/model.js';
import { writeJson } from '../examples/sample/safetensors.js';
import { recipeFile } from '../test/support/mlx.js';
import { scratchFolder } from '../test/support/scratch.js';
import { writeSparseShards } from '../test/support/sparse.js';
import { FAMILIES } from '../test/vectors/architectures/families.js';
import { measure, printTable, THREADS, weightsmith } from './compare.js';
import { sparseDeepseek } from './models.js';

/** With its attention, norms and router, a layer then has 1,500 tensors. */
const EXPERTS = 497;
const LAYER_COUNTS = [10, 100];
const SHARDS_A_LAYER = 10;

/** A Qwen3 mixture of experts whose matrices are 64 by 64, and all zero. */
function sparseExperts(layers) {
  const folder = scratchFolder();
  const settings = { num_hidden_layers: layers, num_experts: EXPERTS, moe_intermediate_size: 64 };
  const { config, shapes } = FAMILIES.qwen3Moe(settings);
  writeJson(folder, 'config.json', config);
  writeTokenizer(folder);
  writeSparseShards(folder, shapes, layers * SHARDS_A_LAYER);
  return { folder, tensors: shapes.length };
}

/** Each is a name, and the command's words for a source and an empty folder. */
function commands() {
  const dryRun =
    (command, name, ...flags) =>
    (source, folder) => [command, source, path.join(folder, name), '--dry-run', ...flags];
  const ggufRecipe = recipeFile('attn_v=q8_0', 'ffn_(up|gate)_exps=q4_1');
  const hfRecipe = recipeFile('v_proj=f32', 'experts\\.\\d+\\.(up|gate)_proj=f16');
  return [
    ['inspect', (source) => ['inspect', source]],
    ['inspect --json', (source) => ['inspect', source, '--json']],
    ['Plan: reshard', dryRun('convert', 'out', '--max-shard-size', '2MB')],
    ['Plan: cast', dryRun('cast', 'out')],
    ['Plan: f16', dryRun('convert', 'out', '--type', 'f16')],
    ['Plan: a recipe', dryRun('convert', 'out', '--recipe', hfRecipe)],
    ['Plan: bnb-nf4', dryRun('convert', 'out', '--type', 'bnb-nf4')],
    [
      'Plan: bnb-nf4, split experts',
      dryRun('convert', 'out', '--type', 'bnb-nf4', '--split-experts', '--max-shard-size', '50MB'),
    ],
    ['Plan: GGUF with a recipe', dryRun('convert', 'out.gguf', '--type', 'q4_0', '--recipe', ggufRecipe)],
    ['Plan: mlx-4bit', dryRun('convert', 'out', '--type', 'mlx-4bit')],
    [
      'Run: f16',
      (source, folder) => ['convert', source, path.join(folder, 'out'), '--type', 'f16', '--threads', THREADS],
    ],
  ];
}

function measureOn(model, wordsOf) {
  const folder = scratchFolder();
  const measured = measure(...weightsmith(...wordsOf(model.folder, folder), '--quiet'));
  fs.rmSync(folder, { recursive: true });
  return measured;
}

export function scale() {
  const models = LAYER_COUNTS.map(sparseExperts);
  const rows = commands().map(([name, wordsOf]) => {
    const [small, large] = models.map((model) => measureOn(model, wordsOf));
    const cells = [small, large].flatMap(({ seconds, peakMiB }) => [seconds.toFixed(1), Math.round(peakMiB)]);
    return [name, ...cells, (large.seconds / small.seconds).toFixed(1)];
  });
  const columns = models.flatMap(({ tensors }) => [`Seconds, ${groupDigits(tensors)} tensors`, 'Peak MiB']);
  printTable('Many small tensors', ['Command', ...columns, 'Ratio of times'], rows);
  for (const { folder } of models) fs.rmSync(folder, { recursive: true });
}

export function deepseek() {
  const model = sparseDeepseek();
  const plan = (source, folder) => ['convert', source, path.join(folder, 'out.gguf'), '--type', 'q4_k_m', '--dry-run'];
  const { seconds, peakMiB } = measureOn(model, plan);
  const row = [groupDigits(model.tensors), seconds.toFixed(1), Math.round(peakMiB)];
  printTable('Planning DeepSeek V3, from FP8 to Q4_K_M', ['Tensors', 'Seconds', 'Peak MiB'], [row]);
  fs.rmSync(model.folder, { recursive: true });
}
