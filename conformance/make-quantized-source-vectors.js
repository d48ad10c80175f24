// Writes test/vectors/quantized-sources/packed.json: each case as its library packs it, and a hash of what it unpacks.
import fs from 'node:fs';
import { readTensors } from '../test/support/models.js';
import { CASES, valueDigests, WEIGHT } from '../test/vectors/quantized-sources/cases.js';
import { packWithLibraries } from './quantized-reference.js';

const cases = Object.entries(CASES);
const jobs = packWithLibraries(cases.map(([, each]) => ({ ...each, shapes: [[each.name ?? WEIGHT, each.shape]] })));
const vectors = {};
for (const [index, [name]] of cases.entries()) {
  const { packed, expected } = jobs[index];
  const [{ dtype }] = Object.values(await readTensors(expected));
  vectors[name] = { floatType: dtype, digests: await valueDigests(expected), file: fs.readFileSync(packed, 'base64') };
}
fs.writeFileSync(
  new URL('../test/vectors/quantized-sources/packed.json', import.meta.url),
  `${JSON.stringify(vectors, null, 2)}\n`,
);
