import assert from 'node:assert/strict';
import fs from 'node:fs';
import { test } from 'node:test';
import fc from 'fast-check';
import { Spills } from '../../dist/engine/spills.js';
import { Kernels } from '../../dist/kernels/kernels.js';
import { gather } from '../../dist/tensor/gathered.js';
import { ValueLoader } from '../../dist/tensor/load-values.js';
import { scratchPath } from '../support/scratch.js';

const BYTES = 2 ** 21;
const stored = Uint8Array.from({ length: BYTES }, (_, index) => Math.imul(index, 0x9e3779b1) >>> 24);
const location = scratchPath('values');
fs.writeFileSync(location, stored);
const whole = { file: 'values', offset: 0, bytes: BYTES, open: { descriptor: fs.openSync(location, 'r'), location } };
const kernels = new Kernels();

const valuesOf = (dtype, width) => ({
  dtype,
  extents: [{ tensor: 't', file: 'values', offset: 0, values: BYTES / width }],
});

function load(values, width, first, count, reachable = [whole]) {
  kernels.reserve({});
  return Buffer.from(kernels.bytes(new ValueLoader(kernels, reachable).stored(values, first, count), count * width));
}

test('any stretch of any strided view has the values that its indices name', () => {
  const axis = fc.record({ size: fc.integer({ min: 1, max: 9 }), stride: fc.constantFrom(0, 1, 2, 7, 63, 2500, 5003) });
  const type = fc.constantFrom(['U8', 1], ['BF16', 2], ['F32', 4], ['I64', 8]);
  const property = fc.property(
    fc.array(axis, { minLength: 1, maxLength: 4 }),
    type,
    fc.nat(),
    fc.nat(),
    (axes, [dtype, width], from, length) => {
      const start = 3;
      let places = [start];
      for (const { size, stride } of axes)
        places = places.flatMap((place) => Array.from({ length: size }, (_, index) => place + index * stride));
      const first = from % places.length;
      const count = 1 + (length % (places.length - first));
      const selection = { shape: axes.map(({ size }) => size), strides: axes.map(({ stride }) => stride), start };
      const expected = places
        .slice(first, first + count)
        .map((place) => stored.subarray(place * width, (place + 1) * width));
      assert.deepEqual(load(gather(valuesOf(dtype, width), selection), width, first, count), Buffer.concat(expected));
    },
  );
  fc.assert(property, { seed: 1, numRuns: 300 });
});

test('a remote operand is fetched once for all its units, and its copy goes with the last', async () => {
  let fetched = 0;
  const read = async (offset, target) => {
    fetched += target.length;
    target.set(stored.subarray(offset, offset + target.length));
  };
  const transposed = gather(valuesOf('U8', 1), { shape: [1024, 2048], strides: [1, 1024], start: 0 });
  const [extent] = transposed.extents;
  const spills = new Spills(new Map([['values', { size: BYTES, read }]]), [{ extent, dtype: 'U8' }]);
  const half = { extent: { ...extent, values: BYTES / 2 }, dtype: 'U8' };
  let reachable;
  for (const first of [0, BYTES / 2]) {
    reachable = await spills.reach(half);
    assert.deepEqual(load(transposed, 1, first, 5000, reachable), load(transposed, 1, first, 5000));
    spills.finished(half);
  }
  assert.equal(fetched, BYTES);
  assert.throws(() => fs.fstatSync(reachable[0].open.descriptor), /EBADF/);
});
