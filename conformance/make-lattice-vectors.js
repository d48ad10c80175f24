// Writes test/vectors/kernels/lattice.json from libggml. make-vectors.js runs it.
import fs from 'node:fs';
import { digest } from '../test/vectors/kernels/harness.js';
import { latticeInputs, VECTOR_ROWS } from '../test/vectors/kernels/lattice.js';
import { latticeReference } from './lattice-reference.js';

const mapValues = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value)]));

function describe(byDistribution) {
  const aborts = Object.keys(byDistribution).filter((name) => byDistribution[name] === null);
  return { encoded: digest(Buffer.concat(Object.values(byDistribution).filter(Boolean))), aborts };
}

const vectors = mapValues(latticeReference(latticeInputs(VECTOR_ROWS)), (byKind) => mapValues(byKind, describe));
fs.writeFileSync(
  new URL('../test/vectors/kernels/lattice.json', import.meta.url),
  `${JSON.stringify(vectors, null, 2)}\n`,
);
