// Compares every encoder and decoder with libggml, live.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { availableBackEnds } from '../dist/kernels/back-end.js';
import { onBackEnd } from '../test/support/back-ends.js';
import {
  assertSameBlocks,
  bytesOf,
  comparableBytes,
  DECODER_EXPECTED,
  decode,
  EXPECTED,
  encode,
  encodedBytes,
  encodeWeighted,
} from '../test/vectors/kernels/harness.js';
import {
  DISTRIBUTIONS,
  IMPORTANCES,
  sampleBytes,
  sampleEveryDistribution,
  sampleImportance,
  sampleValues,
} from '../test/vectors/kernels/inputs.js';
import { encodeLattice, latticeInputs } from '../test/vectors/kernels/lattice.js';
import { latticeReference } from './lattice-reference.js';
import { PYTHON, run } from './tools.js';

const CONVERT = fileURLToPath(new URL('python/ggml_convert.py', import.meta.url));
const VALUES_EACH = 512 * 256;
const RANDOM_BLOCKS = 8192;
const WEIGHTED_ROWS_EACH = 8;
const LATTICE_ROWS_EACH = 3;
/** The distributions with weights above 2⁶⁰, whose squared errors can overflow. */
const OVERFLOWING = /^(large|huge|near overflow|any magnitude|peaks just below)/;
const NAMES = Object.keys(DISTRIBUTIONS);

const values = sampleEveryDistribution(VALUES_EACH);

function libggml(direction, type, input, ...columns) {
  return run(PYTHON, [CONVERT, direction, type, ...columns], { input: bytesOf(input), encoding: 'buffer' });
}

const libggmlFloats = (type, encoded) => new Float32Array(new Uint8Array(libggml('decode', type, encoded)).buffer);

async function assertSameOnEachBackEnd(encodeOurs, theirs, blockBytes, inputNames) {
  for (const backEnd of availableBackEnds()) {
    const names = inputNames.map((name) => `${name}, on ${backEnd}`);
    assertSameBlocks(await onBackEnd(backEnd, encodeOurs), theirs, blockBytes, names);
  }
}

function assertSameWeighted(type, rows, importance, inputNames) {
  const theirs = libggml('encode', type, Buffer.concat([bytesOf(rows), bytesOf(importance)]), importance.length);
  return assertSameOnEachBackEnd(
    () => encodeWeighted(type, rows, importance),
    theirs,
    EXPECTED[type].blockBytes,
    inputNames,
  );
}

for (const [type, { blockValues, blockBytes }] of Object.entries(EXPECTED)) {
  test(`${type} encodes and decodes ${values.length / blockValues} blocks as libggml does`, async () => {
    const encoded = libggml('encode', type, values);
    await assertSameOnEachBackEnd(() => encode(type, values), encoded, blockBytes, NAMES);

    const blocks = Buffer.concat([encoded, sampleBytes(encodedBytes(type, VALUES_EACH))]);
    const ours = comparableBytes(decode(type, blocks, values.length + VALUES_EACH));
    assertSameBlocks(ours, comparableBytes(libggmlFloats(type, blocks)), 4 * blockValues, [...NAMES, 'random bytes']);
  });
}

for (const [type, { blockValues, blockBytes }] of Object.entries(DECODER_EXPECTED)) {
  test(`${type} decodes ${RANDOM_BLOCKS} blocks of random bytes as libggml does`, () => {
    const blocks = sampleBytes(RANDOM_BLOCKS * blockBytes);
    const ours = comparableBytes(decode(type, blocks, RANDOM_BLOCKS * blockValues));
    assertSameBlocks(ours, comparableBytes(libggmlFloats(type, blocks)), 4 * blockValues, ['random bytes']);
  });
}

for (const [type, { blockValues }] of Object.entries(EXPECTED)) {
  if (blockValues === 1) continue;
  // An odd number of blocks, so that rows end at every lane.
  const columns = blockValues === 32 ? 45 * 32 : 9 * 256;
  test(`${type} encodes under every kind of importance as libggml does`, async (context) => {
    const rows = sampleEveryDistribution(WEIGHTED_ROWS_EACH * columns);
    for (const kind of Object.keys(IMPORTANCES)) {
      await context.test(kind, () => assertSameWeighted(type, rows, sampleImportance(kind, columns), NAMES));
    }
  });
}

test('the lattice types encode as libggml does', async (context) => {
  const inputs = latticeInputs(LATTICE_ROWS_EACH);
  for (const [type, byKind] of Object.entries(latticeReference(inputs))) {
    for (const [kind, byDistribution] of Object.entries(byKind)) {
      await context.test(`${type}, under the importance "${kind}"`, async () => {
        for (const [name, theirs] of Object.entries(byDistribution)) {
          const ours = () => encodeLattice(type, inputs.values[name], inputs.importances[kind]);
          if (theirs) await assertSameOnEachBackEnd(ours, theirs, DECODER_EXPECTED[type].blockBytes, [name]);
          else assert.match(name, OVERFLOWING, 'libggml aborted, and left no bytes to compare');
        }
      });
    }
  }
});

// A sub-block with next to no important columns can get a negative scale. About one block in a hundred does here.
for (const type of ['Q2_K', 'Q4_K', 'Q5_K']) {
  test(`${type} wraps the multiple of a negative scale as libggml does`, () => {
    const columns = 1024 * 256;
    return assertSameWeighted(type, sampleValues('negative', columns), sampleImportance('partly zero', columns), [
      'negative',
    ]);
  });
}

for (const type of ['F16', 'BF16']) {
  test(`${type} treats infinities and NaN payloads as libggml does`, () => {
    const patterns = Uint16Array.from({ length: 65_536 }, (_, pattern) => pattern);
    const decoded = bytesOf(decode(type, patterns, patterns.length));
    assertSameBlocks(decoded, libggml('decode', type, patterns), 4, ['every pattern']);

    const floats = new Float32Array(sampleBytes(4 * VALUES_EACH).buffer);
    floats.set([Infinity, -Infinity]);
    assertSameBlocks(encode(type, floats), libggml('encode', type, floats), 2, ['random bits']);
  });
}
