import assert from 'node:assert/strict';
import { test } from 'node:test';
import { affineName, EVERY_AFFINE } from '../../dist/quant/mlx/index.js';
import {
  AFFINE_EXPECTED,
  bytesOf,
  comparableBytes,
  decode,
  digest,
  encode,
  encodedBytes,
} from '../vectors/kernels/harness.js';
import {
  AFFINE_VALUES_EACH,
  sampleBytes,
  sampleEveryDistribution,
  sampleNotFinite,
  sampleValues,
} from '../vectors/kernels/inputs.js';

const NAMES = EVERY_AFFINE.map(affineName);
const values = sampleEveryDistribution(AFFINE_VALUES_EACH);

const digestsByName = (names, result) => Object.fromEntries(names.map((name) => [name, digest(result(name))]));
const repeated = (pattern, count) =>
  Float32Array.from({ length: count }, (_, index) => pattern[index % pattern.length]);
const encodeToHex = (name, group) => bytesOf(encode(name, group)).toString('hex');

test('every affine encoding encodes every distribution as its reference does', () => {
  assert.deepEqual(
    digestsByName(NAMES, (name) => encode(name, values, { rows: 2 })),
    AFFINE_EXPECTED.encoded,
  );
});

test('every affine encoding decodes those blocks, and random bytes, as its reference does', () => {
  const digests = digestsByName(NAMES, (name) => {
    const blocks = Buffer.concat([encode(name, values), sampleBytes(encodedBytes(name, AFFINE_VALUES_EACH))]);
    return comparableBytes(decode(name, blocks, values.length + AFFINE_VALUES_EACH));
  });
  assert.deepEqual(digests, AFFINE_EXPECTED.decodedWithNoise);
});

test('MLX encodings treat infinities and NaN as mlx does', () => {
  const notFinite = sampleNotFinite();
  const mlxNames = NAMES.filter((name) => name.startsWith('MLX'));
  assert.deepEqual(
    digestsByName(mlxNames, (name) => encode(name, notFinite)),
    AFFINE_EXPECTED.encodedNotFinite,
  );
});

test('FLASH chooses codes under the scale as stored, with ties to even', () => {
  // The scale 1 + 2^-9 is stored as 1, which puts 1.5 on a tie and 0.5005 above one. The codes are 0, 1, 2 and 3.
  const group = repeated([0, 0.5005, 1.5, 3 + 3 / 512], 32);
  assert.equal(encodeToHex('FLASH2_G32_BF16', group), `${'e4'.repeat(8)}803f0000`);
});

test('FLASH gives codes 0 where the stored scale is 0', () => {
  assert.equal(encodeToHex('FLASH2_G32_F16', repeated([0, 1e-8], 32)), '00'.repeat(12));
});

for (const name of ['MLX4_G64_BF16', 'MLX3_G32_F16', 'MLX8_G128_F32', 'FLASH2_G64_BF16', 'FLASH5_G32_F32']) {
  test(`${name} gives the same bytes for any number of blocks, at any alignment`, () => {
    const { group } = EVERY_AFFINE[NAMES.indexOf(name)];
    const gaussian = sampleValues('gaussian', 70 * group);
    const allEncoded = encode(name, gaussian);
    const allDecoded = decode(name, allEncoded, gaussian.length);
    for (let count = 0; count < gaussian.length; count += group) {
      const options = { misalignment: (count / group) % 16 };
      const encoded = encode(name, gaussian.subarray(0, count), options);
      assert.deepEqual(encoded, allEncoded.subarray(0, encoded.length), `encoding ${count} values`);
      assert.deepEqual(decode(name, encoded, count, options), allDecoded.subarray(0, count), `decoding ${count}`);
    }
  });
}
