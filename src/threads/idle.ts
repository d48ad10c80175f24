// Starts threads, and keeps a few that a pool has finished with. Starting one costs more than all the work of a small job.
import { SHARE_ENV, Worker } from 'node:worker_threads';
import { ADDRESS_SPACE_LIMIT, THREAD_LIMITS } from './address-space.js';

/** A thread's WebAssembly memories keep their address space, so under `ulimit -v` none is kept. */
const MOST_IDLE_THREADS = ADDRESS_SPACE_LIMIT === undefined ? 4 : 0;
const IDLE_MILLISECONDS = 3000;

interface IdleThread {
  /** The worker module that it served last. */
  readonly module: string;
  readonly timer: NodeJS.Timeout;
}

const idle = new Map<Worker, IdleThread>();
const ending = new Set<Promise<unknown>>();

function forget(worker: Worker): void {
  clearTimeout(idle.get(worker)?.timer);
  idle.delete(worker);
}

function startThread(): Worker {
  const worker = new Worker(new URL('./thread.js', import.meta.url), {
    // Flags such as --input-type stop a worker that inherits them.
    execArgv: [],
    // A kept thread must see a later job's WEIGHTSMITH_KERNELS.
    env: SHARE_ENV,
    // Left alone, each thread's nursery grows to 48 MB over a long job.
    resourceLimits: { maxYoungGenerationSizeMb: 1, ...THREAD_LIMITS },
  });
  return worker.on('error', () => forget(worker)).on('exit', () => forget(worker));
}

function endIdleThread(worker: Worker): void {
  forget(worker);
  const ended: Promise<unknown> = worker.terminate().then(() => ending.delete(ended));
  ending.add(ended);
}

/** An idle thread, if possible one that has `module` loaded, or else a new one. */
export function takeThread(module: string): Worker {
  const workers = [...idle.keys()];
  const worker = workers.find((each) => idle.get(each)?.module === module) ?? workers[0];
  if (!worker) return startThread();
  forget(worker);
  return worker;
}

/** False if there is no room for it. An idle thread never keeps the process alive. */
export function keepThread(worker: Worker, module: string): boolean {
  if (idle.size >= MOST_IDLE_THREADS) return false;
  worker.unref();
  idle.set(worker, { module, timer: setTimeout(endIdleThread, IDLE_MILLISECONDS, worker).unref() });
  return true;
}

/** Resolves once no thread is left but those that pools are using. */
export async function endIdleThreads(): Promise<void> {
  for (const worker of [...idle.keys()]) endIdleThread(worker);
  await Promise.all(ending);
}
