// Writes test/vectors/architectures/expected.json. It is a part of make-vectors.js that can also run alone.
import fs from 'node:fs';
import { summarize, TYPE, toyModel } from '../test/vectors/architectures/cases.js';
import { FAMILIES } from '../test/vectors/architectures/families.js';
import { describeGgufs, referenceConvert, referenceQuantize } from './reference.js';

const families = Object.keys(FAMILIES);
const converted = referenceConvert(
  families.map((family) => ({ folder: toyModel(family), outtype: TYPE, pre: 'gpt-2' })),
);
const files = converted.map((file) => referenceQuantize(file, TYPE));

const expected = {};
for (const [index, { metadata }] of describeGgufs(files).entries()) {
  const settings = Object.entries(metadata).filter(([key]) => !key.startsWith('general.'));
  expected[families[index]] = {
    settings: Object.fromEntries(settings.map(([key, [, value]]) => [key, value])),
    ...(await summarize(files[index])),
  };
}
fs.writeFileSync(
  new URL('../test/vectors/architectures/expected.json', import.meta.url),
  `${JSON.stringify(expected, null, 2)}\n`,
);
