import assert from 'node:assert/strict';
import fs from 'node:fs';
import { describe, test } from 'node:test';
import { Kernels } from '../../dist/kernels/kernels.js';
import { kernels, runGuarded } from '../vectors/kernels/harness.js';
import { sampleBytes, sampleValues } from '../vectors/kernels/inputs.js';

/** Runs `scan` or `measure` at an odd address. */
function summarize(method, numbers) {
  let summary;
  runGuarded(Float32Array.from(numbers), 0, 3, (source) => {
    summary = kernels[method](source, numbers.length);
  });
  return summary;
}

test('the module imports only the native searches', () => {
  const module = new WebAssembly.Module(fs.readFileSync(new URL('../../dist/kernels.wasm', import.meta.url)));
  const imports = WebAssembly.Module.imports(module).map((each) => `${each.module}.${each.name}`);
  assert.deepEqual(imports.sort(), ['native.lattice', 'native.scales']);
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

test('transpose moves windows of any shape, bit for bit', () => {
  for (const rows of [0, 1, 4, 7, 64, 69]) {
    for (const columns of [1, 4, 16, 21]) {
      const stride = columns + (rows % 5);
      const matrix = new Uint32Array(sampleBytes(4 * rows * stride).buffer);
      const elementAt = (index) => matrix[(index % rows) * stride + Math.floor(index / rows)];
      const expected = Uint32Array.from({ length: rows * columns }, (_, index) => elementAt(index));
      const result = runGuarded(matrix, expected.byteLength, 1, (source, destination) =>
        kernels.transpose(source, stride, destination, rows, columns),
      );
      assert.deepEqual(new Uint32Array(result.buffer), expected, `${rows} x ${columns}`);
    }
  }
});

test('pow is exact on exact cases, and otherwise within rounding of Math.pow', () => {
  assert.deepEqual([kernels.pow(2, 10), kernels.pow(10_000, 0.25), kernels.pow(7, 0)], [1024, 10, 1]);
  for (let step = 1; step < 64; step++) {
    assert.ok(Math.abs(kernels.pow(500_000, -step / 64) / 500_000 ** (-step / 64) - 1) < 1e-15);
  }
});

describe('exp and log', () => {
  const FROM_PYTHON_MATH = {
    exp: [
      [-700, 9.85967654375977e-305],
      [-20.25, 1.6052280551856116e-9],
      [-1.5, 0.22313016014842982],
      [1e-9, 1.000000001],
      [0.3, 1.3498588075760032],
      [2.772, 15.990583216370455],
      [88.5, 2.7230878250681117e38],
      [709, 8.218407461554972e307],
    ],
    log: [
      [5e-324, -744.4400719213812],
      [1e-30, -69.07755278982137],
      [0.3, -1.2039728043259361],
      [0.999999, -1.000000500029089e-6],
      [1.000001, 9.999994999180668e-7],
      [16, 2.772588722239781],
      [500000, 13.122363377404328],
      [1e300, 690.7755278982137],
    ],
  };

  for (const [name, cases] of Object.entries(FROM_PYTHON_MATH)) {
    test(`${name} is within rounding of Python's math.${name}`, () => {
      for (const [input, expected] of cases) {
        const result = kernels[name](input);
        assert.ok(Math.abs(result - expected) <= Number.EPSILON * Math.abs(expected), `${name}(${input}) = ${result}`);
      }
    });
  }

  test('are exact at the ends of their ranges', () => {
    assert.deepEqual([kernels.exp(0), kernels.exp(-Infinity), kernels.exp(710)], [1, 0, Infinity]);
    assert.deepEqual([kernels.log(1), kernels.log(0), kernels.log(-1)], [0, -Infinity, NaN]);
  });
});
