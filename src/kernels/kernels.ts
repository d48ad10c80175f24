// The WebAssembly kernels (see kernels/) behind a typed interface, and the scratch regions in their memory.
import { readFileSync } from 'node:fs';
import { addressSpaceError } from '../threads/address-space.js';
import { type BackEnd, chosenBackEnd, type NativeSearches, nativeSearches } from './back-end.js';

export interface ValueRange {
  /** The largest finite magnitude; 0 if there is none. */
  readonly largest: number;
  /** Counts of values. */
  readonly nan: number;
  readonly infinite: number;
}

/** Over the finite values, with sums in f64. If there are none, `min` is Infinity and `max` is -Infinity. */
export interface ValueStatistics extends ValueRange {
  readonly min: number;
  readonly max: number;
  readonly sum: number;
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

type Encoder = (from: number, to: number, rows: number, columns: number, importance: number) => number | undefined;
type LowRankSize = Readonly<Record<'rows' | 'columns' | 'rank', number>>;
type ResultsAddress = number;
type Decoder = (source: number, destination: number, count: number) => void;

/** What kernels/index.ts exports for every scheme. A scheme declares its own kernels where it calls them. */
interface KernelExports {
  readonly [encoder: `encode_${string}`]: Encoder | undefined;
  readonly [decoder: `decode_${string}`]: Decoder | undefined;
  readonly memory: WebAssembly.Memory;
  free_memory_start(): number;
  copy_strided(from: number, fromStep: number, to: number, toStep: number, bytes: number, count: number): void;
  clamp(values: number, count: number, limit: number): void;
  count_cast(before: number, after: number, count: number): ResultsAddress;
  compare(a: number, b: number, count: number): ResultsAddress;
  squared_ranges(source: number, count: number, block: number, isSymmetric: boolean): number;
  largest_magnitude(source: number, count: number): number;
  measure(source: number, count: number): ResultsAddress;
  transpose(source: number, stride: number, destination: number, rows: number, columns: number): void;
  multiply_low_rank(...addressesStrideAndSizes: number[]): void;
  scale_values(values: number, count: number, factor: number): void;
  add_values(values: number, addends: number, count: number): void;
  pow(base: number, exponent: number): number;
  exp(power: number): number;
  log(value: number): number;
}

const PAGE_BYTES = 65_536;
const REGION_ALIGNMENT = 64;
/**
 * AMD's Zen 3 copies ten times as slowly to an address that lies up to 32 bytes further into its page. xxhash-wasm
 * copies to byte 88 of a page, so regions, whose sizes are round, start from a page's first byte.
 */
const LAYOUT_ALIGNMENT = 4096;

const alignedUp = (address: number, alignment: number): number => Math.ceil(address / alignment) * alignment;

let compiled: WebAssembly.Module | undefined;

/** Runs a search natively, or gives false. */
type SearchImport = (request: number) => boolean;

function instantiate(native: Record<keyof NativeSearches, SearchImport>): KernelExports {
  compiled ??= new WebAssembly.Module(readFileSync(new URL('../kernels.wasm', import.meta.url)));
  try {
    return new WebAssembly.Instance(compiled, { native }).exports as unknown as KernelExports;
  } catch (error) {
    throw addressSpaceError(error) ?? error;
  }
}

/** One WebAssembly instance. Addresses are byte offsets into its memory; the kernels need no alignment. */
export class Kernels {
  readonly #exports: KernelExports = instantiate({
    scales: (request) => this.#searchNatively('scales', request),
    lattice: (request) => this.#searchNatively('lattice', request),
  });
  /** Chosen at the first search of each `encode`, so that other work never loads the native module. */
  #backEnd: BackEnd | undefined;
  readonly #start = alignedUp(this.#exports.free_memory_start(), LAYOUT_ALIGNMENT);
  #end = this.#start;

  /** Copies `count` pieces of `bytes` bytes, and writes nothing between them. Steps are in bytes. */
  readonly copyStrided = this.#exports.copy_strided;
  /** Copies a window of a row-major f32 matrix, whose rows are `stride` elements apart, to its dense transpose. */
  readonly transpose = this.#exports.transpose;
  /** Limits finite f32 values to ±limit in place; infinities and NaN stay. */
  readonly clamp = this.#exports.clamp;
  /** Multiplies f32 in place. */
  readonly scale = this.#exports.scale_values;
  /** Adds to f32 in place. */
  readonly add = this.#exports.add_values;
  /** Sums, over `count` finite f32, the squared range of each one's block. A range includes zero. */
  readonly squaredRanges = this.#exports.squared_ranges;
  // Unlike those of `Math`, these three give the same results on every platform.
  readonly pow = this.#exports.pow;
  readonly exp = this.#exports.exp;
  readonly log = this.#exports.log;

  /** Lays out scratch regions of these byte sizes and gives their addresses. Replaces the earlier layout. */
  reserve<Name extends string>(sizes: Readonly<Record<Name, number>>): Record<Name, number> {
    const addresses = {} as Record<Name, number>;
    this.#end = this.#start;
    for (const name of Object.keys(sizes) as Name[]) addresses[name] = this.borrow(sizes[name]);
    return addresses;
  }

  /** Adds a region to the layout, 64-byte aligned, growing the memory if needed. */
  borrow(bytes: number): number {
    const { memory } = this.#exports;
    const address = alignedUp(this.#end, REGION_ALIGNMENT);
    this.#end = address + bytes;
    const missing = this.#end - memory.buffer.byteLength;
    if (missing > 0) memory.grow(Math.ceil(missing / PAGE_BYTES));
    return address;
  }

  /** Takes back afterwards what `action` borrows. */
  scoped<Result>(action: () => Result): Result {
    const end = this.#end;
    const result = action();
    this.#end = end;
    return result;
  }

  copy(source: number, destination: number, bytes: number): void {
    new Uint8Array(this.#exports.memory.buffer).copyWithin(destination, source, source + bytes);
  }

  /** A view, valid until the next `reserve` or `borrow`. */
  bytes(address: number, length: number): Uint8Array {
    return new Uint8Array(this.#exports.memory.buffer, address, length);
  }

  /** A view, valid until the next `reserve` or `borrow`. The address must be a multiple of 4. */
  floats(address: number, count: number): Float32Array {
    return new Float32Array(this.#exports.memory.buffer, address, count);
  }

  /** As `floats`. */
  integers(address: number, count: number): Int32Array {
    return new Int32Array(this.#exports.memory.buffer, address, count);
  }

  /** The kernels of one scheme, as it declares them. */
  ofScheme<Exports>(): Exports {
    return this.#exports as Exports;
  }

  /**
   * Turns f32 into an encoding. `columns` is a multiple of its block size.
   * `importance` is the address of one f32 for each column, or 0 for none. An encoder may sum over each row with it,
   * so only whole rows give the reference's bytes.
   * Gives how many blocks came out scrambled, where the reference has such a fault and its bytes are kept.
   */
  encode(codec: Codec, source: number, destination: number, rows: number, columns: number, importance = 0): number {
    const encoder = this.#exports[`encode_${codec.kernel}`];
    if (!encoder) throw new RangeError(`No kernel encodes ${codec.name}.`);
    codec.select?.(this);
    this.#backEnd = undefined;
    return encoder(source, destination, rows, columns, importance) ?? 0;
  }

  #searchNatively(kind: keyof NativeSearches, request: number): boolean {
    this.#backEnd ??= chosenBackEnd();
    const searches = nativeSearches(this.#backEnd);
    searches?.[kind](this.#exports.memory.buffer, request);
    return searches !== undefined;
  }

  /** Turns `count` values, a whole number of blocks, into f32. */
  decode(codec: Codec, source: number, destination: number, count: number): void {
    const decoder = this.#exports[`decode_${codec.kernel}`];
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
    const result = this.#resultsAt(this.#exports.count_cast(before, after, count));
    return { exact: result(0), rounded: result(1), flushed: result(2), overflowed: result(3) };
  }

  /** Compares `count` pairs of f32. The sums are not finite if any value is not. */
  compare(a: number, b: number, count: number): PairSums {
    const result = this.#resultsAt(this.#exports.compare(a, b, count));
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
    const results = new DataView(this.#exports.memory.buffer, address);
    return (index) => results.getFloat64(8 * index, true);
  }

  /** The range of `count` f32. It takes a second, slower pass only if some are not finite. */
  scan(source: number, count: number): ValueRange {
    const magnitude = this.#exports.largest_magnitude(source, count);
    if (Number.isFinite(magnitude)) return { largest: magnitude, nan: 0, infinite: 0 };
    const { largest, nan, infinite } = this.measure(source, count);
    return { largest, nan, infinite };
  }

  /** The statistics of `count` f32. */
  measure(source: number, count: number): ValueStatistics {
    const result = this.#resultsAt(this.#exports.measure(source, count));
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
  multiplyLowRank(left: number, right: number, product: number, stride: number, size: LowRankSize): void {
    const { rows, columns, rank } = size;
    this.scoped(() => {
      const panels = this.borrow(columns * rank * Float32Array.BYTES_PER_ELEMENT);
      this.#exports.multiply_low_rank(left, right, panels, product, stride, rows, columns, rank);
    });
  }
}
