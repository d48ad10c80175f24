// Hashes files from their start, in steps. It runs in a thread of its own, since SHA-256 is sequential and writes are not.

import { createHash } from 'node:crypto';
import type { XXHash } from 'xxhash-wasm';
import { create64, piecesOf, placementOf, xxhashLoading } from '../engine/store.js';
import { type LocalFile, readExactly } from '../io/descriptor.js';
import type { StoredTensor } from '../tensor/weight.js';
import { serve } from '../threads/serve.js';
import { copyBytes } from '../threads/shared-memory.js';

export interface Digests {
  readonly sha256: string;
  /** XXH64 of each tensor's bytes. */
  readonly checksums: BigUint64Array;
}

/** Where the tensors that get a checksum of their own lie in a file. As numbers, it is cheap to hold and to send. */
export interface PieceTable {
  readonly tensorCount: number;
  /** In file order, `PIECE_NUMBERS` for each piece: its start, its end, its tensor's index, and 1 if it is that tensor's last. */
  readonly pieces: Float64Array;
}

const PIECE_NUMBERS = 4;

export function pieceTable(tensors: readonly StoredTensor[]): PieceTable {
  const numbers: number[] = [];
  for (const [index, tensor] of tensors.entries()) {
    let left = tensor.bytes;
    for (const { position, length } of piecesOf(placementOf(tensor), 0, tensor.bytes)) {
      left -= length;
      numbers.push(position, position + length, index, Number(left === 0));
    }
  }
  const rows = Array.from({ length: numbers.length / PIECE_NUMBERS }, (_, row) => row * PIECE_NUMBERS);
  rows.sort((a, b) => (numbers[a] as number) - (numbers[b] as number));
  const pieces = new Float64Array(numbers.length);
  for (const [row, from] of rows.entries()) pieces.set(numbers.slice(from, from + PIECE_NUMBERS), row * PIECE_NUMBERS);
  return { tensorCount: tensors.length, pieces };
}

export const NO_PIECES = pieceTable([]);

/** XXH64 of no bytes. */
const EMPTY_CHECKSUM = 0xef46db3751d8e999n;

const buffer = new Uint8Array(2 ** 18);

/** A tensor's checksum, as a receipt has it. */
export function checksumText({ checksums }: Digests, tensor: number): string {
  return (checksums[tensor] ?? EMPTY_CHECKSUM).toString(16).padStart(16, '0');
}

/** Takes a file's bytes in order, and hashes the whole and each tensor in it. */
export class FileDigest {
  /** How many bytes it has had. */
  position = 0;
  readonly #hash = createHash('sha256');
  readonly #checksums: BigUint64Array;
  /** Only of the tensors that are under way, since each takes a kilobyte. */
  readonly #open = new Map<number, XXHash<bigint>>();
  /** Those not yet finished. */
  #pieces: Float64Array;

  constructor({ tensorCount, pieces }: PieceTable) {
    this.#checksums = new BigUint64Array(tensorCount).fill(EMPTY_CHECKSUM);
    this.#pieces = pieces;
  }

  update(bytes: Uint8Array): void {
    const start = this.position;
    this.#hash.update(bytes);
    this.position += bytes.length;
    for (; this.#pieces.length > 0; this.#pieces = this.#pieces.subarray(PIECE_NUMBERS)) {
      const [position = 0, end = 0, tensor = 0, isLast] = this.#pieces;
      if (position >= this.position) return;
      const checksum = this.#open.get(tensor) ?? create64();
      this.#open.set(tensor, checksum.update(bytes.subarray(Math.max(position - start, 0), end - start)));
      if (end > this.position) return;
      if (!isLast) continue;
      this.#checksums[tensor] = checksum.digest();
      this.#open.delete(tensor);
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
  readonly tensors?: PieceTable;
  readonly step: HashStep;
  readonly isLast: boolean;
}

const digests = new Map<number, FileDigest>();

export default serve(async ({ id, tensors = NO_PIECES, step, isLast }: HashTask): Promise<Digests | undefined> => {
  await xxhashLoading;
  const digest = digests.get(id) ?? new FileDigest(tensors);
  digests.set(id, digest);
  if ('fetched' in step) digest.updateFromShared(step.fetched);
  else digest.readUpTo(step.file, step.end);
  if (!isLast) return undefined;
  digests.delete(id);
  return digest.digests();
});
