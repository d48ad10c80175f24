// Tells whether a source is still the file that a journal or a cache was made from.
import { createHash } from 'node:crypto';
import { statsOf } from './descriptor.js';
import { readRange, type Source } from './source.js';

const SAMPLES = 4;
const SAMPLE_BYTES = 256;

/**
 * Tells most files apart without reading them, and is the same for a copy that keeps its times: the server's word where
 * there is one, or else the size, the time of modification and a few samples.
 */
export async function fingerprintOf(source: Source): Promise<string> {
  const { name, size, version, descriptor, location } = source;
  if (version !== undefined) return JSON.stringify([name, size, version]);
  const samples = createHash('sha256');
  for (let sample = 1; sample <= SAMPLES; sample++) {
    const end = Math.floor((size * sample) / SAMPLES);
    const start = Math.max(0, end - SAMPLE_BYTES);
    samples.update(await readRange(source, start, end - start));
  }
  const changed = descriptor === undefined ? null : Number(statsOf({ descriptor, location }).mtimeMs);
  return JSON.stringify([name, size, changed, samples.digest('hex')]);
}
