// Reads any stretch of any values, packed or not, from files that can be read at once.
import type { Kernels } from '../encodings/kernels.js';
import { unpackerOf } from '../encodings/packings/index.js';
import type { Loader } from '../encodings/packings/packing.js';
import { byteLength, encodingOf } from '../encodings/registry.js';
import { type Run, runsWithin, type Span, spansOf, type Values } from '../encodings/values.js';
import { type LocalFile, readExactly } from '../io/descriptor.js';
import { asFloats } from './chunk.js';
import { loadParts, partRoom } from './transfer.js';

/** A span of a source file, and the local file that begins with its bytes. */
export interface Reachable extends Span {
  readonly open: LocalFile;
}

export class ValueLoader implements Loader {
  readonly kernels: Kernels;
  readonly #reachable: readonly Reachable[];

  constructor(kernels: Kernels, reachable: readonly Reachable[]) {
    this.kernels = kernels;
    this.#reachable = reachable;
  }

  fill(values: Values, first: number, count: number, target: number): void {
    const { dtype } = values;
    let address = target;
    for (const run of runsWithin(values, first, count)) {
      this.kernels.scoped(() => this.#fillRun(run, dtype, address));
      address += byteLength(dtype, run.values);
    }
  }

  stored(values: Values, first: number, count: number): number {
    const address = this.kernels.borrow(byteLength(values.dtype, count));
    this.fill(values, first, count, address);
    return address;
  }

  floats(values: Values, first: number, count: number): number {
    const { blockValues } = encodingOf(values.dtype);
    const before = first % blockValues;
    const whole = Math.ceil((before + count) / blockValues) * blockValues;
    const stored = this.stored(values, first - before, whole);
    const room = this.kernels.borrow(byteLength('F32', whole));
    return asFloats(this.kernels, values.dtype, stored, whole, room) + byteLength('F32', before);
  }

  #fillRun(run: Run, dtype: string, target: number): void {
    const { kernels } = this;
    if (!run.packed) {
      const spans = spansOf(run, dtype);
      const room = kernels.borrow(partRoom(dtype, run.values));
      loadParts(kernels, dtype, run.values, (part, bytes) => this.#read(spans[part] as Span, bytes), target, room);
      return;
    }
    const { packing } = run.packed;
    const unpacker = unpackerOf(packing);
    const { granule, values } = unpacker.geometry(packing);
    const before = run.packed.first % granule;
    const first = run.packed.first - before;
    const count = Math.min(Math.ceil((before + run.values) / granule) * granule, values - first);
    if (count === run.values) {
      unpacker.unpack(packing, this, { first, count, target });
      return;
    }
    const wider = kernels.borrow(byteLength(dtype, count));
    unpacker.unpack(packing, this, { first, count, target: wider });
    kernels.copy(wider + byteLength(dtype, before), target, byteLength(dtype, run.values));
  }

  #read({ file, offset, bytes }: Span, target: Uint8Array): void {
    const holds = (span: Span): boolean =>
      span.file === file && span.offset <= offset && offset + bytes <= span.offset + span.bytes;
    const holder = this.#reachable.find(holds);
    if (!holder) throw new RangeError(`No span of ${file} holds ${bytes} bytes at ${offset}.`);
    readExactly(holder.open, offset - holder.offset, target);
  }
}
