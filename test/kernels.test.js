import assert from 'node:assert/strict';
import fs from 'node:fs';
import { describe, test } from 'node:test';
import { Kernels } from '../dist/encodings/kernels.js';
import { kernels, runGuarded } from './vectors/kernels/harness.js';
import { sampleBytes, sampleValues } from './vectors/kernels/inputs.js';

/** Runs `scan` or `measure` at an odd address. */
function summarize(method, numbers) {
  let summary;
  runGuarded(Float32Array.from(numbers), 0, 3, (source) => {
    summary = kernels[method](source, numbers.length);
  });
  return summary;
}

test('the module imports nothing', () => {
  const module = new WebAssembly.Module(fs.readFileSync(new URL('../dist/kernels.wasm', import.meta.url)));
  assert.deepEqual(WebAssembly.Module.imports(module), []);
});

describe('reserve', () => {
  test('gives aligned regions that do not overlap, and grows memory to hold them', () => {
    const own = new Kernels();
    const { first, second, third } = own.reserve({ first: 1, second: 5_000_001, third: 100 });
    assert.deepEqual([first % 64, second % 64, third % 64], [0, 0, 0]);
    assert.ok(first + 1 <= second && second + 5_000_001 <= third);
    assert.equal(own.bytes(third, 100).length, 100);
  });

  test('replaces the earlier layout', () => {
    assert.equal(kernels.reserve({ old: 1000 }).old, kernels.reserve({ fresh: 10 }).fresh);
  });

  test('gives each instance its own memory, which bytes and floats both view', () => {
    const [one, other] = [new Kernels(), new Kernels()];
    const { value } = one.reserve({ value: 4 });
    other.reserve({ value: 4 });
    one.floats(value, 1)[0] = 1;
    assert.deepEqual([...one.bytes(value, 4)], [0, 0, 0x80, 0x3f]);
    assert.deepEqual([...other.bytes(value, 4)], [0, 0, 0, 0]);
  });
});

describe('scan', () => {
  for (const [odd, expected] of [
    [-7, { largest: 7, nan: 0, infinite: 0 }],
    [NaN, { largest: 2, nan: 1, infinite: 0 }],
    [-Infinity, { largest: 2, nan: 0, infinite: 1 }],
  ]) {
    test(`finds one ${odd} at any position`, () => {
      for (let position = 0; position < 39; position++) {
        assert.deepEqual(summarize('scan', Array(39).fill(2).with(position, odd)), expected, `at ${position}`);
      }
    });
  }

  test('gives 0 where nothing is finite', () => {
    assert.deepEqual(summarize('scan', []), { largest: 0, nan: 0, infinite: 0 });
    assert.deepEqual(summarize('scan', [NaN, Infinity, NaN]), { largest: 0, nan: 2, infinite: 1 });
  });
});

describe('measure', () => {
  const total = (numbers) => numbers.reduce((sum, number) => sum + number, 0);

  test('leaves NaN and infinity out of all but their counts, for any length', () => {
    const numbers = [NaN, Infinity, 3, -0, -5.5, 0, -Infinity, 8, NaN, 0.25, -9];
    for (let count = 0; count <= numbers.length; count++) {
      const some = numbers.slice(0, count);
      const finite = some.filter(Number.isFinite);
      assert.deepEqual(summarize('measure', some), {
        min: Math.min(...finite),
        max: Math.max(...finite),
        largest: Math.max(0, ...finite.map(Math.abs)),
        sum: total(finite),
        sumOfSquares: total(finite.map((number) => number * number)),
        zeros: some.filter((number) => number === 0).length,
        nan: some.filter(Number.isNaN).length,
        infinite: some.filter((number) => Math.abs(number) === Infinity).length,
      });
    }
  });

  test('sums with the range and precision of f64', () => {
    const numbers = [...sampleValues('near overflow', 10_001)].map(Math.abs);
    const { sum, sumOfSquares } = summarize('measure', numbers);
    assert.ok(Math.abs(sum / total(numbers) - 1) < 1e-12);
    assert.ok(Math.abs(sumOfSquares / total(numbers.map((number) => number * number)) - 1) < 1e-12);
  });
});

describe('transpose', () => {
  function transposed(matrix, stride, rows, columns, size) {
    const result = new Uint8Array(rows * columns * size);
    for (let row = 0; row < rows; row++) {
      for (let column = 0; column < columns; column++) {
        const from = (row * stride + column) * size;
        result.set(matrix.subarray(from, from + size), (column * rows + row) * size);
      }
    }
    return result;
  }

  for (const size of [2, 4, 8]) {
    test(`moves windows of ${size}-byte elements`, () => {
      for (const rows of [0, 1, 4, 7, 64, 69]) {
        for (const columns of [1, 4, 16, 21]) {
          const stride = columns + (rows % 5);
          const matrix = sampleBytes(rows * stride * size);
          const result = runGuarded(matrix, rows * columns * size, 1, (source, destination) =>
            kernels.transpose(source, stride, destination, rows, columns, size),
          );
          assert.deepEqual(result, transposed(matrix, stride, rows, columns, size), `${rows} x ${columns}`);
        }
      }
    });
  }

  test('refuses other sizes', () => {
    assert.throws(() => kernels.transpose(0, 1, 0, 1, 1, 3), /3-byte elements/);
  });
});

test('pow is exact on exact cases, and otherwise within rounding of Math.pow', () => {
  assert.deepEqual([kernels.pow(2, 10), kernels.pow(10_000, 0.25), kernels.pow(7, 0)], [1024, 10, 1]);
  for (let step = 1; step < 64; step++) {
    assert.ok(Math.abs(kernels.pow(500_000, -step / 64) / 500_000 ** (-step / 64) - 1) < 1e-15);
  }
});
