import type { LocalFile } from '../io/descriptor.js';
import { Pool } from '../threads/pool.js';
import { FileDigest } from './file-digest.js';
import type { Digests, HashTask } from './hash-worker.js';
import type { Placement } from './task.js';

const HASH_STEP_BYTES = 4 * 2 ** 20;

/** One file on its way through a Hasher. */
export interface FileHash {
  /** Says that the file is complete up to `end`. */
  advance(end: number): void;
  /** Hashes the rest. */
  finish(): Promise<Digests>;
}

function hashHere(file: LocalFile, bytes: number, tensors: readonly Placement[]): Promise<Digests> {
  const digests = Promise.resolve().then(() => {
    const digest = new FileDigest(tensors);
    digest.readUpTo(file, bytes);
    return digest.digests();
  });
  // `finish` reports a failure.
  digests.catch(() => {});
  return digests;
}

class HashThread {
  readonly pool = new Pool<HashTask, Digests | undefined>(new URL('./hash-worker.js', import.meta.url), 1);
  /** Of the tasks that it has been given and not yet done. */
  waitingBytes = 0;

  /** A step that fails leaves its bytes to the next, so `finish` alone need report a failure. */
  run(task: HashTask, bytes: number): Promise<Digests | undefined> {
    this.waitingBytes += bytes;
    const result = this.pool.run(task).finally(() => {
      this.waitingBytes -= bytes;
    });
    result.catch(() => {});
    return result;
  }
}

/** Threads that follow the finished start of files while later units run. A file stays with one thread. */
export class Hasher {
  readonly #threads: HashThread[] = [];
  readonly #mostThreads: number;
  /** Hashing this much on the main thread takes less time than starting another. */
  #bytesLeftHere = 2 * HASH_STEP_BYTES;

  constructor(mostThreads: number) {
    this.#mostThreads = mostThreads;
  }

  follow(file: LocalFile, bytes: number, tensors: readonly Placement[] = []): FileHash {
    let thread: HashThread | undefined;
    let hashedEnd = 0;
    let finished: Promise<Digests> | undefined;
    const hashUpTo = (end: number, isLast: boolean): Promise<Digests | undefined> => {
      const task = { file, tensors: thread ? undefined : tensors, end, isLast };
      const stepBytes = end - hashedEnd;
      hashedEnd = end;
      if (!thread && isLast && this.#hashesHere(bytes)) return hashHere(file, bytes, tensors);
      thread ??= this.#leastBusyThread();
      return thread.run(task, stepBytes);
    };
    const finish = (): Promise<Digests> => {
      finished ??= hashUpTo(bytes, true) as Promise<Digests>;
      return finished;
    };
    const advance = (end: number): void => {
      if (end === bytes) void finish();
      if (!finished && end - hashedEnd >= HASH_STEP_BYTES) void hashUpTo(end, false);
    };
    return { advance, finish };
  }

  /** For when every file is finished. */
  async release(): Promise<void> {
    await Promise.all(this.#threads.map(({ pool }) => pool.release()));
  }

  async close(): Promise<void> {
    await Promise.all(this.#threads.map(({ pool }) => pool.close()));
  }

  #hashesHere(bytes: number): boolean {
    if (this.#threads.length > 0 || bytes > this.#bytesLeftHere) return false;
    this.#bytesLeftHere -= bytes;
    return true;
  }

  /** Starts another only if all have fallen behind. */
  #leastBusyThread(): HashThread {
    const [least] = [...this.#threads].sort((a, b) => a.waitingBytes - b.waitingBytes);
    if (least && (least.waitingBytes <= HASH_STEP_BYTES || this.#threads.length >= this.#mostThreads)) return least;
    const added = new HashThread();
    this.#threads.push(added);
    return added;
  }
}
