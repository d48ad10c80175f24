// Hashes files from their start, in steps. It runs in a thread of its own, since SHA-256 is sequential and writes are not.

import { createHash } from 'node:crypto';
import type { XXHash } from 'xxhash-wasm';
import { create64, type FilePiece, type Placement, piecesOf } from '../engine/store.js';
import { type LocalFile, readExactly } from '../io/descriptor.js';
import { serve } from '../threads/serve.js';
import { copyBytes } from '../threads/shared-memory.js';

export interface Digests {
  readonly sha256: string;
  /** XXH64 of each tensor's bytes. */
  readonly checksums: readonly string[];
}

interface Piece extends FilePiece {
  /** The index of its tensor. */
  readonly tensor: number;
  readonly isLast: boolean;
}

/** XXH64 of no bytes. */
const EMPTY_CHECKSUM = 'ef46db3751d8e999';

const buffer = new Uint8Array(2 ** 18);

const hexOf = (checksum: XXHash<bigint>): string => checksum.digest().toString(16).padStart(16, '0');

/** Takes a file's bytes in order, and hashes the whole and each tensor in it. */
export class FileDigest {
  /** How many bytes it has had. */
  position = 0;
  readonly #hash = createHash('sha256');
  readonly #checksums: string[];
  /** Only of the tensors that are under way, since each takes a kilobyte. */
  readonly #open = new Map<number, XXHash<bigint>>();
  /** Those not yet finished, the next one last. */
  readonly #pieces: Piece[];

  constructor(tensors: readonly Placement[]) {
    this.#checksums = new Array(tensors.length).fill(EMPTY_CHECKSUM);
    this.#pieces = tensors.flatMap((placement, tensor) => {
      const pieces = [...piecesOf(placement, 0, placement.bytes)];
      const last = pieces.length - 1;
      return pieces.map(({ position, length }, index) => ({ position, length, tensor, isLast: index === last }));
    });
    this.#pieces.sort((a, b) => b.position - a.position);
  }

  update(bytes: Uint8Array): void {
    const start = this.position;
    const pieces = this.#pieces;
    this.#hash.update(bytes);
    this.position += bytes.length;
    for (let piece = pieces.at(-1); piece && piece.position < this.position; piece = pieces.at(-1)) {
      const end = piece.position + piece.length;
      const checksum = this.#open.get(piece.tensor) ?? create64();
      this.#open.set(piece.tensor, checksum.update(bytes.subarray(Math.max(piece.position - start, 0), end - start)));
      if (end > this.position) return;
      pieces.pop();
      if (!piece.isLast) continue;
      this.#checksums[piece.tensor] = hexOf(checksum);
      this.#open.delete(piece.tensor);
    }
  }

  updateFromShared(bytes: Uint8Array): void {
    for (let done = 0; done < bytes.length; done += buffer.length) {
      const piece = bytes.subarray(done, done + buffer.length);
      copyBytes(piece, buffer);
      this.update(buffer.subarray(0, piece.length));
    }
  }

  readUpTo(file: LocalFile, end: number): void {
    while (this.position < end) {
      const bytes = buffer.subarray(0, Math.min(buffer.length, end - this.position));
      readExactly(file, this.position, bytes);
      this.update(bytes);
    }
  }

  digests(): Digests {
    return { sha256: this.#hash.digest('hex'), checksums: this.#checksums };
  }
}

/** A file's next bytes: those of a local one up to `end`, or some that were downloaded into shared memory. */
export type HashStep = { readonly file: LocalFile; readonly end: number } | { readonly fetched: Uint8Array };

export interface HashTask {
  /** Tells the file from others that this thread is hashing. */
  readonly id: number;
  /** In a file's first task: the tensors that get a checksum of their own. */
  readonly tensors?: readonly Placement[];
  readonly step: HashStep;
  readonly isLast: boolean;
}

const digests = new Map<number, FileDigest>();

export default serve(({ id, tensors = [], step, isLast }: HashTask): Digests | undefined => {
  const digest = digests.get(id) ?? new FileDigest(tensors);
  digests.set(id, digest);
  if ('fetched' in step) digest.updateFromShared(step.fetched);
  else digest.readUpTo(step.file, step.end);
  if (!isLast) return undefined;
  digests.delete(id);
  return digest.digests();
});
