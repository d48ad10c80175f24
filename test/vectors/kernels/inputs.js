// Seeded inputs for the kernels. Only exactly rounded arithmetic is used, so they are equal on every platform.
// After a change here, run `node conformance/make-vectors.js`.

/** How many values of each distribution expected.json covers. */
export const VECTOR_VALUES = 64 * 256;

const SUPER_BLOCK = 256;
const F32_MAX = 3.4028234663852886e38;
const bits = new DataView(new ArrayBuffer(8));

function powerOfTwo(exponent) {
  bits.setUint32(0, (1023 + exponent) << 20);
  bits.setUint32(4, 0);
  return bits.getFloat64(0);
}

/** Cuts a value to this many mantissa bits. */
function shorten(value, mantissaBits) {
  bits.setFloat32(0, value);
  bits.setInt32(0, bits.getInt32(0) & (-1 << (23 - mantissaBits)));
  return bits.getFloat32(0);
}

/** A xorshift generator. */
class Random {
  #state = 0x2545f491 | 0;

  word() {
    this.#state ^= this.#state << 13;
    this.#state ^= this.#state >>> 17;
    this.#state ^= this.#state << 5;
    return this.#state >>> 0;
  }

  uniform() {
    return (this.word() + 0.5) / 0x1_0000_0000;
  }

  /** Both bounds are included. */
  integer(lowest, highest) {
    return lowest + Math.floor(this.uniform() * (highest - lowest + 1));
  }

  sign() {
    return this.uniform() < 0.5 ? -1 : 1;
  }

  /** Close to a standard normal. */
  normal() {
    return (this.uniform() + this.uniform() + this.uniform() + this.uniform() - 2) * Math.sqrt(3);
  }

  weight() {
    return 0.02 * this.normal();
  }

  magnitude(lowestExponent, highestExponent) {
    return powerOfTwo(this.integer(lowestExponent, highestExponent));
  }
}

/** Draws a parameter anew for every run of `length` values. */
function inRuns(length, drawParameter, drawValue) {
  return (random) => {
    let parameter;
    return (index) => {
      if (index % length === 0) parameter = drawParameter(random);
      return drawValue(random, parameter);
    };
  };
}

const independent = (drawValue) => (random) => () => drawValue(random);

const scaled = (length, lowestExponent, highestExponent) =>
  inRuns(
    length,
    (random) => random.magnitude(lowestExponent, highestExponent),
    (random, magnitude) => magnitude * random.normal(),
  );

/** Each entry takes a generator and gives a function from index to value. */
export const DISTRIBUTIONS = {
  gaussian: independent((random) => random.weight()),
  'bf16 precision': independent((random) => shorten(random.weight(), 7)),
  'f16 precision': independent((random) => shorten(random.weight(), 10)),
  'heavy tails': independent((random) => random.weight() / random.uniform()),
  outliers: independent((random) => random.weight() * (random.uniform() < 0.01 ? 1000 : 1)),
  zeros: independent(() => 0),
  'signed zeros': independent((random) => random.sign() * 0),
  'zeros of both signs below positives': independent((random) => random.integer(0, 2) || random.sign() * 0),
  sparse: independent((random) => (random.uniform() < 0.05 ? random.weight() : 0)),
  positive: independent((random) => 1 + random.weight()),
  negative: independent((random) => -Math.abs(random.weight())),
  'ties of opposite peaks': independent((random) => random.integer(-3, 3) / 64),
  'ties between levels': inRuns(
    32,
    (random) => [8, 15, 16, 31, 32, 127][random.integer(0, 5)],
    (random, peak) => (random.uniform() < 0.1 ? peak : random.integer(-2 * peak, 2 * peak) / 2),
  ),
  constant: inRuns(
    32,
    (random) => random.weight(),
    (_, value) => value,
  ),
  'nearly constant': inRuns(
    32,
    (random) => ({ centre: random.normal(), spread: random.magnitude(-25, -8) }),
    (random, { centre, spread }) => centre * (1 + spread * random.normal()),
  ),
  'some zero sub-blocks': inRuns(
    16,
    (random) => random.integer(0, 1),
    (random, present) => present * random.weight(),
  ),
  'uneven sub-blocks': scaled(32, -24, 0),
  small: scaled(SUPER_BLOCK, -70, -10),
  tiny: scaled(SUPER_BLOCK, -115, -70),
  subnormal: scaled(SUPER_BLOCK, -150, -115),
  large: scaled(SUPER_BLOCK, 8, 70),
  huge: scaled(SUPER_BLOCK, 70, 127),
  'near overflow': independent((random) => random.sign() * random.uniform() * F32_MAX),
  'any magnitude by sub-block': scaled(16, -150, 127),
  'any magnitude by value': scaled(1, -150, 127),
};

/** `count` finite floats of a distribution. */
export function sampleValues(distribution, count) {
  const valueAt = DISTRIBUTIONS[distribution](new Random());
  const values = new Float32Array(count);
  for (let index = 0; index < count; index++) values[index] = Math.max(-F32_MAX, Math.min(F32_MAX, valueAt(index)));
  return values;
}

/** Random bytes: as blocks, they hold codes and scales that no encoder would choose. */
export function sampleBytes(length) {
  const random = new Random();
  return new Uint8Array(length).map(() => random.word() >>> 24);
}
