import { createHash } from 'node:crypto';
import type { XXHash } from 'xxhash-wasm';
import { type LocalFile, readExactly } from '../io/descriptor.js';
import { create64 } from './checksum.js';
import { piecesOf } from './extent.js';
import type { Placement } from './task.js';

export interface Digests {
  readonly sha256: string;
  /** XXH64 of each tensor's bytes. */
  readonly checksums: readonly string[];
}

interface Piece {
  readonly position: number;
  readonly length: number;
  /** The index of its tensor. */
  readonly tensor: number;
  readonly isLast: boolean;
}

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
    this.#checksums = new Array(tensors.length).fill(hexOf(create64()));
    this.#pieces = tensors.flatMap((placement, tensor) => {
      const pieces = [...piecesOf(placement, 0, placement.bytes)];
      return pieces.map(({ position, length }, index) => ({
        position,
        length,
        tensor,
        isLast: index === pieces.length - 1,
      }));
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
