import type { OpenFile } from '../io/descriptor.js';
import { Pool } from '../threads/pool.js';
import type { Digests, HashTask } from './hash-worker.js';
import type { Extent } from './task.js';

const HASH_STEP_BYTES = 4 * 2 ** 20;

/** One file on its way through a Hasher. */
export interface FileHash {
  /** Says that the file is complete up to `end`. */
  advance(end: number): void;
  /** Hashes the rest. */
  finish(): Promise<Digests>;
}

/** A thread that follows the finished start of files while later units run. */
export class Hasher {
  readonly #pool = new Pool<HashTask, Digests | undefined>(new URL('./hash-worker.js', import.meta.url), 1);

  follow(file: OpenFile, bytes: number, tensors: readonly Extent[] = []): FileHash {
    let hashedEnd = 0;
    let finished: Promise<Digests> | undefined;
    const finish = (): Promise<Digests> => {
      finished ??= this.#run({
        file,
        tensors: hashedEnd === 0 ? tensors : undefined,
        end: bytes,
        isLast: true,
      }) as Promise<Digests>;
      return finished;
    };
    const advance = (end: number): void => {
      if (end === bytes) void finish();
      if (finished || end - hashedEnd < HASH_STEP_BYTES) return;
      void this.#run({ file, tensors: hashedEnd === 0 ? tensors : undefined, end, isLast: false });
      hashedEnd = end;
    };
    return { advance, finish };
  }

  close(): Promise<void> {
    return this.#pool.close();
  }

  /** A step that fails leaves its bytes to the next, so `finish` alone need report a failure. */
  #run(task: HashTask): Promise<Digests | undefined> {
    const result = this.#pool.run(task);
    result.catch(() => {});
    return result;
  }
}
