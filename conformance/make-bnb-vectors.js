// Writes test/vectors/bnb/expected.json. It is a part of make-vectors.js that can also run alone.
import fs from 'node:fs';
import { matrices, partsOf, SCHEMES, titleOf } from '../test/vectors/bnb/cases.js';
import { bnbReference, tensorJob } from './bnb-reference.js';

const jobs = SCHEMES.map((scheme) => tensorJob(matrices('BF16'), scheme));
bnbReference(jobs);
const expected = {};
for (const job of jobs) {
  expected[titleOf(job)] = { parts: await partsOf(job.quantized), decoded: await partsOf(job.decoded) };
}
fs.writeFileSync(
  new URL('../test/vectors/bnb/expected.json', import.meta.url),
  `${JSON.stringify(expected, null, 2)}\n`,
);
