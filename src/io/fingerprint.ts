import { createHash } from 'node:crypto';
import fs from 'node:fs';
import { readRange, type Source } from './source.js';

const SAMPLES = 4;
const SAMPLE_BYTES = 256;

/**
 * Changes when a file does, without reading it all: the server's word where there is one, or else the size, the time of
 * the last change and a few samples.
 */
export async function fingerprintOf(source: Source): Promise<string> {
  const { name, size, version, descriptor } = source;
  if (version !== undefined) return JSON.stringify([name, size, version]);
  const samples = createHash('sha256');
  for (let sample = 1; sample <= SAMPLES; sample++) {
    const end = Math.floor((size * sample) / SAMPLES);
    const start = Math.max(0, end - SAMPLE_BYTES);
    samples.update(await readRange(source, start, end - start));
  }
  const changed = descriptor === undefined ? null : Math.floor(fs.fstatSync(descriptor).mtimeMs);
  return JSON.stringify([name, size, changed, samples.digest('hex')]);
}
