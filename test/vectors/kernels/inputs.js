// Seeded inputs for the kernels. Only exactly rounded arithmetic is used, so they are equal on every platform.
// After a change here, run `node conformance/make-vectors.js`.

/** How many values of each distribution expected.json covers. */
export const VECTOR_VALUES = 64 * 256;
/** As above, for affine.json. */
export const AFFINE_VALUES_EACH = 6 * 256;
/** What libggml packs for the types that are only decoded. */
export const PACKED_DISTRIBUTIONS = ['gaussian', 'heavy tails', 'zeros', 'sparse', 'positive', 'uneven sub-blocks'];
/** So many blocks of random bytes name every point of the largest grid. */
export const NOISE_BLOCKS = 1024;
export const LARGEST_BLOCK_BYTES = 292;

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
  #state;

  constructor(seed = 0x2545f491) {
    this.#state = seed;
  }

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
  'peaks just below powers of two': inRuns(
    32,
    (random) => random.magnitude(-130, 128) * (1 - random.integer(0, 48) * powerOfTwo(-24)),
    (random, peak) => peak * (random.uniform() < 0.2 ? random.sign() : random.uniform()),
  ),
  'ties on the uneven grid': independent((random) => (random.uniform() < 0.1 ? -127 : random.integer(-254, 254) / 2)),
};

/** Mean squares of activations: positive, with a few columns far above the rest. */
const activation = (random) => (0.1 + random.uniform()) / random.uniform();

/** Importances of columns, in the form of DISTRIBUTIONS. */
export const IMPORTANCES = {
  realistic: independent(activation),
  ones: independent(() => 1),
  'partly zero': inRuns(
    16,
    (random) => [0, 0.1, 0.5, 1][random.integer(0, 3)],
    (random, share) => (random.uniform() < share ? activation(random) : 0),
  ),
  zeros: independent(() => 0),
  tiny: inRuns(
    SUPER_BLOCK,
    (random) => random.magnitude(-145, -40),
    (random, magnitude) => magnitude * activation(random),
  ),
  huge: inRuns(
    SUPER_BLOCK,
    (random) => random.magnitude(40, 125),
    (random, magnitude) => magnitude * activation(random),
  ),
  'wide range': independent((random) => random.magnitude(-30, 30) * random.uniform()),
};

function sample(valueAt, count) {
  const values = new Float32Array(count);
  for (let index = 0; index < count; index++) values[index] = Math.max(-F32_MAX, Math.min(F32_MAX, valueAt(index)));
  return values;
}

/** `count` finite floats of a distribution. */
export const sampleValues = (distribution, count) => sample(DISTRIBUTIONS[distribution](new Random()), count);

/** Its seed is its own, so that importances do not follow the values. */
export const sampleImportance = (kind, columns) => sample(IMPORTANCES[kind](new Random(0x1b873593)), columns);

/** The first `count` floats of every distribution, end to end. */
export function sampleEveryDistribution(count) {
  const names = Object.keys(DISTRIBUTIONS);
  const values = new Float32Array(names.length * count);
  for (const [index, name] of names.entries()) values.set(sampleValues(name, count), index * count);
  return values;
}

/** Random bytes: as blocks, they hold codes and scales that no encoder would choose. */
export function sampleBytes(length) {
  const random = new Random();
  return new Uint8Array(length).map(() => random.word() >>> 24);
}

/** Runs of 128 values: weights with NaN or an infinity at each position in turn, and then runs of only that. */
export function sampleNotFinite() {
  const run = 128;
  const odd = [NaN, Infinity, -Infinity];
  const values = sampleValues('gaussian', odd.length * (run + 1) * run);
  for (const [index, value] of odd.entries()) {
    const runs = values.subarray(index * (run + 1) * run);
    for (let position = 0; position < run; position++) runs[position * run + position] = value;
    runs.fill(value, run * run, (run + 1) * run);
  }
  return values;
}

export const EVERY_BF16 = Uint16Array.from({ length: 65_536 }, (_, pattern) => pattern);
