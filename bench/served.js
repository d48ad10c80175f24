// A folder to the types that servers load, against llm-compressor.
import assert from 'node:assert/strict';
import { fileURLToPath } from 'node:url';
import { COMPRESSOR_PATH, PYTHON } from '../conformance/tools.js';
import { formatParameters } from '../dist/text/phrases.js';
import { fingerprints } from '../test/support/models.js';
import { scratchPath } from '../test/support/scratch.js';
import { BASE, compare, syncAll, THREADS, weightsmith } from './compare.js';
import { randomLlama } from './models.js';

const SCHEMES = { fp8: 'FP8_DYNAMIC', w4a16: 'W4A16', nvfp4a16: 'NVFP4A16' };
const COMPRESSOR = [
  'env',
  `PYTHONPATH=${COMPRESSOR_PATH}`,
  PYTHON,
  fileURLToPath(new URL('llm_compressor.py', import.meta.url)),
];

export async function served() {
  const { folder, parameters } = randomLlama(BASE);
  const [theirs, ours] = ['theirs', 'ours'].map(scratchPath);
  for (const [type, scheme] of Object.entries(SCHEMES)) {
    compare(`Folder to ${type}, ${formatParameters(parameters)} parameters`, [
      {
        name: 'llm-compressor, sync',
        steps: [[...COMPRESSOR, folder, theirs, scheme], syncAll(theirs)],
        outputs: [theirs],
        repeatsUpToSeconds: 12,
      },
      {
        name: 'weightsmith convert',
        steps: [weightsmith('convert', folder, ours, '--type', type, '--threads', THREADS)],
        outputs: [ours],
      },
    ]);
    assert.deepEqual(await fingerprints(ours), await fingerprints(theirs));
    console.log('\nEvery tensor is identical.');
  }
}
