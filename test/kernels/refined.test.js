// The refined searches have no reference bytes. They are held to the error of the reference's, once decoded.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { GGML_TYPES as ALL_GGML_TYPES } from '../../dist/quant/ggml/index.js';
import { codecOf, encodingOf } from '../../dist/tensor/encoding.js';
import { bytesOf, decode, encodedBytes, encodeWeighted, kernels, runGuarded } from '../vectors/kernels/harness.js';
import { DISTRIBUTIONS, IMPORTANCES, sampleImportance, sampleValues } from '../vectors/kernels/inputs.js';

const GGML_TYPES = ['Q4_0', 'Q4_1', 'Q5_0', 'Q5_1', 'Q2_K', 'Q3_K', 'Q4_K', 'Q5_K', 'Q6_K'];
const AFFINE_TYPES = [
  ...['MLX2_G32_F16', 'MLX3_G64_BF16', 'MLX4_G64_BF16', 'MLX5_G128_F32', 'MLX6_G32_BF16', 'MLX8_G128_F16'],
  'FLASH2_G64_BF16',
];
const COLUMNS = 768;
/** Far larger values overflow an F16 scale, and the engine refuses them. */
const isInRange = (name) => sampleValues(name, COLUMNS).every((value) => Math.abs(value) < 10_000);

function encodeRefined(type, values, importance, misalignment = 0) {
  const input = Buffer.concat([bytesOf(values), bytesOf(importance)]);
  const columns = importance.length;
  const codec = codecOf(encodingOf(type), true);
  return runGuarded(input, encodedBytes(type, values.length), misalignment, (source, destination) =>
    kernels.encode(codec, source, destination, values.length / columns, columns, source + values.byteLength),
  );
}

function weightedError(type, encoded, values, importance) {
  const decoded = decode(type, encoded, values.length);
  return values.reduce((sum, value, at) => sum + importance[at % importance.length] * (decoded[at] - value) ** 2, 0);
}

test('the K and legacy types of ggml are the ones that refine', () => {
  const refining = [...ALL_GGML_TYPES.values()].filter(({ refines }) => refines);
  assert.deepEqual(
    refining.map(({ name }) => name),
    GGML_TYPES,
  );
});

for (const type of [...GGML_TYPES, ...AFFINE_TYPES]) {
  describe(type, () => {
    const importance = sampleImportance('realistic', COLUMNS);

    test("leaves less weighted error than the reference's encoder", () => {
      for (const distribution of ['bf16 precision', 'heavy tails', 'uneven sub-blocks']) {
        const values = sampleValues(distribution, 12 * COLUMNS);
        const [ours, theirs] = [encodeRefined, encodeWeighted].map((encoder) =>
          weightedError(type, encoder(type, values, importance), values, importance),
        );
        assert.ok(ours < theirs, `${distribution}: ${ours} against ${theirs}`);
      }
    });

    test('stays near the values, whatever they and the importances are', () => {
      const distributions = Object.keys(DISTRIBUTIONS).filter(isInRange);
      const cases = [
        ...distributions.map((name) => [name, 'realistic']),
        ...Object.keys(IMPORTANCES).map((kind) => ['heavy tails', kind]),
      ];
      for (const [distribution, kind] of cases) {
        const values = sampleValues(distribution, COLUMNS);
        const decoded = decode(type, encodeRefined(type, values, sampleImportance(kind, COLUMNS)), values.length);
        // An F16 scale cannot follow the smallest values.
        const limit = 1.5 * Math.max(1e-4, ...values.map(Math.abs));
        const worst = Math.max(...values.map((value, at) => Math.abs(decoded[at] - value)));
        assert.ok(worst <= limit, `${distribution} under ${kind}: off by ${worst}`);
      }
    });

    test('gives a row the same bytes alone, among others, and at any address', () => {
      const columns = 3 * encodingOf(type).blockValues;
      const own = importance.subarray(0, columns);
      const values = sampleValues('some zero sub-blocks', 13 * columns);
      const rows = Array.from({ length: 13 }, (_, row) => values.subarray(row * columns, (row + 1) * columns));
      // What an earlier call leaves in the kernels' memory must not matter either.
      encodeWeighted(type, sampleValues('gaussian', COLUMNS), importance);
      const together = encodeRefined(type, values, own, 1);
      assert.deepEqual(Buffer.concat(rows.map((row) => encodeRefined(type, row, own))), bytesOf(together));
    });
  });
}
