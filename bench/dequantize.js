// A Q4_K_M GGUF to safetensors, against gguf-py.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { script } from '../conformance/reference.js';
import { PYTHON, run } from '../conformance/tools.js';
import { formatParameters } from '../dist/text/phrases.js';
import { fingerprints } from '../test/support/models.js';
import { scratchPath } from '../test/support/scratch.js';
import { BASE, compare, THREADS, weightsmith } from './compare.js';
import { randomLlama } from './models.js';

/** Each with its name in numpy, which has no BF16. */
const FLOAT_TYPES = { F16: 'float16', F32: 'float32' };

export async function dequantize() {
  const { folder, parameters } = randomLlama(BASE);
  const [source, theirs, ours] = ['q4_k_m.gguf', 'theirs.safetensors', 'ours.safetensors'].map(scratchPath);
  const [program, ...words] = weightsmith('convert', folder, source, '--type', 'q4_k_m');
  run(program, words);
  fs.rmSync(folder, { recursive: true });
  for (const [type, numpyType] of Object.entries(FLOAT_TYPES)) {
    compare(`Q4_K_M to ${type} safetensors, ${formatParameters(parameters)} parameters`, [
      {
        name: 'gguf-py, safetensors, sync',
        steps: [
          [PYTHON, script('dequantize.py'), source, theirs, numpyType],
          ['sync', theirs],
        ],
        outputs: [theirs],
      },
      {
        name: 'weightsmith convert',
        steps: [weightsmith('convert', source, ours, '--type', type.toLowerCase(), '--threads', THREADS)],
        outputs: [ours],
      },
    ]);
    assert.deepEqual(await fingerprints(ours), await fingerprints(theirs));
    console.log('\nEvery tensor is identical.');
  }
  for (const made of [source, theirs, ours]) fs.rmSync(made);
}
