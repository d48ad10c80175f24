import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { decode, encode } from '../vectors/kernels/harness.js';

const SIGN = 0x8000;
const PATTERNS = Uint16Array.from({ length: 65_536 }, (_, pattern) => pattern);

const fromBits = (...words) => new Float32Array(Uint32Array.from(words).buffer);
const encodeToPatterns = (type, values) => new Uint16Array(encode(type, values).buffer);

/** The neighbouring f32, one step away from zero or toward it. */
function stepped(values, step) {
  return new Float32Array(new Uint32Array(values.buffer).map((word) => word + step).buffer);
}

for (const [type, mantissaBits, bias] of [
  ['F16', 10, 15],
  ['BF16', 7, 127],
]) {
  const infinity = (2 * bias + 1) << mantissaBits;

  /** By IEEE 754's definition, but with infinity's pattern read as one more number. */
  function magnitudeOf(pattern) {
    const exponent = pattern >> mantissaBits;
    const fraction = pattern / (1 << mantissaBits) - exponent;
    return exponent === 0 ? fraction * 2 ** (1 - bias) : (1 + fraction) * 2 ** (exponent - bias);
  }

  function numberOf(pattern) {
    if (pattern >= SIGN) return -numberOf(pattern - SIGN);
    if (pattern >= infinity) return pattern === infinity ? Infinity : NaN;
    return magnitudeOf(pattern);
  }

  describe(type, () => {
    test('decodes all 65,536 patterns', () => {
      const decoded = decode(type, PATTERNS, PATTERNS.length);
      const wrong = PATTERNS.filter((pattern) => !Object.is(decoded[pattern], numberOf(pattern)));
      assert.deepEqual([...wrong], []);
    });

    test('encodes every number that it holds back to its pattern', () => {
      const numbers = PATTERNS.filter((pattern) => !Number.isNaN(numberOf(pattern)));
      assert.deepEqual(encodeToPatterns(type, Float32Array.from(numbers, numberOf)), numbers);
    });

    test('rounds to nearest, with ties to even, from the smallest subnormal to overflow', () => {
      const below = PATTERNS.slice(0, infinity);
      const above = below.map((pattern) => pattern + 1);
      const even = below.map((pattern) => pattern + (pattern & 1));
      const ties = Float32Array.from(below, (pattern) => (magnitudeOf(pattern) + magnitudeOf(pattern + 1)) / 2);
      assert.deepEqual(encodeToPatterns(type, stepped(ties, -1)), below);
      assert.deepEqual(encodeToPatterns(type, ties), even);
      assert.deepEqual(encodeToPatterns(type, stepped(ties, 1)), above);
    });

    test('keeps a NaN and its sign, whatever its payload', () => {
      const patterns = [...encodeToPatterns(type, fromBits(0x7f800001, 0x7fffffff, 0xff800001, 0xffffffff))];
      assert.deepEqual(patterns.map(numberOf), [NaN, NaN, NaN, NaN]);
      assert.deepEqual(
        patterns.map((pattern) => pattern & SIGN),
        [0, 0, SIGN, SIGN],
      );
    });
  });
}

test('F64 decodes to the nearest f32, for any count and alignment', () => {
  const doubles = Float64Array.of(0.1, -0, 1e39, -Infinity, NaN, 1e-40, 1e-50, 1 + 2 ** -24, 1 + 3 * 2 ** -24, Math.PI);
  for (let count = 0; count <= doubles.length; count++) {
    const decoded = decode('F64', doubles.subarray(0, count), count, { misalignment: count });
    assert.deepEqual([...decoded], [...doubles.subarray(0, count)].map(Math.fround));
  }
});
