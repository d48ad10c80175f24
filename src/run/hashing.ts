// The one way to hash files, whether they are whole, still being written or being downloaded.

import os from 'node:os';
import type { FeedOptions } from '../engine/feed.js';
import { type ResourceLimits, threadsAllowed } from '../engine/resources.js';
import { interrupted, throwIfAborted } from '../errors.js';
import type { Descriptor, LocalFile } from '../io/descriptor.js';
import { lstatIfPresent } from '../io/local.js';
import { Pool } from '../threads/pool.js';
import { type Digests, FileDigest, type HashStep, type HashTask, NO_PIECES, type PieceTable } from './hash-worker.js';

const HASH_STEP_BYTES = 4 * 2 ** 20;
/** Hashing this much on the main thread takes less time than starting another. */
const MAIN_THREAD_BYTES = 8 * 2 ** 20;

/** One file on its way through a Hasher. */
export interface FileHash {
  /** Says that the file is complete up to `end`. Resolves once the hash has nearly caught up, and never rejects. */
  advance(end: number): Promise<unknown>;
  /** Hashes the rest. */
  finish(): Promise<Digests>;
}

/**
 * Takes a file's bytes in order, from `offset` on, and passes over any that it has had. They must stay as they are until
 * it resolves, which after the last it does with the digests.
 */
export type PassingHash = (offset: number, fetched: Uint8Array) => Promise<Digests | undefined>;

interface HashThread {
  readonly pool: Pool<HashTask, Digests | undefined>;
  /** Of the tasks that it has been given and not yet done. */
  waitingBytes: number;
}

async function hashOnThisThread(file: LocalFile, bytes: number, tensors: PieceTable): Promise<Digests> {
  const digest = new FileDigest(tensors);
  digest.readUpTo(file, bytes);
  return digest.digests();
}

/** Threads that follow the finished start of files while later units run. A file stays with one thread. */
export class Hasher {
  readonly #threads: HashThread[] = [];
  readonly #mostThreads: number;
  #mainThreadBytesLeft = MAIN_THREAD_BYTES;
  #fileCount = 0;
  #sharesMemory = false;

  constructor(mostThreads: number) {
    this.#mostThreads = mostThreads;
  }

  /** Starts a thread now, so that the first bytes need not wait for it. */
  warmUp(): void {
    this.#leastBusyThread();
  }

