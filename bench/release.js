// Six quants of a folder, against llama.cpp's converter and six runs of llama-quantize.
import path from 'node:path';
import { assertSameGguf } from '../conformance/reference.js';
import { USUAL_TYPES } from '../dist/commands/release/options.js';
import { formatParameters } from '../dist/text/phrases.js';
import { scratchPath } from '../test/support/scratch.js';
import { BASE, compare, converter, LLAMA_QUANTIZE, THREADS, weightsmith } from './compare.js';
import { randomLlama } from './models.js';

export function release() {
  const { folder, parameters } = randomLlama(BASE);
  const [wide, ours] = ['bf16.gguf', 'ours'].map(scratchPath);
  const theirs = USUAL_TYPES.map((type) => scratchPath(`${type}.gguf`));
  const quantizing = USUAL_TYPES.map((type, index) => [LLAMA_QUANTIZE, wide, theirs[index], type, THREADS]);
  compare(`Folder to ${USUAL_TYPES.join(', ')}, ${formatParameters(parameters)} parameters`, [
    {
      name: 'convert_hf_to_gguf.py, llama-quantize for each, sync',
      steps: [converter(folder, wide), ...quantizing, ['sync', ...theirs]],
      outputs: [wide, ...theirs],
      repeatsUpToSeconds: 12,
    },
    {
      name: 'weightsmith release',
      steps: [weightsmith('release', folder, ours, '--name', 'model', '--threads', THREADS)],
      outputs: [ours],
    },
  ]);
  for (const [index, type] of USUAL_TYPES.entries())
    assertSameGguf(path.join(ours, `model-${type}.gguf`), theirs[index]);
  console.log('\nEvery tensor is identical.');
}
