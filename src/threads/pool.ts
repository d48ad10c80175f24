import { Piscina } from 'piscina';
import { interrupted, WeightsmithError } from '../errors.js';
import type { Reply } from './serve.js';

/** One running and one waiting, so that a thread does not idle while its reply is handled. */
const TASKS_PER_THREAD = 2;

/**
 * Worker threads that run a module whose default export was made by `serve`.
 * With one thread, tasks run in the order given and share that module's state.
 */
export class Pool<Task, Result> {
  readonly #threads: Piscina<Task, Reply<Result>>;
  #stopped: Promise<void> | undefined;
  #failure: WeightsmithError | undefined;

  constructor(workerModule: URL, threads: number) {
    this.#threads = new Piscina({
      filename: workerModule.href,
      minThreads: threads,
      maxThreads: threads,
      concurrentTasksPerWorker: TASKS_PER_THREAD,
      stricterFIFO: true,
      // Flags such as --input-type stop a worker that inherits them.
      execArgv: [],
      // Otherwise an idle thread blocks its own event loop.
      atomics: 'disabled',
      recordTiming: false,
      // Left alone, each thread's nursery grows to 48 MB over a long job.
      resourceLimits: { maxYoungGenerationSizeMb: 1 },
    });
    this.#threads.on('error', (error: unknown) => this.#fail(error));
  }

  /** Buffers in `transfer` move to the thread instead of being copied. */
  async run(task: Task, transfer: readonly ArrayBuffer[] = []): Promise<Result> {
    if (this.#stopped) throw this.#failure ?? interrupted();
    const reply = await this.#threads.run(task, { transferList: [...transfer] }).catch((error: unknown) => {
      this.#fail(error);
      throw this.#failure ?? interrupted();
    });
    if (reply.kind === 'refused') throw new WeightsmithError(reply.code, reply.message);
    if (reply.kind === 'threw') throw reply.error;
    return reply.result;
  }

  /** Resolves once every thread has stopped. Unfinished tasks are rejected as `interrupted`. */
  close(): Promise<void> {
    this.#stopped ??= this.#threads.destroy();
    return this.#stopped;
  }

  /** A replacement thread would lack the dead one's state, so one death ends the pool. */
  #fail(cause: unknown): void {
    if (this.#stopped) return;
    const detail = cause instanceof Error ? cause.message : String(cause);
    const message = `A worker thread stopped unexpectedly (${detail}). If memory ran out, free some or use fewer --threads.`;
    this.#failure = new WeightsmithError('io-failed', message, { cause });
    this.#stopped = this.#threads.destroy();
  }
}