  /** Each of `tensors` gets a checksum of its own. */
  follow(file: LocalFile, bytes: number, tensors: PieceTable = NO_PIECES): FileHash {
    const send = this.#sender(tensors);
    let hashedEnd = 0;
    let finished: Promise<Digests> | undefined;
    const hashUpTo = (end: number, isLast: boolean): Promise<Digests | undefined> => {
      if (hashedEnd === 0 && isLast && this.#needsNoThread(bytes)) return hashOnThisThread(file, bytes, tensors);
      const stepBytes = end - hashedEnd;
      hashedEnd = end;
      return send({ file, end }, stepBytes, isLast);
    };
    const finish = (): Promise<Digests> => {
      finished ??= hashUpTo(bytes, true) as Promise<Digests>;
      return finished;
    };
    const advance = async (end: number): Promise<unknown> => {
      if (finished || (end < bytes && end - hashedEnd < HASH_STEP_BYTES)) return undefined;
      // A step that fails leaves its bytes to the next, so `finish` alone need report a failure.
      return (end < bytes ? hashUpTo(end, false) : finish()).catch(() => {});
    };
    return { advance, finish };
  }

  /** For a remote file, which is hashed as it passes so that it is not downloaded twice. */
  pass(bytes: number, tensors: PieceTable = NO_PIECES): PassingHash {
    const here = this.#needsNoThread(bytes) ? new FileDigest(tensors) : undefined;
    const send = this.#sender(tensors);
    this.#sharesMemory ||= !here;
    let hashedEnd = 0;
    return async (offset, fetched) => {
      if (hashedEnd === bytes) return undefined;
      const fresh = fetched.subarray(hashedEnd - offset);
      hashedEnd += fresh.length;
      const isLast = hashedEnd === bytes;
      if (!here) return send({ fetched: fresh }, fresh.length, isLast);
      here.update(fresh);
      return isLast ? here.digests() : undefined;
    };
  }

  /** For when every file is finished. Its threads may then serve others. */
  async release(): Promise<void> {
    if (this.#sharesMemory) return this.close();
    await Promise.all(this.#threads.map(({ pool }) => pool.release()));
  }

  async close(): Promise<void> {
    await Promise.all(this.#threads.map(({ pool }) => pool.close()));
  }

  /** Gives a function that sends one file's steps, all to the thread that was least busy at the first. */
  #sender(tensors: PieceTable): (step: HashStep, bytes: number, isLast: boolean) => Promise<Digests | undefined> {
    const id = this.#fileCount++;
    let thread: HashThread | undefined;
    return (step, bytes, isLast) => {
      const task = { id, tensors: thread ? undefined : tensors, step, isLast };
      const chosen = thread ?? this.#leastBusyThread();
      thread = chosen;
      chosen.waitingBytes += bytes;
      return chosen.pool.run(task).finally(() => {
        chosen.waitingBytes -= bytes;
      });
    };
  }

  #needsNoThread(bytes: number): boolean {
    if (this.#threads.length > 0 || bytes > this.#mainThreadBytesLeft) return false;
    this.#mainThreadBytesLeft -= bytes;
    return true;
  }

  /** Starts another only if all have fallen behind. */
  #leastBusyThread(): HashThread {
    const [least] = this.#threads.toSorted((a, b) => a.waitingBytes - b.waitingBytes);
    if (least && (least.waitingBytes <= HASH_STEP_BYTES || this.#threads.length >= this.#mostThreads)) return least;
    const added: HashThread = { pool: new Pool(new URL('./hash-worker.js', import.meta.url), 1), waitingBytes: 0 };
    this.#threads.push(added);
    return added;
  }
}

/** Hashing may lag far behind a plain copy, and Ctrl-C should not wait for it. */
export function untilAborted<Result>(pending: Promise<Result>, signal: AbortSignal | undefined): Promise<Result> {
  return new Promise((resolve, reject) => {
    const stop = (): void => reject(interrupted());
    if (signal?.aborted) stop();
    signal?.addEventListener('abort', stop);
    pending.finally(() => signal?.removeEventListener('abort', stop)).then(resolve, reject);
  });
}

type HashOptions = FeedOptions & ResourceLimits;

interface SizedFile {
  readonly path: string;
  readonly bytes: number;
  /** Set for a source. */
  readonly descriptor?: Descriptor;
}

/** Hashes that others may find while we work, and ours for them. */
export interface HashStore<File> {
  recall(file: File): string | undefined;
  keep(file: File, sha256: string): void;
}

/** SHA-256 of whole files, by their paths. Each thread takes one file at a time. */
export async function hashLocalFiles<File extends SizedFile>(
  files: readonly File[],
  { threads = os.availableParallelism(), signal, onProgress }: HashOptions,
  store?: HashStore<File>,
): Promise<Map<string, string>> {
  const hashes = new Map<string, string>();
  const waiting = [...files];
  const hashers = Array.from({ length: Math.min(threads, files.length, threadsAllowed()) }, () => new Hasher(1));
  const totalBytes = files.reduce((sum, { bytes }) => sum + bytes, 0);
  let doneBytes = 0;

  async function hashInTurn(hasher: Hasher): Promise<void> {
    for (let file = waiting.shift(); file; file = waiting.shift()) {
      throwIfAborted(signal);
      const { path, bytes, descriptor = { path } } = file;
      const known = store?.recall(file);
      const sha256 = known ?? (await hasher.follow({ descriptor, location: path }, bytes).finish()).sha256;
      if (known === undefined) store?.keep(file, sha256);
      hashes.set(path, sha256);
      doneBytes += bytes;
      onProgress?.({ doneBytes, totalBytes });
    }
    await hasher.release();
  }

  try {
    onProgress?.({ doneBytes, totalBytes });
    await untilAborted(Promise.all(hashers.map(hashInTurn)), signal);
    return hashes;
  } finally {
    // The other hashers must start nothing more after one has failed.
    waiting.length = 0;
    await Promise.all(hashers.map((hasher) => hasher.close()));
  }
}

/** Those of the files that lie at their paths with the right size and hash. */
export async function wholeAmong<File extends SizedFile & { readonly sha256: string }>(
  files: readonly File[],
  options: HashOptions,
): Promise<Set<File>> {
  const sized = files.filter(({ path, bytes }) => {
    const stats = lstatIfPresent(path);
    return stats?.isFile() && Number(stats.size) === bytes;
  });
  const hashes = await hashLocalFiles(sized, options);
  return new Set(sized.filter(({ path, sha256 }) => hashes.get(path) === sha256));
}
