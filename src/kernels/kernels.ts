// The WebAssembly kernels (see kernels/), behind a typed interface.

import { KernelMemory } from './memory.js';

export interface ValueRange {
  /** The largest finite magnitude; 0 if there is none. */
  readonly largest: number;
  /** How many values are NaN. */
  readonly nan: number;
  /** How many values are infinite. */
  readonly infinite: number;
}

export interface ValueStatistics extends ValueRange {
  /** The smallest finite value; Infinity if there is none. */
  readonly min: number;
  /** The largest finite value; -Infinity if there is none. */
  readonly max: number;
  /** Of the finite values, accumulated in f64. */
  readonly sum: number;
  /** Of the finite values, accumulated in f64. */
  readonly sumOfSquares: number;
  /** How many values are +0 or -0. */
  readonly zeros: number;
}

/** What a cast did to the values that were finite before it. */
export interface CastCounts {
  /** Unchanged. */
  exact: number;
  /** Changed in any other way than the two below. */
  rounded: number;
  /** Not zero before, and zero after. */
  flushed: number;
  /** Infinite after. */
  overflowed: number;
}

/** Over pairs of values a and b, whose error is b − a. */
export interface PairSums {
  squaresA: number;
  squaresB: number;
  products: number;
  errors: number;
  errorSquares: number;
  largestError: number;
}

/** Names the kernels that turn an encoding's blocks into f32 and back. Every `Encoding` is one. */
export interface Codec {
  readonly name: string;
  /** Its kernels are `encode_KERNEL` and `decode_KERNEL`. */
  readonly kernel: string;
  /** Sets up kernels that several encodings share. It is called before each use. */
  select?(kernels: Kernels): void;
}

/** For an encoding whose kernels are named after it. */
export const codecNamed = (name: string): Codec => ({ name, kernel: name.toLowerCase() });

export class Kernels extends KernelMemory {
  /** Copies `count` pieces of `bytes` bytes, and writes nothing between them. Steps are in bytes. */
  readonly copyStrided = this.exports.copy_strided;
  /** Copies a window of a row-major f32 matrix, whose rows are `stride` elements apart, to its dense transpose. */
  readonly transpose = this.exports.transpose;
  /** Limits finite f32 values to ±limit in place; infinities and NaN stay. */
  readonly clamp = this.exports.clamp;
  /** Multiplies f32 in place. */
  readonly scale = this.exports.scale_values;
  /** Adds to f32 in place. */
  readonly add = this.exports.add_values;
  /** Sums, over `count` finite f32, the squared range of each one's block. A range includes zero. */
  readonly squaredRanges = this.exports.squared_ranges;
  // Unlike those of `Math`, these three give the same results on every platform.
  readonly pow = this.exports.pow;
  readonly exp = this.exports.exp;
  readonly log = this.exports.log;

  /** The kernels of one scheme, as it declares them. */
  ofScheme<Exports>(): Exports {
    return this.exports as Exports;
  }

  /**
   * Turns f32 into an encoding. `columns` is a multiple of its block size.
   * `importance` is the address of one f32 for each column, or 0 for none. An encoder may sum over each row with it,
   * so only whole rows give the reference's bytes.
   * Gives how many blocks came out scrambled, where the reference has such a fault and its bytes are kept.
   */
  encode(codec: Codec, source: number, destination: number, rows: number, columns: number, importance = 0): number {
    const encoder = this.exports[`encode_${codec.kernel}`];
    if (!encoder) throw new RangeError(`No kernel encodes ${codec.name}.`);
    codec.select?.(this);
    return encoder(source, destination, rows, columns, importance) ?? 0;
  }

  /** Turns `count` values, a whole number of blocks, into f32. */
  decode(codec: Codec, source: number, destination: number, count: number): void {
    const decoder = this.exports[`decode_${codec.kernel}`];
    if (!decoder) throw new RangeError(`No kernel decodes ${codec.name}.`);
    codec.select?.(this);
    decoder(source, destination, count);
  }

  /** Rounds f32 in place to the nearest values of a float type. */
  roundTo(floatType: string, values: number, count: number): void {
    if (floatType === 'F32') return;
    const codec = codecNamed(floatType);
    this.scoped(() => {
      const narrow = this.borrow(2 * count);
      this.encode(codec, values, narrow, 1, count);
      this.decode(codec, narrow, values, count);
    });
  }

  /** Compares `count` f32 before and after a cast. Values that were not finite before are in no count. */
  countCast(before: number, after: number, count: number): CastCounts {
    const result = this.#resultsAt(this.exports.count_cast(before, after, count));
    return { exact: result(0), rounded: result(1), flushed: result(2), overflowed: result(3) };
  }

  /** Compares `count` pairs of f32. The sums are not finite if any value is not. */
  compare(a: number, b: number, count: number): PairSums {
    const result = this.#resultsAt(this.exports.compare(a, b, count));
    return {
      squaresA: result(0),
      squaresB: result(1),
      products: result(2),
      errors: result(3),
      errorSquares: result(4),
      largestError: result(5),
    };
  }

  /** Reads a kernel's f64 results by index. */
  #resultsAt(address: number): (index: number) => number {
    const results = new DataView(this.exports.memory.buffer, address);
    return (index) => results.getFloat64(8 * index, true);
  }

  /** The range of `count` f32. It takes a second, slower pass only if some are not finite. */
  scan(source: number, count: number): ValueRange {
    const magnitude = this.exports.largest_magnitude(source, count);
    if (Number.isFinite(magnitude)) return { largest: magnitude, nan: 0, infinite: 0 };
    const { largest, nan, infinite } = this.measure(source, count);
    return { largest, nan, infinite };
  }

  /** The statistics of `count` f32. */
  measure(source: number, count: number): ValueStatistics {
    const result = this.#resultsAt(this.exports.measure(source, count));
    const min = result(0);
    const max = result(1);
    return {
      min,
      max,
      largest: Math.max(0, -min, max),
      sum: result(2),
      sumOfSquares: result(3),
      zeros: result(4),
      nan: result(5),
      infinite: result(6),
    };
  }

  /** Multiplies rows x rank f32 by the transpose of columns x rank. The product's rows are `stride` elements apart. */
  multiplyLowRank(
    left: number,
    right: number,
    product: number,
    stride: number,
    { rows, columns, rank }: Readonly<Record<'rows' | 'columns' | 'rank', number>>,
  ): void {
    this.scoped(() => {
      const panels = this.borrow(columns * rank * Float32Array.BYTES_PER_ELEMENT);
      this.exports.multiply_low_rank(left, right, panels, product, stride, rows, columns, rank);
    });
  }
}
