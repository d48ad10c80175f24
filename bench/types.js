// `weightsmith quantize` on each back end against llama-quantize, preset by preset, and on one thread against two.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import { convert } from '../dist/index.js';
import { availableBackEnds } from '../dist/kernels/back-end.js';
import { formatParameters } from '../dist/text/phrases.js';
import { ggufMatrix, importanceEntries } from '../test/support/imatrix.js';
import { scratchPath } from '../test/support/scratch.js';
import { BASE, compare, LLAMA_QUANTIZE, printHeading, printRow, THREADS, timeInTurns, weightsmith } from './compare.js';
import { randomExperts, randomLlama } from './models.js';

const MODELS = {
  base: () => randomLlama(BASE),
  // From a BF16 source, the preset BF16 is only a copy.
  halves: () => ({ ...randomLlama(BASE), type: 'F16' }),
  experts: () =>
    randomExperts({ hidden_size: 2048, num_hidden_layers: 4, num_experts: 40, moe_intermediate_size: 512 }),
};

const plain = (model, presets) => presets.map((preset) => ({ model, preset, isWeighted: false }));
const weighted = (model, presets) => presets.map((preset) => ({ model, preset, isWeighted: true }));

const both = (model, presets) => presets.flatMap((name) => [...plain(model, [name]), ...weighted(model, [name])]);

// The lattice presets take minutes on this model. On a smaller one, llama-quantize would mostly be building tables.
const CASES = [
  ...both('base', ['Q4_K_M', 'Q5_K_M', 'Q2_K', 'Q6_K', 'Q3_K_M', 'IQ4_XS']),
  ...plain('base', ['Q8_0', 'Q4_0', 'F16', 'COPY']),
  ...weighted('base', ['IQ3_S', 'IQ3_XXS', 'IQ2_M', 'IQ2_XS', 'IQ2_XXS', 'IQ1_M']),
  ...plain('halves', ['BF16']),
  ...plain('experts', ['MXFP4_MOE']),
];

export const PRESETS = [...new Set(CASES.map(({ preset }) => preset))];

/** Repeating the runs that take longer would add half an hour. */
const REPEATS_UP_TO_SECONDS = 12;
const BACK_ENDS = availableBackEnds().toReversed();

/** A model as a GGUF of floats, with an importance matrix for it. */
async function makeSource(model) {
  const { folder, parameters, type = 'BF16' } = MODELS[model]();
  const gguf = scratchPath('source.gguf');
  const { files } = await convert(folder, gguf, { type });
  fs.rmSync(folder, { recursive: true });
  return { gguf, parameters, type, imatrix: ggufMatrix(importanceEntries(files[0].tensors)) };
}

const secondsCell = ({ seconds, rounds }) => `${seconds.toFixed(2)}${rounds === 1 ? ' (once)' : ''}`;

/** What any job that copies the model and hashes it must do. */
function copyRoute(gguf) {
  const copy = scratchPath('copy.gguf');
  const steps = [
    ['cp', '--reflink=never', gguf, copy],
    ['openssl', 'sha256', copy],
    ['sync', copy],
  ];
  return { steps, outputs: [copy] };
}

/** Prints the row, and says whether all the files are identical. */
function comparePreset({ preset, isWeighted }, { gguf, imatrix }) {
  const words = (output) => [...(isWeighted ? ['--imatrix', imatrix] : []), gguf, output, preset, THREADS];
  const routeOf = (stepsTo) => {
    const output = scratchPath('out.gguf');
    return { steps: stepsTo(output), outputs: [output], repeatsUpToSeconds: REPEATS_UP_TO_SECONDS };
  };
  const theirRoute = routeOf((output) => [
    [LLAMA_QUANTIZE, ...words(output)],
    ['sync', output],
  ]);
  const ourRoutes = BACK_ENDS.map((backEnd) =>
    routeOf((output) => [['env', `WEIGHTSMITH_KERNELS=${backEnd}`, ...weightsmith('quantize', ...words(output))]]),
  );
  const routes = [copyRoute(gguf), theirRoute, ...ourRoutes];
  const [copy, theirs, ...ours] = timeInTurns(routes);
  const isIdentical = ourRoutes.every(
    ({ outputs }) => spawnSync('cmp', [...outputs, ...theirRoute.outputs]).status === 0,
  );
  for (const { outputs } of routes) fs.rmSync(outputs[0]);
  const timeCell = (time) => `${secondsCell(time)}, ${(time.seconds / copy.seconds).toFixed(1)} copies`;
  printRow([
    isWeighted ? `${preset}, imatrix` : preset,
    secondsCell(copy),
    timeCell(theirs),
    ...ours.flatMap((time) => [timeCell(time), (theirs.seconds / time.seconds).toFixed(1)]),
    isIdentical ? 'yes' : 'no',
  ]);
  return isIdentical;
}

/** With no presets named, all of them. */
export async function types(presets) {
  const cases = CASES.filter(({ preset }) => presets.length === 0 || presets.includes(preset));
  const ourColumns = BACK_ENDS.flatMap((backEnd) => [backEnd, 'Speed-up']);
  const differing = [];
  for (const model of new Set(cases.map((each) => each.model))) {
    const source = await makeSource(model);
    const title = `A ${source.type} GGUF of ${formatParameters(source.parameters)} parameters, in seconds`;
    printHeading(title, ['Preset', 'cp, openssl, sync', 'llama-quantize, sync', ...ourColumns, 'Identical']);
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
