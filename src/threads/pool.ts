// Runs tasks on worker threads, each of which serves the default export of one worker module.

import { setImmediate } from 'node:timers/promises';
import type { MessagePort, Worker } from 'node:worker_threads';
import { interrupted, throwIfAborted, WeightsmithError } from '../errors.js';
import { addressSpaceError } from './address-space.js';
import { keepThread, takeThread } from './idle.js';
import type { Reply } from './serve.js';
import type { Notice, Request } from './thread.js';

/** One running and one waiting, so that a thread does not idle while its replies are handled. */
const BATCHES_PER_THREAD = 2;
/** Waking a thread costs more than describing a task, so tasks that have to wait anyway travel together. */
const MOST_BATCHED_TASKS = 8;
/** With this many unfinished tasks for each thread, every batch is full. */
export const TASKS_FOR_FULL_BATCHES = 2 * BATCHES_PER_THREAD * MOST_BATCHED_TASKS;
/** A heap or a WebAssembly memory shrinks only when its thread ends, so a thread that has held more is not kept. */
const MOST_KEPT_BYTES = 24 * 2 ** 20;

type Transferable = ArrayBuffer | MessagePort;

interface Pending<Task, Result> {
  readonly task: Task;
  readonly transfer: readonly Transferable[];
  resolve(result: Result): void;
  reject(error: unknown): void;
}

interface Thread<Task, Result> {
  readonly worker: Worker;
  /** Resolves once it has imported its modules, or has died. */
  readonly loaded: Promise<void>;
  /** Its batches, in the order of its replies. */
  readonly given: Pending<Task, Result>[][];
  /** Set once it has failed a task or grown large. */
  isSpent: boolean;
  stopListening(): void;
}

function threadFailure(cause: unknown): WeightsmithError {
  const detail = cause instanceof Error ? cause.message : String(cause);
  const message = /\bE[MN]FILE\b/.test(detail)
    ? 'A worker thread cannot start: too many files are open. Raise `ulimit -n`, or use fewer --threads.'
    : `A worker thread stopped unexpectedly (${detail}). If memory ran out, free some or use fewer --threads.`;
  return new WeightsmithError('io-failed', message, { cause });
}

/**
 * Threads that run a module whose default export was made by `serve`. With one thread, tasks run in the order given and
 * share that module's state. Call `release` after work that went well, and `close` however it went.
 */
export class Pool<Task, Result> {
  readonly #module: string;
  readonly #threads: Thread<Task, Result>[] = [];
  readonly #waiting: Pending<Task, Result>[] = [];
  #stopped: Promise<void> | undefined;
  #failure: WeightsmithError | undefined;

