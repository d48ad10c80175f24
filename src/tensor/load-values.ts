// Reads any stretch of any values, packed or not, from files that can be read at once.

import { asFloats } from '../engine/chunk.js';
import { loadSubtensors, subtensorRoom } from '../engine/transfer.js';
import { type LocalFile, readExactly } from '../io/descriptor.js';
import type { Kernels } from '../kernels/kernels.js';
import { byteLength, encodingOf } from './encoding.js';
import type { Loader } from './packing.js';
import { unpackerOf } from './unpackers.js';
import { type Extent, extentsWithin, type Span, spansOf, type Values } from './values.js';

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
    for (const extent of extentsWithin(values, first, count)) {
      this.kernels.scoped(() => this.#fillExtent(extent, dtype, address));
      address += byteLength(dtype, extent.values);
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

  #fillExtent(extent: Extent, dtype: string, target: number): void {
    const { kernels } = this;
    if (!extent.packed) {
      const spans = spansOf(extent, dtype);
      const room = kernels.borrow(subtensorRoom(dtype, extent.values));
      loadSubtensors(
        kernels,
        dtype,
        extent.values,
        (subtensor, bytes) => this.#read(spans[subtensor] as Span, bytes),
        target,
        room,
      );
      return;
    }
    const { packing } = extent.packed;
    const unpacker = unpackerOf(packing);
    const { granule, values } = unpacker.geometry(packing);
    const before = extent.packed.first % granule;
    const first = extent.packed.first - before;
    const count = Math.min(Math.ceil((before + extent.values) / granule) * granule, values - first);
    if (count === extent.values) {
      unpacker.unpack(packing, this, { first, count, target });
      return;
    }
    const wider = kernels.borrow(byteLength(dtype, count));
    unpacker.unpack(packing, this, { first, count, target: wider });
    kernels.copy(wider + byteLength(dtype, before), target, byteLength(dtype, extent.values));
  }

  #read({ file, offset, bytes }: Span, target: Uint8Array): void {
    const holds = (span: Span): boolean =>
      span.file === file && span.offset <= offset && offset + bytes <= span.offset + span.bytes;
    const holder = this.#reachable.find(holds);
    if (!holder) throw new RangeError(`No span of ${file} holds ${bytes} bytes at ${offset}.`);
    readExactly(holder.open, offset - holder.offset, target);
  }
}
