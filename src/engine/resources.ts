// Decides how many threads a job gets, and how much memory its downloads, within the limits of the user and the system.
import os from 'node:os';
import { WeightsmithError } from '../errors.js';
import { openFileLimit } from '../io/descriptor.js';
import { sourceBytes, UNIT_BYTES, type Unit, unitsOf } from '../plan/units.js';
import { byteLength } from '../tensor/encoding.js';
import type { View } from '../tensor/view.js';
import { formatBytes } from '../text/phrases.js';
import { ADDRESS_SPACE_LIMIT, workersThatFit } from '../threads/address-space.js';
import { rowsPerSlice } from './slices.js';
import type { Sources } from './spills.js';

export interface ResourceLimits {
  /** Worker threads. By default, one for each core, as far as a container's memory has room. */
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
const WORKER_BYTES = 16 * MIB;
/** For a thread that downloads: the HTTP client, and the received pieces that await the garbage collector. */
const NETWORK_BYTES = 96 * MIB;
const DOWNLOAD_BYTES = 64 * MIB;
/** A unit stays in the ring while it is encoded, and the next must be on its way. */
const DOWNLOAD_BYTES_PER_THREAD = 2 * UNIT_BYTES;
/** Receiving this much takes less time than starting a thread for it. */
const SMALL_DOWNLOAD_BYTES = 64 * MIB;
const WORKERS_PER_DOWNLOAD_THREAD = 16;
/** A packing may hold its operands as f32 besides, and a single row is encoded and decoded again in one piece. */
const MOST_FLOAT_BUFFERS = 3;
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

/** What a worker holds of a unit: as it is stored, as it is converted, and as f32. */
function bufferBytes({ dtype, shuffle, transposed }: View, unit: Unit, inSlices: boolean): number {
  const values = inSlices && !transposed ? rowsPerSlice(unit, shuffle) * unit.columns : unit.extent.values;
  const floatBuffers = unit.extent.packed || (inSlices && unit.rows === 1) ? MOST_FLOAT_BUFFERS : 1;
  return 2 * byteLength(dtype, values) + floatBuffers * byteLength('F32', values);
}

/** Decides how many threads these views get. The output does not depend on it. Workers that write work `inSlices`. */
export function resourcesFor(
  views: readonly View[],
  isRemote: boolean,
  limits: ResourceLimits,
  { inSlices = false } = {},
): Resources {
  let units = 0;
  let totalBytes = 0;
  let largestRead = 0;
  let largestBuffers = 0;
  for (const view of views) {
    for (const unit of unitsOf(view)) {
      units++;
      totalBytes += sourceBytes(unit.extent, view.dtype);
      largestRead = Math.max(largestRead, byteLength(view.dtype, unit.extent.values));
      largestBuffers = Math.max(largestBuffers, bufferBytes(view, unit, inSlices));
    }
  }
  const leastDownloadBytes = Math.max(DOWNLOAD_BYTES, 2 * largestRead);
  const fixed = PROCESS_BYTES + (isRemote ? NETWORK_BYTES + leastDownloadBytes : 0);
  const networkShare = DOWNLOAD_BYTES_PER_THREAD + NETWORK_BYTES / WORKERS_PER_DOWNLOAD_THREAD;
  const perThread = WORKER_BYTES + largestBuffers + (isRemote ? networkShare : 0);
  const threadsWithin = (memory: number): number => Math.floor((memory - fixed) / perThread);
  const affordable = threadsWithin(limits.memory ?? Infinity);
  if (affordable < 1) {
    const least = `${Math.ceil((fixed + perThread) / MIB)}MiB`;
    const message = `--memory ${formatBytes(limits.memory ?? 0)} is too little for this job. Allow at least ${least}.`;
    throw new WeightsmithError('usage', message);
  }
  // A container sees all of its host's cores, and is killed if it starts more threads than its memory holds.
  const contained = Math.max(1, threadsWithin(process.constrainedMemory() || Infinity));
  const wanted = limits.threads ?? Math.min(os.availableParallelism(), contained);
  const threads = Math.min(wanted, affordable, threadsAllowed(), Math.max(units, 1));
  const downloadBytes = isRemote ? Math.max(leastDownloadBytes, threads * DOWNLOAD_BYTES_PER_THREAD) : 0;
  return {
    threads,
    totalBytes,
    downloadBytes,
    downloadThreads: isRemote ? downloadThreadsFor(threads, totalBytes) : 0,
  };
}
