// A worker thread that reads back each file's finished start, since SHA-256 is sequential and writes are not.
import { createHash, type Hash } from 'node:crypto';
import xxhash, { type XXHash } from 'xxhash-wasm';
import { type OpenFile, readExactly } from '../io/descriptor.js';
import { serve } from '../threads/serve.js';

/** The next bytes of the file, in order. A tensor may take several spans. */
export interface Span {
  readonly end: number;
  readonly part: 'other' | 'tensor' | 'tensor-end';
}

export interface HashTask {
  readonly file: OpenFile;
  readonly spans: readonly Span[];
  /** Ends this file; the next task starts another. */
  readonly isLast: boolean;
}

export interface Digests {
  readonly sha256: string;
  /** XXH64 of each tensor's bytes, in file order. */
  readonly checksums: readonly string[];
}

interface FileState {
  position: number;
  readonly file: Hash;
  tensor: XXHash<bigint>;
  readonly checksums: string[];
}

const buffer = new Uint8Array(2 ** 18);
const { create64 } = await xxhash();
const freshState = (): FileState => ({ position: 0, file: createHash('sha256'), tensor: create64(), checksums: [] });
let state = freshState();

function hashSpan(file: OpenFile, { end, part }: Span): void {
  while (state.position < end) {
    const bytes = buffer.subarray(0, Math.min(buffer.length, end - state.position));
    readExactly(file, state.position, bytes);
    state.file.update(bytes);
    if (part !== 'other') state.tensor.update(bytes);
    state.position += bytes.length;
  }
  if (part === 'tensor-end') {
    state.checksums.push(state.tensor.digest().toString(16).padStart(16, '0'));
    state.tensor = create64();
  }
}

export default serve(({ file, spans, isLast }: HashTask): Digests | undefined => {
  for (const span of spans) hashSpan(file, span);
  if (!isLast) return undefined;
  const digests = { sha256: state.file.digest('hex'), checksums: state.checksums };
  state = freshState();
  return digests;
});
