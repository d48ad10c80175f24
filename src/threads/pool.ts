import { Worker } from 'node:worker_threads';
import { interrupted, WeightsmithError } from '../errors.js';
import { addressSpaceError, THREAD_LIMITS } from './address-space.js';
import type { Reply } from './serve.js';

/** One running and one waiting, so that a thread does not idle while its reply is handled. */
const TASKS_PER_THREAD = 2;

interface Pending<Task, Result> {
  readonly task: Task;
  readonly transfer: readonly ArrayBuffer[];
  resolve(result: Result): void;
  reject(error: unknown): void;
}

interface Thread<Task, Result> {
  readonly worker: Worker;
  /** Resolves once it has imported its modules, or has died. */
  readonly loaded: Promise<unknown>;
  /** In the order of its replies. */
  readonly given: Pending<Task, Result>[];
}

function threadFailure(cause: unknown): WeightsmithError {
  const detail = cause instanceof Error ? cause.message : String(cause);
  const message = /\bE[MN]FILE\b/.test(detail)
    ? 'A worker thread cannot start: too many files are open. Raise `ulimit -n`, or use fewer --threads.'
    : `A worker thread stopped unexpectedly (${detail}). If memory ran out, free some or use fewer --threads.`;
  return new WeightsmithError('io-failed', message, { cause });
}

/** A thread that is ended while it imports leaves the files of its modules open. */
async function stopThread({ worker, loaded }: Pick<Thread<unknown, unknown>, 'worker' | 'loaded'>): Promise<void> {
  worker.ref();
  await loaded;
  await worker.terminate();
}

/**
 * Worker threads that run a module whose default export was made by `serve`.
 * With one thread, tasks run in the order given and share that module's state.
 */
export class Pool<Task, Result> {
  readonly #threads: Thread<Task, Result>[] = [];
  readonly #waiting: Pending<Task, Result>[] = [];
  #stopped: Promise<void> | undefined;
  #failure: WeightsmithError | undefined;

  constructor(workerModule: URL, threads: number) {
    try {
      while (this.#threads.length < threads) this.#threads.push(this.#startThread(workerModule));
    } catch (error) {
      this.#fail(error);
    }
  }

  /** Buffers in `transfer` move to the thread instead of being copied. */
  run(task: Task, transfer: readonly ArrayBuffer[] = []): Promise<Result> {
    if (this.#stopped) return Promise.reject(this.#failure ?? interrupted());
    return new Promise((resolve, reject) => {
      this.#waiting.push({ task, transfer, resolve, reject });
      this.#handOut(this.#threads.reduce((a, b) => (b.given.length < a.given.length ? b : a)));
    });
  }

  /** Resolves once every thread has stopped. Unfinished tasks are rejected as `interrupted`. */
  close(): Promise<void> {
    this.#stopped ??= this.#stop();
    return this.#stopped;
  }

  #startThread(workerModule: URL): Thread<Task, Result> {
    const worker = new Worker(new URL('./thread.js', import.meta.url), {
      workerData: workerModule.href,
      // Flags such as --input-type stop a worker that inherits them.
      execArgv: [],
      // Left alone, each thread's nursery grows to 48 MB over a long job.
      resourceLimits: { maxYoungGenerationSizeMb: 1, ...THREAD_LIMITS },
    });
    const loaded = new Promise((resolve) => worker.once('message', resolve).once('exit', resolve));
    const thread: Thread<Task, Result> = { worker, loaded, given: [] };
    worker.on('message', (reply: Reply<Result> | 'loaded') => {
      if (reply !== 'loaded') this.#settle(thread, reply);
    });
    worker.on('messageerror', (error) => this.#fail(error));
    worker.on('error', (error) => this.#fail(error));
    worker.on('exit', (code) => this.#fail(new Error(`it exited with code ${code}`)));
    // Only a thread that has a task keeps the process alive.
    worker.unref();
    return thread;
  }

  #handOut({ worker, given }: Thread<Task, Result>): void {
    const next = given.length < TASKS_PER_THREAD ? this.#waiting.shift() : undefined;
    if (!next) return;
    given.push(next);
    worker.ref();
    try {
      worker.postMessage(next.task, next.transfer);
    } catch (error) {
      this.#fail(error);
    }
  }

  #settle(thread: Thread<Task, Result>, reply: Reply<Result>): void {
    const pending = thread.given.shift();
    if (!pending) return;
    this.#handOut(thread);
    if (thread.given.length === 0) thread.worker.unref();
    if (reply.kind === 'done') pending.resolve(reply.result);
    else pending.reject(reply.kind === 'refused' ? new WeightsmithError(reply.code, reply.message) : reply.error);
  }

  /** A replacement thread would lack the dead one's state, so one death ends the pool. */
  #fail(cause: unknown): void {
    if (this.#stopped) return;
    this.#failure = addressSpaceError(cause) ?? threadFailure(cause);
    this.#stopped = this.#stop();
  }

  async #stop(): Promise<void> {
    const unfinished = [...this.#threads.flatMap(({ given }) => given.splice(0)), ...this.#waiting.splice(0)];
    const error = this.#failure ?? interrupted();
    for (const { reject } of unfinished) reject(error);
    await Promise.all(this.#threads.map(stopThread));
  }
}
