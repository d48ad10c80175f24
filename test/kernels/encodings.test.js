import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { codecNamed } from '../../dist/kernels/kernels.js';
import { describeOnBackEnds } from '../support/back-ends.js';
import {
  bytesOf,
  comparableBytes,
  decode,
  digest,
  EXPECTED,
  encode,
  encodedBytes,
  encodeWeighted,
  kernels,
} from '../vectors/kernels/harness.js';
import {
  DISTRIBUTIONS,
  IMPORTANCES,
  sampleBytes,
  sampleEveryDistribution,
  sampleImportance,
  sampleValues,
  VECTOR_VALUES,
} from '../vectors/kernels/inputs.js';

const HAS_SEARCH = /^(Q\d_K|IQ4|Q[45]_[01])/;
const samples = Object.keys(DISTRIBUTIONS).map((name) => [name, sampleValues(name, VECTOR_VALUES)]);
const gaussian = sampleValues('gaussian', VECTOR_VALUES);

const decodedDigest = (type, encoded) => digest(comparableBytes(decode(type, encoded, VECTOR_VALUES)));
const byDistribution = (result) => Object.fromEntries(samples.map(([name, values]) => [name, result(values)]));

for (const [type, expected] of Object.entries(EXPECTED)) {
  const describeType = HAS_SEARCH.test(type) ? describeOnBackEnds : describe;
  describeType(type, () => {
    test("encodes one block to libggml's bytes", () => {
      const block = encode(type, gaussian.subarray(0, expected.blockValues));
      assert.equal(bytesOf(block).toString('hex'), expected.firstGaussianBlock);
    });

    test('encodes every distribution as libggml does', () => {
      const digests = byDistribution((values) => digest(encode(type, values, { rows: 16 })));
      assert.deepEqual(digests, expected.encoded);
    });

    test('encodes every distribution under every kind of importance as libggml does', () => {
      const columns = 7 * expected.blockValues;
      const values = sampleEveryDistribution(4 * columns);
      const digestUnder = (kind) => digest(encodeWeighted(type, values, sampleImportance(kind, columns)));
      const digests = Object.keys(IMPORTANCES).map((kind) => [kind, digestUnder(kind)]);
      assert.deepEqual(Object.fromEntries(digests), expected.weighted);
    });

    test('gives a row the same bytes alone as among others, with importance, at any width and alignment', () => {
      for (let blocks = 1; blocks <= 11; blocks++) {
        const columns = blocks * expected.blockValues;
        const importance = sampleImportance('realistic', columns);
        const rows = [0, 1, 2].map((row) => gaussian.subarray(row * columns, (row + 1) * columns));
        const apart = Buffer.concat(rows.map((row) => encodeWeighted(type, row, importance)));
        const together = encodeWeighted(type, gaussian.subarray(0, 3 * columns), importance, { misalignment: blocks });
        assert.deepEqual(bytesOf(together), apart, `rows of ${blocks} blocks`);
      }
    });

    test('decodes every distribution, and random bytes, as libggml does', () => {
      const digests = byDistribution((values) => decodedDigest(type, encode(type, values)));
      assert.deepEqual(digests, expected.decoded);
      assert.equal(decodedDigest(type, sampleBytes(encodedBytes(type, VECTOR_VALUES))), expected.decodedNoise);
    });

    test('gives the same bytes for any number of blocks, at any alignment', () => {
      const allEncoded = encode(type, gaussian);
      const allDecoded = decode(type, allEncoded, VECTOR_VALUES);
      for (let blocks = 0; blocks <= 37; blocks++) {
        const count = blocks * expected.blockValues;
        const options = { misalignment: blocks % 16 };
        const encoded = encode(type, gaussian.subarray(0, count), options);
        assert.deepEqual(encoded, allEncoded.subarray(0, encodedBytes(type, count)), `encoding ${blocks} blocks`);
        assert.deepEqual(decode(type, encoded, count, options), allDecoded.subarray(0, count), `decoding ${blocks}`);
      }
    });

    test('keeps the effect of NaN and infinity within their blocks', () => {
      const values = gaussian.slice(0, 1024);
      values.fill(NaN, 0, 256).set([Infinity, 1, -Infinity, NaN], 300);
      const rest = encode(type, values).subarray(encodedBytes(type, 512));
      assert.deepEqual(rest, encode(type, values.subarray(512)));
    });
  });
}

test('an encoding with no kernel is refused by name', () => {
  assert.throws(() => kernels.encode(codecNamed('F64'), 0, 0, 1, 1), /No kernel encodes F64/);
  assert.throws(() => kernels.decode(codecNamed('Q9_9'), 0, 0, 1), /No kernel decodes Q9_9/);
});