  constructor(workerModule: URL, threads: number) {
    this.#module = workerModule.href;
    try {
      while (this.#threads.length < threads) this.#threads.push(this.#takeThread());
    } catch (error) {
      this.#fail(error);
    }
  }

  /** Buffers in `transfer` move to the thread instead of being copied. */
  run(task: Task, transfer: readonly Transferable[] = []): Promise<Result> {
    if (this.#stopped) return Promise.reject(this.#failure ?? interrupted());
    return new Promise((resolve, reject) => {
      this.#waiting.push({ task, transfer, resolve, reject });
      this.#handOut(this.#threads.reduce((a, b) => (b.given.length < a.given.length ? b : a)));
    });
  }

  /**
   * Closes the pool, and lets later ones have its threads. The tasks must have left nothing in the module's state, and
   * held no shared memory, which a thread frees only when it next collects its garbage.
   */
  release(): Promise<void> {
    this.#stopped ??= this.#stop({ keepsThreads: this.#threads.every(({ given }) => given.length === 0) });
    return this.#stopped;
  }

  /** Resolves once no thread works for this pool. Unfinished tasks are rejected as `interrupted`. */
  close(): Promise<void> {
    this.#stopped ??= this.#stop({ keepsThreads: false });
    return this.#stopped;
  }

  #takeThread(): Thread<Task, Result> {
    const worker = takeThread(this.#module);
    let onLoaded: () => void;
    const loaded = new Promise<void>((resolve) => {
      onLoaded = resolve;
    });
    const onMessage = (notice: Notice<Result>): void => {
      if (notice.kind === 'loaded') onLoaded();
      else this.#settle(thread, notice.replies, notice.heldBytes);
    };
    const onError = (error: unknown): void => this.#fail(error);
    const onExit = (code: number): void => {
      onLoaded();
      onError(new Error(`it exited with code ${code}`));
    };
    const stopListening = (): void =>
      void worker.off('message', onMessage).off('messageerror', onError).off('error', onError).off('exit', onExit);
    const thread: Thread<Task, Result> = { worker, loaded, given: [], isSpent: false, stopListening };
    worker.on('message', onMessage).on('messageerror', onError).on('error', onError).on('exit', onExit);
    worker.postMessage({ kind: 'serve', module: this.#module } satisfies Request);
    // Only a thread that has a task keeps the process alive.
    worker.unref();
    return thread;
  }

  #handOut({ worker, given }: Thread<Task, Result>): void {
    if (given.length >= BATCHES_PER_THREAD || this.#waiting.length === 0) return;
    // Batches shrink as the work runs out, so that the threads end together.
    const share = Math.ceil(this.#waiting.length / (BATCHES_PER_THREAD * this.#threads.length));
    const batch = this.#waiting.splice(0, Math.min(share, MOST_BATCHED_TASKS));
    given.push(batch);
    worker.ref();
    try {
      const request: Request = { kind: 'tasks', tasks: batch.map(({ task }) => task) };
      worker.postMessage(
        request,
        batch.flatMap(({ transfer }) => transfer),
      );
    } catch (error) {
      this.#fail(error);
    }
  }

  #settle(thread: Thread<Task, Result>, replies: readonly Reply<Result>[], heldBytes: number): void {
    const [batch] = thread.given;
    if (!batch) return;
    for (const reply of replies) {
      const { resolve, reject } = batch.shift() as Pending<Task, Result>;
      thread.isSpent ||= reply.kind !== 'done' || heldBytes > MOST_KEPT_BYTES;
      if (reply.kind === 'done') resolve(reply.result);
      else reject(reply.kind === 'refused' ? new WeightsmithError(reply.code, reply.message) : reply.error);
    }
    if (batch.length === 0) thread.given.shift();
    this.#handOut(thread);
    if (thread.given.length === 0) thread.worker.unref();
  }

  /** A replacement thread would lack the dead one's state, so one death ends the pool. */
  #fail(cause: unknown): void {
    for (const thread of this.#threads) thread.isSpent = true;
    if (this.#stopped) return;
    this.#failure = addressSpaceError(cause) ?? threadFailure(cause);
    void this.close();
  }

  async #stop({ keepsThreads }: { keepsThreads: boolean }): Promise<void> {
    const unfinished = [...this.#threads.flatMap(({ given }) => given.splice(0).flat()), ...this.#waiting.splice(0)];
    for (const { reject } of unfinished) reject(this.#failure ?? interrupted());
    const stopThread = async (thread: Thread<Task, Result>): Promise<void> => {
      const { worker } = thread;
      worker.ref();
      // A thread that is ended while it imports leaves the files of its modules open.
      await thread.loaded;
      thread.stopListening();
      if (!keepsThreads || thread.isSpent || !keepThread(worker, this.#module)) await worker.terminate();
    };
    await Promise.all(this.#threads.map(stopThread));
  }
}

/** Runs one task off the main thread, for work whose heap may grow large: the thread then ends, and gives that back. */
export async function runInOwnThread<Task, Result>(
  workerModule: URL,
  task: Task,
  transfer: readonly ArrayBuffer[],
  signal: AbortSignal | undefined,
): Promise<Result> {
  throwIfAborted(signal);
  const pool = new Pool<Task, Result>(workerModule, 1);
  const stop = (): void => void pool.close();
  signal?.addEventListener('abort', stop);
  try {
    const result = await pool.run(task, transfer);
    await pool.release();
    // A thread that was idle may answer before the event loop has turned, and an abort is heard only when it does.
    await setImmediate();
    throwIfAborted(signal);
    return result;
  } finally {
    signal?.removeEventListener('abort', stop);
    await pool.close();
  }
}
