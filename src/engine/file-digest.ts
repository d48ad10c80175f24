import { createHash } from 'node:crypto';
import xxhash, { type XXHash } from 'xxhash-wasm';
import { piecesOf } from './extent.js';
import type { Extent } from './task.js';

export interface Digests {
  readonly sha256: string;
  /** XXH64 of each tensor's bytes. */
  readonly checksums: readonly string[];
}

interface Piece {
  readonly position: number;
  readonly length: number;
  readonly checksum: XXHash<bigint>;
}

const { create64 } = await xxhash();

/** Takes a file's bytes in order, and hashes the whole and each tensor in it. */
export class FileDigest {
  /** How many bytes it has had. */
  position = 0;
  readonly #hash = createHash('sha256');
  readonly #checksums: readonly XXHash<bigint>[];
  /** Those not yet finished, the next one last. */
  readonly #pieces: Piece[];

  constructor(tensors: readonly Extent[]) {
    const checked = tensors.map((extent) => ({ extent, checksum: create64() }));
    this.#checksums = checked.map(({ checksum }) => checksum);
    this.#pieces = checked.flatMap(({ extent, checksum }) =>
      [...piecesOf(extent, 0, extent.bytes)].map(({ position, length }) => ({ position, length, checksum })),
    );
    this.#pieces.sort((a, b) => b.position - a.position);
  }

  update(bytes: Uint8Array): void {
    const start = this.position;
    const pieces = this.#pieces;
    this.#hash.update(bytes);
    this.position += bytes.length;
    for (let piece = pieces.at(-1); piece && piece.position < this.position; piece = pieces.at(-1)) {
      const end = piece.position + piece.length;
      piece.checksum.update(bytes.subarray(Math.max(piece.position - start, 0), end - start));
      if (end > this.position) return;
      pieces.pop();
    }
  }

  digests(): Digests {
    const checksums = this.#checksums.map((checksum) => checksum.digest().toString(16).padStart(16, '0'));
    return { sha256: this.#hash.digest('hex'), checksums };
  }
}
