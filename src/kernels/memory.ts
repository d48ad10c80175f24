// One WebAssembly instance: what it exports, and the scratch regions in its memory.
import { readFileSync } from 'node:fs';
import { addressSpaceError } from '../threads/address-space.js';

type Encoder = (
  source: number,
  destination: number,
  rows: number,
  columns: number,
  importance: number,
) => number | undefined;
type Decoder = (source: number, destination: number, count: number) => void;

/** What kernels/index.ts exports for every scheme. A scheme declares its own kernels where it calls them. */
interface KernelExports {
  readonly [encoder: `encode_${string}`]: Encoder | undefined;
  readonly [decoder: `decode_${string}`]: Decoder | undefined;
  readonly memory: WebAssembly.Memory;
  free_memory_start(): number;
  copy_strided(from: number, fromStep: number, to: number, toStep: number, bytes: number, count: number): void;
  clamp(values: number, count: number, limit: number): void;
  /** Gives the address of the results. */
  count_cast(before: number, after: number, count: number): number;
  /** Gives the address of the results. */
  compare(a: number, b: number, count: number): number;
  squared_ranges(source: number, count: number, block: number, isSymmetric: boolean): number;
  largest_magnitude(source: number, count: number): number;
  /** Gives the address of the results. */
  measure(source: number, count: number): number;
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

let compiled: WebAssembly.Module | undefined;

/** One WebAssembly instance. Addresses are byte offsets into its memory; the kernels need no alignment. */
export class KernelMemory {
  protected readonly exports: KernelExports;
  #end: number;

  constructor() {
    compiled ??= new WebAssembly.Module(readFileSync(new URL('../kernels.wasm', import.meta.url)));
    try {
      this.exports = new WebAssembly.Instance(compiled).exports as unknown as KernelExports;
    } catch (error) {
      throw addressSpaceError(error) ?? error;
    }
    this.#end = this.exports.free_memory_start();
  }

  /** Lays out scratch regions of these byte sizes and gives their addresses. Replaces the earlier layout. */
  reserve<Name extends string>(sizes: Readonly<Record<Name, number>>): Record<Name, number> {
    const addresses = {} as Record<Name, number>;
    this.#end = this.exports.free_memory_start();
    for (const name of Object.keys(sizes) as Name[]) addresses[name] = this.borrow(sizes[name]);
    return addresses;
  }

  /** Adds a region to the layout, 64-byte aligned, growing the memory if needed. */
  borrow(bytes: number): number {
    const { memory } = this.exports;
    const address = Math.ceil(this.#end / REGION_ALIGNMENT) * REGION_ALIGNMENT;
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
    new Uint8Array(this.exports.memory.buffer).copyWithin(destination, source, source + bytes);
  }

  /** A view, valid until the next `reserve` or `borrow`. */
  bytes(address: number, length: number): Uint8Array {
    return new Uint8Array(this.exports.memory.buffer, address, length);
  }

  /** A view, valid until the next `reserve` or `borrow`. The address must be a multiple of 4. */
  floats(address: number, count: number): Float32Array {
    return new Float32Array(this.exports.memory.buffer, address, count);
  }

  /** As `floats`. */
  integers(address: number, count: number): Int32Array {
    return new Int32Array(this.exports.memory.buffer, address, count);
  }
}
