// The scheduler: hands work to a pool in order, fetches what is remote ahead of it, and finishes it in the same order.

import { throwIfAborted } from '../errors.js';
import type { Downloaders } from '../io/download.js';
import { readRange, type Source } from '../io/source.js';
import { importanceSpan, sourceBytes, type Unit, type Weighted } from '../plan/units.js';
import { byteLength, rowLength } from '../tensor/encoding.js';
import type { Reachable } from '../tensor/load-values.js';
import { spansOf } from '../tensor/values.js';
import type { View } from '../tensor/view.js';
import { Pool, TASKS_FOR_FULL_BATCHES } from '../threads/pool.js';
import type { Input, StoredUnit } from './load-unit.js';
import type { Resources } from './resources.js';
import { type LoadedExtent, type Sources, Spills } from './spills.js';
export interface Progress {
  /** Source bytes. */
  readonly doneBytes: number;
  readonly totalBytes: number;
  /** In a run that carries on from another: how many of the bytes done are that one's. */
  readonly keptBytes?: number;
  /** Set while llama.cpp runs a model, and says what for. The bytes are then those of the text. */
  readonly activity?: string;
}

export interface FeedOptions {
  readonly signal?: AbortSignal;
  readonly onProgress?: (progress: Progress) => void;
}

export interface Read {
  readonly source: Source;
  readonly offset: number;
  readonly bytes: number;
}

/** One task, with all that a worker needs for it. */
export interface Work<Task, Result> {
  /** Each is read in one piece, and becomes an input. */
  readonly reads: readonly Read[];
  /** Extents that the worker loads by itself. */
  readonly loaded: readonly LoadedExtent[];
  /** What it counts for in the progress. */
  readonly bytes: number;
  /** Set where an earlier run has done it. No worker is asked. */
  readonly known?: Result;
  task(inputs: readonly Input[], reachable: readonly Reachable[]): Task | Promise<Task>;
  /** Hears the result as soon as there is one, for later tasks that wait on it. */
  arrived?(result: Result): void;
  /**
   * Called in the order of the work, whichever task ends first, so that sums and errors are the same on every run.
   * `fetched` has the bytes of each remote read, until this returns or the promise that it gives has resolved.
   */
  finish(result: Result, fetched: readonly (Uint8Array | undefined)[]): unknown;
}

/** The work for one kind of worker. */
interface Workload<Task, Result> {
  readonly work: Iterable<Work<Task, Result>>;
  /** Needed where the work has `loaded` extents. */
  readonly spills?: Spills;
}

/** Fewer than for local work, since each holds memory or a temporary file. */
const REMOTE_UNITS_PER_THREAD = 6;
/** For small tensors, of which a round trip must bring many. Large ones fill the ring first. */
const RANGES_IN_FLIGHT = 64;

/** Shared memory that is lent out and given back in the same order, so that downloads leave no garbage. */
export class Ring {
  readonly #memory: SharedArrayBuffer;
  readonly #lent: Uint8Array[] = [];

  constructor(capacity: number) {
    this.#memory = new SharedArrayBuffer(capacity);
  }

