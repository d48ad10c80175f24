// Writes test/vectors/served/expected.json. It is a part of make-vectors.js that can also run alone.
import fs from 'node:fs';
import { digestOf, FLOAT_TYPES, MLX_MODES, matrices, SERVED_TYPES } from '../test/vectors/served/cases.js';
import { quantizeByReference, quantizingJob } from './served-reference.js';

const jobs = new Map();
for (const type of [...SERVED_TYPES, ...MLX_MODES]) {
  for (const dtype of FLOAT_TYPES)
    jobs.set(`${type} from ${dtype}`, await quantizingJob(await matrices(dtype, type), type));
}
quantizeByReference([...jobs.values()]);
const expected = {};
for (const [title, { type, folder, decoded }] of jobs) {
  expected[title] = await digestOf(folder);
  if (MLX_MODES.includes(type)) expected[`${title}, decoded`] = await digestOf(decoded);
}
const file = new URL('../test/vectors/served/expected.json', import.meta.url);
fs.writeFileSync(file, `${JSON.stringify(expected, null, 2)}\n`);
