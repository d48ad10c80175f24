// `weightsmith quantize` against llama-quantize, preset by preset, and on one thread against two.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import { llamaProgram } from '../conformance/tools.js';
import { convert } from '../dist/index.js';
import { formatParameters } from '../dist/text/phrases.js';
import { ggufMatrix, importanceEntries } from '../test/support/imatrix.js';
import { scratchPath } from '../test/support/scratch.js';
import { BASE, compare, mainShare, printHeading, printRow, THREADS, timeInTurns, weightsmith } from './compare.js';
import { randomExperts, randomLlama, randomLlamaOfFewTokens } from './models.js';

const MODELS = {
  base: () => randomLlama(BASE),
  // From a BF16 source, the preset BF16 is only a copy.
  halves: () => ({ ...randomLlama(BASE), type: 'F16' }),
  small: () =>
    randomLlamaOfFewTokens({
      hidden_size: 768,
      intermediate_size: 1536,
      num_hidden_layers: 8,
      num_attention_heads: 12,
      num_key_value_heads: 3,
    }),
  experts: () =>
    randomExperts({ hidden_size: 2048, num_hidden_layers: 4, num_experts: 40, moe_intermediate_size: 512 }),
};

const plain = (model, presets) => presets.map((preset) => ({ model, preset, isWeighted: false }));
const weighted = (model, presets) => presets.map((preset) => ({ model, preset, isWeighted: true }));

const CASES = [
  ...['Q4_K_M', 'Q5_K_M', 'Q6_K', 'Q2_K'].flatMap((name) => [...plain('base', [name]), ...weighted('base', [name])]),
  ...weighted('base', ['Q2_K_S']),
  ...plain('base', ['Q3_K_S', 'Q3_K_M', 'Q3_K_L', 'Q4_K_S', 'Q5_K_S', 'IQ4_XS', 'IQ4_NL']),
  ...plain('base', ['Q8_0', 'Q4_0', 'Q4_1', 'Q5_0', 'Q5_1', 'TQ1_0', 'TQ2_0', 'Q1_0', 'F32', 'F16', 'BF16', 'COPY']),
  ...plain('halves', ['BF16']),
  ...plain('experts', ['MXFP4_MOE']),
  ...plain('small', ['IQ3_M', 'IQ3_S']),
  ...weighted('small', ['IQ3_XS', 'IQ3_XXS', 'IQ2_M', 'IQ2_S', 'IQ2_XS', 'IQ2_XXS', 'IQ1_M', 'IQ1_S']),
];

export const PRESETS = [...new Set(CASES.map(({ preset }) => preset))];

/** Repeating the few runs that take longer would add five minutes. */
const REPEATS_UP_TO_SECONDS = 30;

/** A model as a GGUF of floats, with an importance matrix for it. */
async function makeSource(model) {
  const { folder, parameters, type = 'BF16' } = MODELS[model]();
  const gguf = scratchPath('source.gguf');
  const { files } = await convert(folder, gguf, { type });
  fs.rmSync(folder, { recursive: true });
  return { gguf, parameters, type, imatrix: ggufMatrix(importanceEntries(files[0].tensors)) };
}

const secondsCell = ({ seconds, rounds }) => `${seconds.toFixed(2)}${rounds === 1 ? ' (once)' : ''}`;

/** Prints the row, and says whether the two files are identical. */
function comparePreset({ preset, isWeighted }, { gguf, parameters, type, imatrix }) {
  const [theirFile, ourFile] = ['theirs.gguf', 'ours.gguf'].map(scratchPath);
  const words = (output) => [...(isWeighted ? ['--imatrix', imatrix] : []), gguf, output, preset, THREADS];
  const theirSteps = [
    [llamaProgram('llama-quantize'), ...words(theirFile)],
    ['sync', theirFile],
  ];
  const [theirs, ours] = timeInTurns([
    { steps: theirSteps, outputs: [theirFile], repeatsUpToSeconds: REPEATS_UP_TO_SECONDS },
    { steps: [weightsmith('quantize', ...words(ourFile))], outputs: [ourFile] },
  ]);
  const isIdentical = spawnSync('cmp', [ourFile, theirFile]).status === 0;
  for (const file of [theirFile, ourFile]) fs.rmSync(file);
  printRow([
    isWeighted ? `${preset} with importance` : preset,
    `${formatParameters(parameters)}, ${type}`,
    secondsCell(theirs),
    secondsCell(ours),
    (theirs.seconds / ours.seconds).toFixed(2),
    isIdentical ? 'yes' : 'no',
    mainShare(ours),
  ]);
  return isIdentical;
}

/** With no presets named, all of them. */
export async function types(presets) {
  const cases = CASES.filter(({ preset }) => presets.length === 0 || presets.includes(preset));
  const columns = ['llama-quantize, sync', 'weightsmith quantize', 'Speed-up', 'Identical', 'Main thread'];
  printHeading('GGUF to every preset, in seconds', ['Preset', 'Source', ...columns]);
  const differing = [];
  for (const model of new Set(cases.map((each) => each.model))) {
    const source = await makeSource(model);
    for (const each of cases) {
      if (each.model === model && !comparePreset(each, source)) differing.push(each.preset);
    }
    fs.rmSync(source.gguf);
  }
  assert.deepEqual(differing, [], "These presets' files differ from llama-quantize's.");
}

export async function threads() {
  const { gguf, parameters } = await makeSource('base');
  const output = scratchPath('ours.gguf');
  const routeOn = (name, count) => ({
    name,
    steps: [weightsmith('quantize', gguf, output, 'Q4_K_M', count)],
    outputs: [output],
  });
  compare(`Threads, GGUF to Q4_K_M, ${formatParameters(parameters)} parameters`, [
    routeOn('One thread', 1),
    routeOn('Two threads', 2),
  ]);
  for (const file of [gguf, output]) fs.rmSync(file);
}
