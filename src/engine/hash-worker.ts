// A worker thread that reads each file's finished start, since SHA-256 is sequential and writes are not.
import { createHash, type Hash } from 'node:crypto';
import xxhash, { type XXHash } from 'xxhash-wasm';
import { type OpenFile, readExactly } from '../io/descriptor.js';
import { serve } from '../threads/serve.js';
import { piecesOf } from './extent.js';
import type { Extent } from './task.js';

/** Hashes a file up to `end`, from where its last task stopped. */
export interface HashTask {
  readonly file: OpenFile;
  /** In a file's first task: the tensors that get a checksum of their own. */
  readonly tensors?: readonly Extent[];
  readonly end: number;
  readonly isLast: boolean;
}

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

interface FileState {
  position: number;
  readonly hash: Hash;
  readonly checksums: readonly XXHash<bigint>[];
  /** Those not yet finished, the next one last. */
  readonly pieces: Piece[];
}

const buffer = new Uint8Array(2 ** 18);
const { create64 } = await xxhash();
const states = new Map<number, FileState>();

function begin(tensors: readonly Extent[]): FileState {
  const checked = tensors.map((extent) => ({ extent, checksum: create64() }));
  const pieces = checked.flatMap(({ extent, checksum }) =>
    [...piecesOf(extent, 0, extent.bytes)].map((piece) => ({ ...piece, checksum })),
  );
  pieces.sort((a, b) => b.position - a.position);
  return { position: 0, hash: createHash('sha256'), checksums: checked.map(({ checksum }) => checksum), pieces };
}

function hashNext(state: FileState, bytes: Uint8Array): void {
  const { position: start, pieces } = state;
  state.hash.update(bytes);
  state.position += bytes.length;
  for (let piece = pieces.at(-1); piece && piece.position < state.position; piece = pieces.at(-1)) {
    const end = piece.position + piece.length;
    piece.checksum.update(bytes.subarray(Math.max(piece.position - start, 0), end - start));
    if (end > state.position) return;
    pieces.pop();
  }
}

export default serve(({ file, tensors = [], end, isLast }: HashTask): Digests | undefined => {
  const state = states.get(file.descriptor) ?? begin(tensors);
  states.set(file.descriptor, state);
  while (state.position < end) {
    const bytes = buffer.subarray(0, Math.min(buffer.length, end - state.position));
    readExactly(file, state.position, bytes);
    hashNext(state, bytes);
  }
  if (!isLast) return undefined;
  states.delete(file.descriptor);
  const checksums = state.checksums.map((checksum) => checksum.digest().toString(16).padStart(16, '0'));
  return { sha256: state.hash.digest('hex'), checksums };
});
