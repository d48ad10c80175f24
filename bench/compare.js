// What the benchmark's sections share: timing whole processes side by side.
import fs from 'node:fs';
import path from 'node:path';
import { fileURLToPath } from 'node:url';
import { NEW_LLAMA_BIN, NEW_LLAMA_SOURCE, PYTHON, python, run } from '../conformance/tools.js';
import { COMMAND } from '../test/support/command.js';

export const LLAMA_QUANTIZE = path.join(NEW_LLAMA_BIN, 'llama-quantize');
export const THREADS = 2;
const ROUNDS = 3;
export const BASE = {
  hidden_size: 2048,
  intermediate_size: 5632,
  num_hidden_layers: 9,
  num_attention_heads: 32,
  num_key_value_heads: 4,
};

export const measure = (...command) =>
  JSON.parse(python(fileURLToPath(new URL('measure.py', import.meta.url)), ...command));
const median = (values) => values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];
export const weightsmith = (...words) => [process.execPath, COMMAND, ...words];

/** llama.cpp's, which finds its own gguf-py. */
export function converter(folder, output) {
  const script = path.join(NEW_LLAMA_SOURCE, 'convert_hf_to_gguf.py');
  return ['env', '-u', 'PYTHONPATH', PYTHON, script, folder, '--outtype', 'bf16', '--outfile', output];
}

export const syncAll = (folder) => ['sh', '-c', 'sync "$0"/*', folder];

export const mainShare = ({ mainSeconds, cpuSeconds }) => `${((100 * mainSeconds) / cpuSeconds).toFixed(0)}%`;

export const printRow = (cells) => console.log(`| ${cells.join(' | ')} |`);

export function printHeading(title, columns) {
  console.log(`\n### ${title}\n`);
  printRow(columns);
  printRow(columns.map(() => '---'));
}

export function printTable(title, columns, rows) {
  printHeading(title, columns);
  for (const row of rows) printRow(row);
}

function timeOnce({ steps, outputs = [] }) {
  for (const output of outputs) fs.rmSync(output, { force: true, recursive: true });
  run('sync', []);
  const measured = steps.map((step) => measure(...step));
  const total = (key) => measured.reduce((sum, step) => sum + step[key], 0);
  return {
    seconds: total('seconds'),
    cpuSeconds: total('cpuSeconds'),
    mainSeconds: total('mainSeconds'),
    peakMiB: Math.max(...measured.map((step) => step.peakMiB)),
  };
}

function mediansOf(samples) {
  const medians = Object.keys(samples[0]).map((key) => [key, median(samples.map((sample) => sample[key]))]);
  return { ...Object.fromEntries(medians), rounds: samples.length };
}

/**
 * Gives the medians of each route, which is `{ steps, outputs, repeatsUpToSeconds }`.
 * Routes take turns, so that a slow spell of the machine falls on all.
 */
export function timeInTurns(routes, rounds = ROUNDS) {
  const samples = routes.map((route) => [timeOnce(route)]);
  for (let round = 1; round < rounds; round++) {
    for (const [index, route] of routes.entries()) {
      const { repeatsUpToSeconds = Infinity } = route;
      if (samples[index][0].seconds <= repeatsUpToSeconds) samples[index].push(timeOnce(route));
    }
  }
  return samples.map(mediansOf);
}

/** Prints a table of routes that have a `name`. Speed-ups are over the first. */
export function compare(title, routes) {
  const medians = timeInTurns(routes);
  const rows = medians.map(({ seconds, peakMiB }, index) => [
    routes[index].name,
    seconds.toFixed(1),
    Math.round(peakMiB),
    (medians[0].seconds / seconds).toFixed(2),
  ]);
  printTable(title, ['Route', 'Seconds', 'Peak MiB', 'Speed-up'], rows);
}
