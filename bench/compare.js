// What the benchmark's sections share: timing whole processes side by side.
import fs from 'node:fs';
import { fileURLToPath } from 'node:url';
import { python, run } from '../conformance/tools.js';
import { COMMAND } from '../test/support/command.js';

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

export const syncAll = (folder) => ['sh', '-c', 'sync "$0"/*', folder];

export function printTable(title, columns, rows) {
  const lines = [columns, columns.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`);
  console.log(`\n### ${title}\n\n${lines.join('\n')}`);
}

/** A route is `{ name, steps, outputs }`. Routes take turns, so that a slow spell of the machine falls on all. */
export function compare(title, routes) {
  const samples = routes.map(() => []);
  for (let round = 0; round < ROUNDS; round++) {
    for (const [index, { steps, outputs }] of routes.entries()) {
      for (const output of outputs) fs.rmSync(output, { force: true, recursive: true });
      run('sync', []);
      const measured = steps.map((step) => measure(...step));
      samples[index].push({
        seconds: measured.reduce((sum, step) => sum + step.seconds, 0),
        peakMiB: Math.max(...measured.map((step) => step.peakMiB)),
      });
    }
  }
  const seconds = samples.map((each) => median(each.map((sample) => sample.seconds)));
  const rows = routes.map(({ name }, index) => [
    name,
    seconds[index].toFixed(1),
    Math.round(median(samples[index].map((sample) => sample.peakMiB))),
    (seconds[0] / seconds[index]).toFixed(2),
  ]);
  printTable(title, ['Route', 'Seconds', 'Peak MiB', 'Speed-up'], rows);
}
