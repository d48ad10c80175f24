import { throwIfAborted } from '../errors.js';
import { Pool } from './pool.js';

/** Runs one task in a thread of its own, since a heap that has held much shrinks only when its thread ends. */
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
    return await pool.run(task, transfer);
  } finally {
    signal?.removeEventListener('abort', stop);
    await pool.close();
  }
}
