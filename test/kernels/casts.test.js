import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import {
  AFFINE_EXPECTED,
  bytesOf,
  countCast,
  decode,
  encode,
  kernels,
  runGuarded,
} from '../vectors/kernels/harness.js';
import { EVERY_BF16 } from '../vectors/kernels/inputs.js';

describe('countCast', () => {
  test('counts every BF16 value cast to F16 as numpy does', () => {
    const before = decode('BF16', EVERY_BF16, EVERY_BF16.length);
    const after = decode('F16', encode('F16', before), before.length);
    assert.deepEqual(countCast(before, after), AFFINE_EXPECTED.everyBf16ToF16);
  });

  for (const [before, after, kind] of [
    [0, 0, 'exact'],
    [1.001, 1, 'rounded'],
    [1e-45, 3e-45, 'rounded'],
    [-1e-45, -0, 'flushed'],
    [-1e5, -Infinity, 'overflowed'],
    [Infinity, Infinity, undefined],
    [-Infinity, 0, undefined],
    [NaN, NaN, undefined],
  ]) {
    test(`counts ${before} to ${after} as ${kind ?? 'nothing'}, at the end of any count`, () => {
      for (let others = 0; others < 70; others++) {
        const endingIn = (last) => Float32Array.of(...Array(others).fill(2), last);
        const expected = { exact: others, rounded: 0, flushed: 0, overflowed: 0 };
        if (kind) expected[kind]++;
        assert.deepEqual(countCast(endingIn(before), endingIn(after), { misalignment: others % 16 }), expected);
      }
    });
  }

  test('finds one change at any position', () => {
    const before = new Float32Array(70).fill(2);
    for (let position = 0; position < before.length; position++) {
      assert.equal(countCast(before, before.with(position, 3)).rounded, 1, `at ${position}`);
    }
  });
});

test('clamp limits finite values only, for any count and alignment', () => {
  const before = Float32Array.of(7e4, -3e38, NaN, Infinity, -Infinity, -0, 65_504, -65_505, 1e-45, -Infinity, 1e9);
  const after = Float32Array.of(
    65_504,
    -65_504,
    NaN,
    Infinity,
    -Infinity,
    -0,
    65_504,
    -65_504,
    1e-45,
    -Infinity,
    65_504,
  );
  for (let count = 0; count <= before.length; count++) {
    const result = runGuarded(before, before.byteLength, count, (_, values) => {
      kernels.bytes(values, before.byteLength).set(bytesOf(before));
      kernels.clamp(values, count, 65_504);
    });
    assert.deepEqual([...new Float32Array(result.buffer)], [...after.subarray(0, count), ...before.subarray(count)]);
  }
});