  /** Undefined until enough has been given back. */
  lend(length: number): Uint8Array | undefined {
    const start = this.#findRoom(length);
    if (start === undefined) return undefined;
    const bytes = new Uint8Array(this.#memory, start, length);
    this.#lent.push(bytes);
    return bytes;
  }

  giveBackOldest(): void {
    this.#lent.shift();
  }

  #findRoom(length: number): number | undefined {
    const oldest = this.#lent[0];
    const newest = this.#lent.at(-1);
    if (!oldest || !newest) return 0;
    const end = newest.byteOffset + newest.length;
    const hasWrapped = newest.byteOffset < oldest.byteOffset;
    if (hasWrapped) return end + length <= oldest.byteOffset ? end : undefined;
    if (end + length <= this.#memory.byteLength) return end;
    return length <= oldest.byteOffset ? 0 : undefined;
  }
}

const fetchedOf = (inputs: readonly Input[]): (Uint8Array | undefined)[] =>
  inputs.map((input) => (input.kind === 'fetched' ? input.fetched : undefined));

async function startDownloaders(threads: number): Promise<Downloaders> {
  // Loaded late, so that a local job does not pay for it.
  const { DownloadThreads } = await import('../io/http/download-threads.js');
  return new DownloadThreads(threads);
}

/** Keeps a pool and the network busy with a bounded window of tasks. A failure closes the pool. */
export async function feedPool<Task, Result>(
  pool: Pool<Task, Result>,
  { work: allWork, spills }: Workload<Task, Result>,
  { threads, totalBytes, downloadBytes, downloadThreads }: Resources,
  { signal, onProgress }: FeedOptions,
): Promise<void> {
  const downloaders = downloadThreads > 0 ? await startDownloaders(downloadThreads) : undefined;
  const isRemote = downloadBytes > 0 || downloaders !== undefined;
  const ring = new Ring(downloadBytes);
  const depth = isRemote
    ? Math.max(RANGES_IN_FLIGHT, REMOTE_UNITS_PER_THREAD * threads)
    : TASKS_FOR_FULL_BATCHES * threads;
  const window: { work: Work<Task, Result>; inputs: Input[]; result: Promise<Result> }[] = [];
  /** For each of the ring's oldest loans, whose work is finished: what may still be reading it. */
  const lastReaders: Promise<unknown>[] = [];
  let doneBytes = 0;

  function report(): void {
    onProgress?.({ doneBytes, totalBytes });
    throwIfAborted(signal);
  }

  async function inputFor({ source: { descriptor, location }, offset, bytes }: Read): Promise<Input> {
    if (descriptor !== undefined) return { kind: 'file', file: { descriptor, location }, offset };
    for (;;) {
      const fetched = ring.lend(bytes);
      if (fetched) return { kind: 'fetched', fetched };
      await (lastReaders.length > 0 ? takeBackOldest() : finishOldest());
    }
  }

  async function takeBackOldest(): Promise<void> {
    await lastReaders.shift();
    ring.giveBackOldest();
  }

  async function start(work: Work<Task, Result>, inputs: readonly Input[]): Promise<Result> {
    if (work.known !== undefined) return work.known;
    const fetched = fetchedOf(inputs);
    const fetching = work.reads.map(
      ({ source, offset }, at) => fetched[at] && source.read(offset, fetched[at], downloaders),
    );
    const reaching = Promise.all(work.loaded.map((extent) => spills?.reach(extent, downloaders) ?? []));
    const [task] = await Promise.all([reaching.then((reachable) => work.task(inputs, reachable.flat())), ...fetching]);
    const result = await pool.run(task);
    work.arrived?.(result);
    return result;
  }

  async function finishOldest(): Promise<void> {
    const { work, inputs, result } = window.shift() as (typeof window)[number];
    const reading = Promise.resolve(work.finish(await result, fetchedOf(inputs)));
    // A failure is reported when the loan is taken back.
    reading.catch(() => {});
    for (const { kind } of inputs) if (kind === 'fetched') lastReaders.push(reading);
    for (const extent of work.loaded) spills?.finished(extent);
    doneBytes += work.bytes;
    report();
  }

  try {
    report();
    for (const work of allWork) {
      if (window.length === depth) await finishOldest();
      while (lastReaders.length > depth) await takeBackOldest();
      const inputs: Input[] = [];
      for (const read of work.reads) inputs.push(await inputFor(read));
      const result = start(work, inputs);
      // A failure is reported when its turn comes.
      result.catch(() => {});
      window.push({ work, inputs, result });
    }
    while (window.length > 0) await finishOldest();
    await Promise.all(lastReaders);
  } catch (error) {
    await pool.close();
    throw error;
  } finally {
    await downloaders?.close();
    await spills?.close();
  }
}

/** Feeds a pool of its own. However it ends, no thread is still at work. */
export async function feedWorkers<Task, Result>(
  workload: Workload<Task, Result> & { readonly workerModule: URL },
  resources: Resources,
  options: FeedOptions,
): Promise<void> {
  const pool = new Pool<Task, Result>(workload.workerModule, resources.threads);
  try {
    await feedPool(pool, workload, resources, options);
    // Fetched bytes lie in shared memory, which a thread that is kept would hold on to.
    if (resources.downloadBytes === 0) await pool.release();
  } finally {
    await pool.close();
  }
}

interface UnitJob<Task, Result> extends Pick<Work<Task, Result>, 'finish'> {
  readonly readImportance?: () => Promise<Float32Array>;
  task(unit: StoredUnit): Task | Promise<Task>;
}

/**
 * Reads the importances of the columns that a unit encodes: a whole row, or its share of a transposed or very long one.
 * They are read unit by unit, since those of a large mixture of experts take a gigabyte.
 */
export function importanceReader(
  file: Source | undefined,
  tensor: Weighted,
  unit: Unit,
): (() => Promise<Float32Array>) | undefined {
  const { importance, view } = tensor;
  if (!file || !importance) return undefined;
  const { offset, divisors, moved } = importance;
  const matrix = Math.floor(unit.start / importanceSpan(tensor));
  const divisor = Math.fround(divisors[matrix] ?? 0);
  const first = unit.start % rowLength(view.shape);
  const count = view.transposed ? unit.rows : unit.columns;

  const readSums = async (start: number, length: number): Promise<Float32Array> =>
    new Float32Array((await readRange(file, offset + byteLength('F32', start), byteLength('F32', length))).buffer);

  async function ownSums(): Promise<Float32Array> {
    if (!moved) return readSums(matrix * rowLength(view.shape) + first, count);
    const stored = await readSums(matrix * moved.rowLength, moved.rowLength);
    return Float32Array.from(moved.places.slice(first, first + count), (place) => stored[place] as number);
  }
  return async () => (await ownSums()).map((sum) => (divisor > 0 ? sum / divisor : 1));
}

export function unitWork<Task, Result>(
  sources: Sources,
  dtype: string,
  { extent, rows, columns }: Unit,
  { readImportance, task, finish }: UnitJob<Task, Result>,
): Work<Task, Result> {
  const spans = extent.packed ? [] : spansOf(extent, dtype);
  return {
    reads: spans.map(({ file, offset, bytes }) => ({ source: sources.get(file) as Source, offset, bytes })),
    loaded: extent.packed ? [{ extent, dtype }] : [],
    bytes: sourceBytes(extent, dtype),
    task: async (inputs, reachable) =>
      task({ inputs, extent, reachable, dtype, rows, columns, importance: await readImportance?.() }),
    finish,
  };
}

/** For work that is made of the units of `views`. */
export function spillsFor(sources: Sources, views: readonly View[]): Spills {
  const packed = views.flatMap(({ dtype, extents }) =>
    extents.filter((extent) => extent.packed).map((extent) => ({ extent, dtype })),
  );
  return new Spills(sources, packed);
}
