// A file being written. It knows how much of its start is finished, and has that hashed and flushed meanwhile.

import type { TargetFile } from '../engine/items.js';
import { type Placement, placementOf, positionIn } from '../engine/store.js';
import { extended } from '../extended.js';
import { type LocalFile, readExactly, stagedFileChanged, writeExactly } from '../io/descriptor.js';
import { flush } from '../io/files.js';
import type { PlannedTensor } from '../plan/plan.js';
import type { Digests } from './hash-worker.js';
import type { FileHash, Hasher } from './hashing.js';

const FLUSH_STEP_BYTES = 32 * 2 ** 20;

interface Filling extends Placement {
  written: number;
  /** A transposed band leaves gaps in every row until the last one. */
  readonly fillsInOrder: boolean;
}

function fillingOf(tensor: PlannedTensor): Filling {
  const { constant, transposed } = tensor.view;
  return extended(placementOf(tensor), { written: constant ? tensor.bytes : 0, fillsInOrder: !transposed });
}

export class OutputFile implements TargetFile {
  readonly local: LocalFile;
  readonly #bytes: number;
  readonly #hash: FileHash;
  readonly #fillings: ReadonlyMap<PlannedTensor, Filling>;
  /** Those not yet full, the first in the file last. */
  readonly #unfinished: Filling[];
  #unflushedBytes = 0;
  #flushing: Promise<void> | undefined;
  #flushFailure: { readonly error: unknown } | undefined;

  constructor(file: LocalFile, bytes: number, tensors: readonly PlannedTensor[], hasher: Hasher) {
    this.local = file;
    this.#bytes = bytes;
    this.#hash = hasher.follow(file, bytes, tensors.map(placementOf));
    this.#fillings = new Map(tensors.map((tensor) => [tensor, fillingOf(tensor)]));
    this.#unfinished = [...this.#fillings.values()].reverse();
  }

  /** Writes the header and the constants. If an earlier run made the file, its padding is cleared too. */
  writeFixed(header: Uint8Array, clearsPadding: boolean): void {
    for (const [offset, bytes] of this.#fixedPieces(header, clearsPadding)) writeExactly(this.local, offset, bytes);
  }

  /** Reads back all that no unit wrote. */
  checkFixed(header: Uint8Array): void {
    for (const [offset, bytes] of this.#fixedPieces(header, true)) {
      const found = Buffer.alloc(bytes.length);
      readExactly(this.local, offset, found);
      if (!found.equals(bytes)) throw stagedFileChanged(this.local.location);
    }
  }

  wrote(tensor: PlannedTensor, bytes: number): void {
    if (this.#flushFailure) throw this.#flushFailure.error;
    (this.#fillings.get(tensor) as Filling).written += bytes;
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
    for (const { offset, bytes, stride, view } of this.#fillings.keys()) {
      // Sliced tensors fill their file together.
      if (stride !== undefined) return;
      if (view.constant) yield [offset, new Uint8Array(Float32Array.from(view.constant).buffer)];
      if (withPadding && offset > end) yield [end, new Uint8Array(offset - end)];
      end = offset + bytes;
    }
    if (withPadding && this.#bytes > end) yield [end, new Uint8Array(this.#bytes - end)];
  }

  #finishedEnd(): number {
    const unfinished = this.#unfinished;
    for (let first = unfinished.at(-1); first && first.written === first.bytes; first = unfinished.at(-1))
      unfinished.pop();
    let end = this.#bytes;
    // Sliced tensors interleave, so one that starts later may be unfinished earlier.
    for (let index = unfinished.length - 1; index >= 0; index--) {
      const filling = unfinished[index] as Filling;
      if (filling.offset >= end) break;
      if (filling.written < filling.bytes)
        end = Math.min(end, positionIn(filling, filling.fillsInOrder ? filling.written : 0));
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
