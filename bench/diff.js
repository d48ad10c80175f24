import assert from 'node:assert/strict';
import { convert } from '../dist/index.js';
import { formatParameters } from '../dist/text/phrases.js';
import { scratchPath } from '../test/support/scratch.js';
import { BASE, measure, printTable, THREADS, weightsmith } from './compare.js';
import { randomLlama } from './models.js';

const MOST_MIB = 512;

/** A false alarm fails the section too, since the command then exits with 1. */
export async function diff() {
  const { folder, parameters } = randomLlama(BASE);
  const gguf = scratchPath('model.gguf');
  await convert(folder, gguf, { type: 'q4_k_m', threads: THREADS });
  const { seconds, peakMiB } = measure(...weightsmith('diff', folder, gguf, '--threads', THREADS));
  printTable(
    `A folder against its Q4_K_M, ${formatParameters(parameters)} parameters`,
    ['Route', 'Seconds', 'Peak MiB'],
    [['weightsmith diff', seconds.toFixed(1), Math.round(peakMiB)]],
  );
  assert.ok(peakMiB < MOST_MIB, `diff took ${peakMiB} MiB`);
}
