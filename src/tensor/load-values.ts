// Brings any stretch of any values, packed or not, into the kernels' memory. There the subtensors of an encoding lie
// together, block by block, so that nothing after this needs to know of them.
import { type LocalFile, readExactly } from '../io/descriptor.js';
import type { Kernels } from '../kernels/kernels.js';
import { byteLength, encodingOf, subtensorLengths } from './encoding.js';
import { gathered, joined, rounded, spaced } from './gathered.js';
import { listed, zeroed } from './listed.js';
import { lowRank } from './low-rank.js';
import { multiplied } from './multiplied.js';
import { withLengths } from './normalized.js';
import {
  type Extent,
  extentsWithin,
  type Loader,
  type Packing,
  registerUnpackers,
  type Span,
  spansOf,
  unpackerOf,
  type Values,
} from './values.js';

registerUnpackers({ gathered, joined, listed, lowRank, multiplied, rounded, spaced, withLengths, zeroed });

/** A tensor may end within a block, where its encoding allows that. */
export function wholeBlocks(dtype: string, values: number): number {
  const { blockValues } = encodingOf(dtype);
  return Math.ceil(values / blockValues) * blockValues;
}

/** How much room it takes to load or store one subtensor at a time. */
export function subtensorRoom(dtype: string, values: number): number {
  return encodingOf(dtype).subtensors ? Math.max(...subtensorLengths(dtype, wholeBlocks(dtype, values))) : 0;
}

/** `read` fills some bytes with one subtensor's share of the values. */
export function loadSubtensors(
  kernels: Kernels,
  dtype: string,
  values: number,
  read: (subtensor: number, target: Uint8Array) => void,
  address: number,
  room: number,
): void {
  const { subtensors, blockBytes, blockValues } = encodingOf(dtype);
  const blocks = values / blockValues;
  if (!subtensors) {
    read(0, kernels.bytes(address, blocks * blockBytes));
    return;
  }
  let inBlock = 0;
  for (const [index, subtensor] of subtensors.entries()) {
    read(index, kernels.bytes(room, blocks * subtensor.blockBytes));
    kernels.copyStrided(room, subtensor.blockBytes, address + inBlock, blockBytes, subtensor.blockBytes, blocks);
    inBlock += subtensor.blockBytes;
  }
}

/** Gives the address of `count` stored values as f32: where they are, or in `room`. */
export function asFloats(kernels: Kernels, dtype: string, stored: number, count: number, room: number): number {
  const { loadedAs = dtype } = encodingOf(dtype);
  if (loadedAs === 'F32') return stored;
  kernels.decode(encodingOf(loadedAs), stored, room, count);
  return room;
}

/** In the second byte of an f16. Infinity and NaN have all of them set. */
const EXPONENT_BITS = 0x7c;

/** Whether blocks can be seen to hold only finite values, without decoding them. */
export function surelyFinite(dtype: string, blocks: Uint8Array): boolean {
  const { f16ScalesAt, blockBytes } = encodingOf(dtype);
  if (!f16ScalesAt) return false;
  for (const offset of f16ScalesAt) {
    for (let at = offset + 1; at < blocks.length; at += blockBytes) {
      if (((blocks[at] as number) & EXPONENT_BITS) === EXPONENT_BITS) return false;
    }
  }
  return true;
}

/** A span of a source file, and the local file that begins with its bytes. */
export interface Reachable extends Span {
  readonly open: LocalFile;
  /** Tells this job from others in which the thread may have met a file of the same name. */
  readonly job: string;
}

/** Units come in order, so a thread needs only its latest few results. */
const REMEMBERED = new Map<string, Float32Array>();
const MOST_REMEMBERED = 8;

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
    const whole = wholeBlocks(values.dtype, before + count);
    const stored = this.stored(values, first - before, whole);
    const room = this.kernels.borrow(byteLength('F32', whole));
    return asFloats(this.kernels, values.dtype, stored, whole, room) + byteLength('F32', before);
  }

  remembered(packing: Packing, compute: () => Float32Array): Float32Array {
    const key = JSON.stringify([this.#reachable[0]?.job, packing]);
    const result = REMEMBERED.get(key) ?? compute();
    REMEMBERED.set(key, result);
    if (REMEMBERED.size > MOST_REMEMBERED) REMEMBERED.delete(REMEMBERED.keys().next().value as string);
    return result;
  }

  #fillExtent(extent: Extent, dtype: string, target: number): void {
    const { kernels } = this;
    if (!extent.packed) {
      const spans = spansOf(extent, dtype);
      const room = kernels.borrow(subtensorRoom(dtype, extent.values));
      const read = (subtensor: number, bytes: Uint8Array): void => this.#read(spans[subtensor] as Span, bytes);
      loadSubtensors(kernels, dtype, extent.values, read, target, room);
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
