// A folder to NF4, against transformers with bitsandbytes.
import assert from 'node:assert/strict';
import { fileURLToPath } from 'node:url';
import { PYTHON } from '../conformance/tools.js';
import { formatParameters } from '../dist/text/phrases.js';
import { fingerprints } from '../test/support/models.js';
import { scratchPath } from '../test/support/scratch.js';
import { BASE, compare, syncAll, THREADS, weightsmith } from './compare.js';
import { randomLlama } from './models.js';

/** The other parts follow from the offset, which torch sums in an order of its own. */
async function codesAndBooks(folder) {
  return Object.entries(await fingerprints(folder)).filter(([name]) => /(weight|quant_map)$/.test(name));
}

export async function bnb() {
  const { folder, parameters } = randomLlama(BASE);
  const [theirs, ours] = ['theirs', 'ours'].map(scratchPath);
  compare(`Folder to NF4, ${formatParameters(parameters)} parameters`, [
    {
      name: 'transformers, bitsandbytes, sync',
      steps: [[PYTHON, fileURLToPath(new URL('bnb.py', import.meta.url)), folder, theirs], syncAll(theirs)],
      outputs: [theirs],
    },
    {
      name: 'weightsmith convert',
      steps: [weightsmith('convert', folder, ours, '--type', 'bnb-nf4', '--threads', THREADS)],
      outputs: [ours],
    },
  ]);
  assert.deepEqual(Object.fromEntries(await codesAndBooks(ours)), Object.fromEntries(await codesAndBooks(theirs)));
  console.log('\nAll codes and code books are identical.');
}
