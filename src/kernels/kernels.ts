// The WebAssembly kernels (see kernels/), behind a typed interface.

import { CODEBOOKS } from '../quant/bnb/codebooks.js';
import { AFFINE_FLOAT_TYPES, affineName, EVERY_AFFINE } from '../quant/mlx/types.js';
import type { PrequantizedExports, RepackingExports } from './exports.js';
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

const AFFINE_BY_NAME = new Map(EVERY_AFFINE.map((affine) => [affineName(affine), affine]));

export class Kernels extends KernelMemory {
  get prequantized(): PrequantizedExports {
    return this.exports;
  }

  get repacking(): RepackingExports {
    return this.exports;
  }

  /**
   * Turns f32 into an encoding such as 'Q4_K'. `columns` is a multiple of its block size.
   * `importance` is the address of one f32 for each column, or 0 for none. Floats, Q8_0, MXFP4 and the affine
   * encodings ignore it.
   * With it, Q4_0, Q4_1, Q5_0 and Q5_1 sum over each row, so only whole rows give llama.cpp's bytes.
   * Gives how many blocks are scrambled, as llama.cpp's IQ3_S are after a run of zeros.
   */
  encode(encoding: string, source: number, destination: number, rows: number, columns: number, importance = 0): number {
    const family = this.#selectFamily(encoding);
    const encoder =
      this.exports[family ? (`${family}_encode` as const) : (`encode_${encoding.toLowerCase()}` as const)];
    if (!encoder) throw new RangeError(`No kernel encodes ${encoding}.`);
    return encoder(source, destination, rows, columns, importance) ?? 0;
  }

  /** Turns `count` values, a whole number of blocks, into f32. */
  decode(encoding: string, source: number, destination: number, count: number): void {
    const family = this.#selectFamily(encoding);
    const decoder =
      this.exports[family ? (`${family}_decode` as const) : (`decode_${encoding.toLowerCase()}` as const)];
    if (!decoder) throw new RangeError(`No kernel decodes ${encoding}.`);
    decoder(source, destination, count);
  }

  /** Decodes 4-bit codes, the first of each pair in the high half, that have one f32 scale for each `block`. */
  decodeByCodebook(
    book: Float32Array,
    { codes, scales, block }: Readonly<Record<'codes' | 'scales' | 'block', number>>,
    destination: number,
    count: number,
  ): void {
    this.#selectCodebook(book);
    this.exports.book_decode_apart(codes, scales, block, destination, count);
  }

  /** Rounds f32 in place to the nearest values of a float type. */
  roundTo(floatType: string, values: number, count: number): void {
    if (floatType === 'F32') return;
    this.scoped(() => {
      const narrow = this.borrow(2 * count);
      this.encode(floatType, values, narrow, 1, count);
      this.decode(floatType, narrow, values, count);
    });
  }

  /** Sets up the kernels that several encodings share, if this is one of them. */
  #selectFamily(encoding: string): 'affine' | 'book' | undefined {
    if (encoding === 'FP4' || encoding === 'NF4') {
      this.#selectCodebook(CODEBOOKS[encoding]);
      return 'book';
    }
    const affine = AFFINE_BY_NAME.get(encoding);
    if (!affine) return undefined;
    const { bits, group, floatType, arithmetic } = affine;
    this.exports.affine_select(bits, group, AFFINE_FLOAT_TYPES.indexOf(floatType), arithmetic === 'MLX');
    return 'affine';
  }

  #selectCodebook(book: Float32Array): void {
    this.floats(this.exports.book_address(), book.length).set(book);
    this.exports.book_select();
  }

  /**
   * Copies `count` pieces of `bytes` bytes between strided places; it gathers
   * parts into blocks and scatters them again. Strides are in bytes. It writes nothing outside the pieces.
   */
  copyStrided(
    source: number,
    sourceStride: number,
    destination: number,
    destinationStride: number,
    bytes: number,
    count: number,
  ): void {
    this.exports.copy_strided(source, sourceStride, destination, destinationStride, bytes, count);
  }

  /** Limits finite f32 values to ±limit in place; infinities and NaN stay. */
  clamp(values: number, count: number, limit: number): void {
    this.exports.clamp(values, count, limit);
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

  /** Sums, over `count` finite f32, the squared range of each one's block. A range includes zero. */
  squaredRanges(source: number, count: number, block: number, isSymmetric: boolean): number {
    return this.exports.squared_ranges(source, count, block, isSymmetric);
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

  /**
   * Copies a rows x columns window of a row-major f32 matrix (rows `sourceStride` elements apart) to a dense
   * columns x rows one.
   */
  transpose(source: number, sourceStride: number, destination: number, rows: number, columns: number): void {
    this.exports.transpose(source, sourceStride, destination, rows, columns);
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

  /** Multiplies f32 in place. */
  scale(values: number, count: number, factor: number): void {
    this.exports.scale_values(values, count, factor);
  }

  /** Adds to f32 in place. */
  add(values: number, addends: number, count: number): void {
    this.exports.add_values(values, addends, count);
  }

  /** Computed in WebAssembly, so unlike Math.pow it is equal on every platform. */
  pow(base: number, exponent: number): number {
    return this.exports.pow(base, exponent);
  }

  /** As `pow`. */
  exp(power: number): number {
    return this.exports.exp(power);
  }

  /** As `pow`. */
  log(value: number): number {
    return this.exports.log(value);
  }
}
