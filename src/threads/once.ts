import { setImmediate } from 'node:timers/promises';
import { throwIfAborted } from '../errors.js';
import { Pool } from './pool.js';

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
