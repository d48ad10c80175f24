// Decides how many threads a job gets, and how much memory its downloads, within the limits of the user and the system.
import os from 'node:os';
import { WeightsmithError } from '../errors.js';
import { openFileLimit } from '../io/descriptor.js';
import { sourceBytes, UNIT_BYTES, unitsOf } from '../plan/units.js';
import { byteLength } from '../tensor/encoding.js';
import type { View } from '../tensor/view.js';
import { formatBytes } from '../text/phrases.js';
import { ADDRESS_SPACE_LIMIT, workersThatFit } from '../threads/address-space.js';
import type { Sources } from './spills.js';

export interface ResourceLimits {
  /** Worker threads. By default, one for each core. */
  readonly threads?: number;
  /** Bytes of memory to stay within, by using fewer threads. */
  readonly memory?: number;
}

export interface Resources {
  readonly threads: number;
  /** Source bytes to read in all. */
  readonly totalBytes: number;
  /** Shared memory for ranges in flight. */
  readonly downloadBytes: number;
  /** With none, the main thread receives the bytes. */
  readonly downloadThreads: number;
}

const MIB = 2 ** 20;
const MAX_THREADS = 256;
/** Allowances, a little above what was measured: the main thread and one that hashes. */
const PROCESS_BYTES = 128 * MIB;
/** A worker before its buffers, with its share of further hashing threads. */
const WORKER_BYTES = 28 * MIB;
/** The HTTP client, and the received pieces that await the garbage collector. */
const NETWORK_BYTES = 96 * MIB;
const DOWNLOAD_BYTES = 64 * MIB;
/** A unit stays in the ring while it is encoded, and the next must be on its way. */
const DOWNLOAD_BYTES_PER_THREAD = 2 * UNIT_BYTES;
/** Receiving this much takes less time than starting a thread for it. */
const SMALL_DOWNLOAD_BYTES = 64 * MIB;
const WORKERS_PER_DOWNLOAD_THREAD = 16;
/** A packing may hold its operands as f32 besides. */
const UNPACKING_BUFFERS = 3;
/** A thread holds about four descriptors, and threads may have a quarter of all. */
const OPEN_FILES_PER_THREAD = 16;

export function checkLimits({ threads, memory }: ResourceLimits): void {
  if (threads !== undefined && !(Number.isInteger(threads) && threads >= 1 && threads <= MAX_THREADS)) {
    throw new WeightsmithError('usage', `--threads must be a whole number from 1 to ${MAX_THREADS}, not ${threads}.`);
  }
  if (memory !== undefined && !(memory > 0))
    throw new WeightsmithError('usage', `--memory must be above zero, not ${memory}.`);
}

export const hasRemote = (sources: Sources): boolean =>
  [...sources.values()].some(({ descriptor }) => descriptor === undefined);

/** How many threads the limits on address space and open files leave room for. */
export function threadsAllowed(): number {
  return Math.min(workersThatFit(), Math.ceil(openFileLimit() / OPEN_FILES_PER_THREAD));
}

/** Under `ulimit -v` there are none, since the HTTP parser of each would reserve a WebAssembly memory. */
export function downloadThreadsFor(workers: number, totalBytes: number): number {
  if (totalBytes < SMALL_DOWNLOAD_BYTES || ADDRESS_SPACE_LIMIT !== undefined) return 0;
  return Math.ceil(workers / WORKERS_PER_DOWNLOAD_THREAD);
}

/** Decides how many threads these views get. The output does not depend on it. */
export function resourcesFor(views: readonly View[], isRemote: boolean, limits: ResourceLimits): Resources {
  let units = 0;
  let totalBytes = 0;
  let largestRead = 0;
  let largestBuffers = 0;
  for (const view of views) {
    for (const { extent } of unitsOf(view)) {
      const bytes = byteLength(view.dtype, extent.values);
      units++;
      totalBytes += sourceBytes(extent, view.dtype);
      largestRead = Math.max(largestRead, bytes);
      const floatBuffers = extent.packed ? UNPACKING_BUFFERS : 1;
      largestBuffers = Math.max(largestBuffers, 2 * bytes + floatBuffers * byteLength('F32', extent.values));
    }
  }
  const leastDownloadBytes = Math.max(DOWNLOAD_BYTES, 2 * largestRead);
  const fixed = PROCESS_BYTES + (isRemote ? NETWORK_BYTES + leastDownloadBytes : 0);
  const perThread = WORKER_BYTES + largestBuffers + (isRemote ? DOWNLOAD_BYTES_PER_THREAD : 0);
  const affordable = Math.floor(((limits.memory ?? Infinity) - fixed) / perThread);
  if (affordable < 1) {
    const least = `${Math.ceil((fixed + perThread) / MIB)}MiB`;
    const message = `--memory ${formatBytes(limits.memory ?? 0)} is too little for this job. Allow at least ${least}.`;
    throw new WeightsmithError('usage', message);
  }
  const wanted = limits.threads ?? os.availableParallelism();
  const threads = Math.min(wanted, affordable, threadsAllowed(), Math.max(units, 1));
  const downloadBytes = isRemote ? Math.max(leastDownloadBytes, threads * DOWNLOAD_BYTES_PER_THREAD) : 0;
  return {
    threads,
    totalBytes,
    downloadBytes,
    downloadThreads: isRemote ? downloadThreadsFor(threads, totalBytes) : 0,
  };
}
