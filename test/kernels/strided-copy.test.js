import assert from 'node:assert/strict';
import { test } from 'node:test';
import { kernels, runGuarded } from '../vectors/kernels/harness.js';
import { sampleBytes } from '../vectors/kernels/inputs.js';

const PIECE_SIZES = [2, ...Array.from({ length: 32 }, (_, index) => 4 * (index + 1))];

for (const [action, sourceGap, destinationGap] of [
  ['gathers', 6, 0],
  ['scatters', 0, 2],
]) {
  test(`copyStrided ${action} pieces of every size, and writes nothing between them`, () => {
    for (const bytes of PIECE_SIZES) {
      for (const count of [0, 1, 7]) {
        const [sourceStride, destinationStride] = [bytes + sourceGap, bytes + destinationGap];
        const input = sampleBytes(count * sourceStride);
        const expected = new Uint8Array(count * destinationStride);
        for (let piece = 0; piece < count; piece++) {
          expected.set(input.subarray(piece * sourceStride, piece * sourceStride + bytes), piece * destinationStride);
        }
        const result = runGuarded(input, expected.length, count, (source, destination) => {
          kernels.bytes(destination, expected.length).fill(0);
          kernels.copyStrided(source, sourceStride, destination, destinationStride, bytes, count);
        });
        assert.deepEqual(result, expected, `${count} pieces of ${bytes} bytes`);
      }
    }
  });
}
