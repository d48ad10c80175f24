// The reference route to bitsandbytes' 4 bits.
import { scratchFolder, scratchPath } from '../test/support/scratch.js';
import { script } from './reference.js';
import { python } from './tools.js';

/** Each job names an `action` of python/bnb_reference.py, with its arguments. Gives each job's answer. */
export function bnbReference(jobs) {
  const answers = JSON.parse(python(script('bnb_reference.py'), JSON.stringify(jobs)));
  return new Map(jobs.map((job, index) => [job, answers[index]]));
}

/** The job that quantizes a file's tensors into `quantized`, and decodes them again into `decoded`. */
export function tensorJob(source, scheme) {
  const outputs = { quantized: scratchFolder(), decoded: scratchPath('decoded.safetensors') };
  return { action: 'tensors', source, ...scheme, ...outputs };
}
