// Times whole processes side by side on two threads. Run it on an otherwise idle machine.
// `npm run bench -- convert` runs one section, and `-- types Q6_K IQ2_XS` some presets. `memory` needs 15 GB of free disk.

import assert from 'node:assert/strict';
import fs from 'node:fs';
import os from 'node:os';
import { assertSameGguf } from '../conformance/reference.js';
import { MLX_PYTHON, run } from '../conformance/tools.js';
import { formatBytes, formatParameters } from '../dist/text/phrases.js';
import { COMMAND } from '../test/support/command.js';
import { fingerprints } from '../test/support/models.js';
import { scratchPath } from '../test/support/scratch.js';
import { bnb } from './bnb.js';
import {
  BASE,
  compare,
  converter,
  LLAMA_QUANTIZE,
  mainShare,
  measure,
  printTable,
  syncAll,
  THREADS,
  weightsmith,
} from './compare.js';
import { dequantize } from './dequantize.js';
import { diff } from './diff.js';
import { inspect } from './inspect.js';
import { kernels } from './kernels.js';
import { randomExperts, randomImportance, randomLlama } from './models.js';
import { quality } from './quality.js';
import { release } from './release.js';
import { remote } from './remote.js';
import { deepseek, scale } from './scale.js';
import { served } from './served.js';
import { PRESETS, threads, types } from './types.js';

/** Four layers of Qwen3.5-35B-A3B's experts. */
const EXPERTS = { hidden_size: 2048, num_hidden_layers: 4, num_experts: 256, moe_intermediate_size: 512 };

const hashAll = (folder) => ['sh', '-c', 'openssl sha256 "$0"/*', folder];

function convert() {
  const { folder, parameters } = randomLlama(BASE);
  const [wide, theirs, ours] = ['bf16.gguf', 'theirs.gguf', 'ours.gguf'].map(scratchPath);
  const secondStep = [LLAMA_QUANTIZE, wide, theirs, 'Q4_K_M', THREADS];
  compare(`Folder to Q4_K_M, ${formatParameters(parameters)} parameters`, [
    {
      name: 'convert_hf_to_gguf.py, llama-quantize, sync',
      steps: [converter(folder, wide), secondStep, ['sync', theirs]],
      outputs: [wide, theirs],
    },
    {
      name: 'weightsmith convert',
      steps: [weightsmith('convert', folder, ours, '--type', 'q4_k_m', '--threads', THREADS)],
      outputs: [ours],
    },
  ]);
  assertSameGguf(ours, theirs);
  console.log('\nEvery tensor is identical.');
}

async function mlx() {
  const { folder, parameters } = randomLlama(BASE);
  const [theirs, ours, searched] = ['theirs', 'ours', 'searched'].map(scratchPath);
  const imatrix = await randomImportance(folder);
  compare(`Folder to MLX 4-bit, ${formatParameters(parameters)} parameters`, [
    {
      name: 'mlx_lm convert, sync',
      steps: [
        [MLX_PYTHON, '-m', 'mlx_lm', 'convert', '--hf-path', folder, '--mlx-path', theirs, '-q'],
        syncAll(theirs),
      ],
      outputs: [theirs],
    },
    {
      name: 'weightsmith convert',
      steps: [weightsmith('convert', folder, ours, '--type', 'mlx-4bit', '--threads', THREADS)],
      outputs: [ours],
    },
    {
      name: 'weightsmith convert --imatrix',
      steps: [weightsmith('convert', folder, searched, '--type=mlx-4bit', '--imatrix', imatrix, '--threads', THREADS)],
      outputs: [searched],
    },
  ]);
  assert.deepEqual(await fingerprints(ours), await fingerprints(theirs));
  console.log('\nEvery tensor is identical.');
}

/** `cast` and `pack`, against copying a 4-bit model and hashing what they hash. */
function repack() {
  const floats = randomExperts(EXPERTS).folder;
  const [source, copy, ours] = ['source', 'copy', 'ours'].map(scratchPath);
  const { bytes } = JSON.parse(
    run(process.execPath, [COMMAND, 'convert', floats, source, '--type=mlx-4bit', '--json']),
  );
  fs.rmSync(floats, { recursive: true });
  for (const [command, hashed, what] of [
    ['cast', [source, copy], 'source and copy'],
    ['pack', [copy], 'the copy'],
  ]) {
    compare(`${command}, ${formatBytes(bytes)} of MLX 4-bit`, [
      {
        name: `cp, openssl sha256 of ${what}, sync`,
        steps: [['cp', '-r', '--reflink=never', source, copy], ...hashed.map(hashAll), syncAll(copy)],
        outputs: [copy],
      },
      {
        name: `weightsmith ${command}`,
        steps: [weightsmith(command, source, ours, '--threads', THREADS)],
        outputs: [ours],
      },
    ]);
  }
}

function memory() {
  const MODELS = [
    ['The model above', BASE],
    [
      'Ten times as large',
      { ...BASE, hidden_size: 4096, intermediate_size: 14336, num_key_value_heads: 8, num_hidden_layers: 24 },
    ],
    [
      'One tensor of 4.2 GB',
      { hidden_size: 65536, head_dim: 32, intermediate_size: 256, num_hidden_layers: 1, tie_word_embeddings: true },
    ],
    ["Llama 3's tokenizer", { ...BASE, num_hidden_layers: 1, tie_word_embeddings: true }, 'llama3'],
  ];
  const rows = MODELS.map(([name, sizes, tokenizer]) => {
    const { folder, parameters } = randomLlama(sizes, tokenizer);
    const output = scratchPath('out.gguf');
    const measured = measure(...weightsmith('convert', folder, output, '--type', 'q4_k_m', '--threads', THREADS));
    for (const made of [folder, output]) fs.rmSync(made, { recursive: true });
    return [
      name,
      formatParameters(parameters),
      measured.seconds.toFixed(1),
      Math.round(measured.peakMiB),
      mainShare(measured),
    ];
  });
  printTable('Memory, folder to Q4_K_M', ['Model', 'Parameters', 'Seconds', 'Peak MiB', 'Main thread'], rows);
}

const SECTIONS = {
  convert,
  release,
  types,
  threads,
  inspect,
  dequantize,
  diff,
  mlx,
  bnb,
  served,
  repack,
  remote,
  memory,
  scale,
  deepseek,
  kernels,
  quality,
};
const words = process.argv.slice(2);
const presets = words.filter((word) => PRESETS.includes(word));
const asked = words.length > 0 ? words.filter((word) => !PRESETS.includes(word)) : Object.keys(SECTIONS);
if (!asked.every((name) => name in SECTIONS) || (presets.length > 0 && !asked.includes('types'))) {
  const sections = Object.keys(SECTIONS).join(', ');
  throw new Error(`The sections are: ${sections}. After \`types\` may come some of: ${PRESETS.join(', ')}.`);
}
console.log(`${os.cpus()[0].model}, ${os.availableParallelism()} cores, Node ${process.version}`);
for (const name of asked) await SECTIONS[name](presets);
