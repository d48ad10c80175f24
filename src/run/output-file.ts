// A file being written. It knows how much of its start is finished, and has that hashed and flushed meanwhile.

import type { TargetFile } from '../engine/items.js';
import { placementOf, positionIn } from '../engine/store.js';
import { type LocalFile, readExactly, stagedFileChanged, writeExactly } from '../io/descriptor.js';
import { flush } from '../io/files.js';
import type { PlannedTensor } from '../plan/plan.js';
import { type Digests, pieceTable } from './hash-worker.js';
import type { FileHash, Hasher } from './hashing.js';

const FLUSH_STEP_BYTES = 32 * 2 ** 20;
/** The header of a file with very many tensors has tens of MB. */
const CHECK_STEP_BYTES = 2 ** 20;

export class OutputFile implements TargetFile {
  readonly local: LocalFile;
  readonly #bytes: number;
  readonly #hash: FileHash;
  /** In file order. */
  readonly #tensors: readonly PlannedTensor[];
  /** All before this one are full. */
  #firstUnfinished = 0;
  /** The bytes so far of the tensors from there on that have any. */
  readonly #written = new Map<PlannedTensor, number>();
  #unflushedBytes = 0;
  #flushing: Promise<void> | undefined;
  #flushFailure: { readonly error: unknown } | undefined;

  constructor(file: LocalFile, bytes: number, tensors: readonly PlannedTensor[], hasher: Hasher) {
    this.local = file;
    this.#bytes = bytes;
    this.#hash = hasher.follow(file, bytes, pieceTable(tensors));
    this.#tensors = tensors;
  }

  /** Writes the header and the constants. If an earlier run made the file, its padding is cleared too. */
  writeFixed(header: Uint8Array, clearsPadding: boolean): void {
    for (const [offset, bytes] of this.#fixedPieces(header, clearsPadding)) writeExactly(this.local, offset, bytes);
  }

  /** Reads back all that no unit wrote. */
  checkFixed(header: Uint8Array): void {
    for (const [offset, bytes] of this.#fixedPieces(header, true)) {
      const buffer = Buffer.alloc(Math.min(bytes.length, CHECK_STEP_BYTES));
      for (let done = 0; done < bytes.length; done += buffer.length) {
        const found = buffer.subarray(0, bytes.length - done);
        readExactly(this.local, offset + done, found);
        if (!found.equals(bytes.subarray(done, done + found.length))) throw stagedFileChanged(this.local.location);
      }
    }
  }

  wrote(tensor: PlannedTensor, bytes: number): void {
    if (this.#flushFailure) throw this.#flushFailure.error;
    this.#written.set(tensor, this.#writtenOf(tensor) + bytes);
    const end = this.#finishedEnd();
    void this.#hash.advance(end);
    this.#unflushedBytes += bytes;
    if (!this.#flushing && (this.#unflushedBytes >= FLUSH_STEP_BYTES || end === this.#bytes))
      this.#flushing = this.#flush();
  }

  async digests(): Promise<Digests> {
    const [digests] = await Promise.all([this.#hash.finish(), this.#flushing]);
    if (this.#flushFailure) throw this.#flushFailure.error;
    return digests;
  }

  /** Resolves once nothing here uses the file's descriptor. */
  async idle(): Promise<void> {
    await this.#flushing;
  }

  *#fixedPieces(header: Uint8Array, withPadding: boolean): Generator<[offset: number, bytes: Uint8Array]> {
    yield [0, header];
    let end = header.length;
    for (const { offset, bytes, stride, view } of this.#tensors) {
      // Sliced tensors fill their file together.
      if (stride !== undefined) return;
      if (view.constant) yield [offset, new Uint8Array(Float32Array.from(view.constant).buffer)];
      if (withPadding && offset > end) yield [end, new Uint8Array(offset - end)];
      end = offset + bytes;
    }
    if (withPadding && this.#bytes > end) yield [end, new Uint8Array(this.#bytes - end)];
  }

  #writtenOf(tensor: PlannedTensor): number {
    return tensor.view.constant ? tensor.bytes : (this.#written.get(tensor) ?? 0);
  }

  #finishedEnd(): number {
    const tensors = this.#tensors;
    let first = tensors[this.#firstUnfinished];
    while (first && this.#writtenOf(first) === first.bytes) {
      this.#written.delete(first);
      first = tensors[++this.#firstUnfinished];
    }
    let end = this.#bytes;
    // Sliced tensors interleave, so one that starts later may be unfinished earlier.
    for (let index = this.#firstUnfinished; index < tensors.length; index++) {
      const tensor = tensors[index] as PlannedTensor;
      if (tensor.offset >= end) break;
      const written = this.#writtenOf(tensor);
      // A transposed band leaves gaps in every row until the last one.
      const whole = tensor.view.transposed ? 0 : written;
      if (written < tensor.bytes) end = Math.min(end, positionIn(placementOf(tensor), whole));
    }
    return end;
  }

  async #flush(): Promise<void> {
    this.#unflushedBytes = 0;
    try {
      await flush(this.local);
    } catch (error) {
      this.#flushFailure = { error };
    }
    this.#flushing = undefined;
  }
}
