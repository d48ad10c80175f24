// Compares the affine kernels with mlx and numpy, live.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { affineName, EVERY_AFFINE } from '../dist/quant/mlx/index.js';
import { encodingOf } from '../dist/tensor/encoding.js';
import {
  assertSameBlocks,
  comparableBytes,
  countCast,
  decode,
  encode,
  encodedBytes,
} from '../test/vectors/kernels/harness.js';
import {
  DISTRIBUTIONS,
  EVERY_BF16,
  sampleBytes,
  sampleEveryDistribution,
  sampleNotFinite,
} from '../test/vectors/kernels/inputs.js';
import { referenceCast, referenceCastCounts, referenceDecode, referenceEncode } from './affine-reference.js';

const VALUES_EACH = 64 * 128;
const INPUT_NAMES = Object.keys(DISTRIBUTIONS);

const values = sampleEveryDistribution(VALUES_EACH);
const namesOf = (wanted) => EVERY_AFFINE.filter(({ arithmetic }) => arithmetic === wanted).map(affineName);

for (const [arithmetic, reference] of Object.entries({ MLX: 'mlx', FLASH: 'numpy' })) {
  test(`${arithmetic} encodings encode and decode as ${reference} does`, async (context) => {
    const names = namesOf(arithmetic);
    const encoded = referenceEncode(names, values);
    const withNoise = names.map((name, at) =>
      Buffer.concat([encoded[at], sampleBytes(encodedBytes(name, VALUES_EACH))]),
    );
    const count = values.length + VALUES_EACH;
    const decoded = referenceDecode(names, withNoise, count);

    for (const [at, name] of names.entries()) {
      await context.test(name, () => {
        const { blockValues, blockBytes } = encodingOf(name);
        assertSameBlocks(encode(name, values), encoded[at], blockBytes, INPUT_NAMES);
        const ours = comparableBytes(decode(name, withNoise[at], count));
        assertSameBlocks(ours, comparableBytes(decoded[at]), 4 * blockValues, [...INPUT_NAMES, 'random bytes']);
      });
    }
  });
}

test('MLX encodings treat infinities and NaN as mlx does', () => {
  const names = namesOf('MLX');
  const notFinite = sampleNotFinite();
  for (const [at, theirs] of referenceEncode(names, notFinite).entries()) {
    assertSameBlocks(encode(names[at], notFinite), theirs, encodingOf(names[at]).blockBytes, [names[at]]);
  }
});

test('every BF16 value is cast to F16, and counted, as numpy does', () => {
  const before = decode('BF16', EVERY_BF16, EVERY_BF16.length);
  const cast = new Uint16Array(encode('F16', before).buffer);
  const withoutNan = (patterns) => patterns.filter((_, index) => !Number.isNaN(before[index]));
  assert.deepEqual(withoutNan(cast), withoutNan(referenceCast()));
  assert.deepEqual(countCast(before, decode('F16', cast, cast.length)), referenceCastCounts());
});
