// The scheduler: hands work to a pool in order, fetches what is remote ahead of it, and finishes it in the same order.

import { throwIfAborted } from '../errors.js';
import type { Source } from '../io/source.js';
import type { Reachable } from '../tensor/load-values.js';
import { Pool } from '../threads/pool.js';
import type { Input } from './load-unit.js';
import type { Resources } from './resources.js';
import type { LoadedExtent, Spills } from './spills.js';
export interface Progress {
  /** Source bytes. */
  readonly doneBytes: number;
  readonly totalBytes: number;
  /** In a run that carries on from another: how many of the bytes done are that one's. */
  readonly keptBytes?: number;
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
  /**
   * Called in the order of the work, whichever task ends first, so that sums and errors are the same on every run.
   * `fetched` has the bytes of each remote read, until this returns.
   */
  finish(result: Result, fetched: readonly (Uint8Array | undefined)[]): void;
}

/** The work for one kind of worker. */
interface Workload<Task, Result> {
  readonly workerModule: URL;
  readonly work: Iterable<Work<Task, Result>>;
  /** Needed where the work has `loaded` extents. */
  readonly spills?: Spills;
  /** Set where tasks hold shared memory of their own, so that no thread outlives the work with it. */
  readonly sharesMemory?: boolean;
}

interface Started<Task, Result> {
  readonly work: Work<Task, Result>;
  readonly inputs: readonly Input[];
  readonly result: Promise<Result>;
}

const UNITS_PER_THREAD = 6;
const FEWEST_UNITS = 16;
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

/** Keeps the workers and the network busy with a bounded window of tasks. */
class Feed<Task, Result> {
  readonly pool: Pool<Task, Result>;
  readonly #workload: Workload<Task, Result>;
  readonly #resources: Resources;
  readonly #options: FeedOptions;
  readonly #ring: Ring;
  readonly #window: Started<Task, Result>[] = [];
  #doneBytes = 0;

  constructor(workload: Workload<Task, Result>, resources: Resources, options: FeedOptions) {
    this.pool = new Pool(workload.workerModule, resources.threads);
    this.#workload = workload;
    this.#resources = resources;
    this.#options = options;
    this.#ring = new Ring(resources.downloadBytes);
  }

  async run(): Promise<void> {
    const { downloadBytes, threads } = this.#resources;
    const depth = Math.max(downloadBytes > 0 ? RANGES_IN_FLIGHT : FEWEST_UNITS, UNITS_PER_THREAD * threads);
    this.#report();
    for (const work of this.#workload.work) {
      if (this.#window.length === depth) await this.#finishOldest();
      const inputs: Input[] = [];
      for (const read of work.reads) inputs.push(await this.#inputFor(read));
      const result = this.#start(work, inputs);
      // A failure is reported when its turn comes.
      result.catch(() => {});
      this.#window.push({ work, inputs, result });
    }
    while (this.#window.length > 0) await this.#finishOldest();
  }

  async #inputFor({ source: { descriptor, location }, offset, bytes }: Read): Promise<Input> {
    if (descriptor !== undefined) return { kind: 'file', file: { descriptor, location }, offset };
    for (;;) {
      const fetched = this.#ring.lend(bytes);
      if (fetched) return { kind: 'fetched', fetched };
      await this.#finishOldest();
    }
  }

  async #start(work: Work<Task, Result>, inputs: readonly Input[]): Promise<Result> {
    const { reads, loaded, known } = work;
    if (known !== undefined) return known;
    const fetching = fetchedOf(inputs).map(
      (bytes, index) => bytes && reads[index]?.source.read(reads[index].offset, bytes),
    );
    const reaching = Promise.all(loaded.map((extent) => this.#workload.spills?.reach(extent) ?? []));
    const [task] = await Promise.all([reaching.then((reachable) => work.task(inputs, reachable.flat())), ...fetching]);
    return this.pool.run(task);
  }

  async #finishOldest(): Promise<void> {
    const { work, inputs, result } = this.#window.shift() as Started<Task, Result>;
    work.finish(await result, fetchedOf(inputs));
    for (const { source } of work.reads) {
      if (source.descriptor === undefined) this.#ring.giveBackOldest();
    }
    for (const extent of work.loaded) this.#workload.spills?.finished(extent);
    this.#doneBytes += work.bytes;
    this.#report();
  }

  #report(): void {
    this.#options.onProgress?.({ doneBytes: this.#doneBytes, totalBytes: this.#resources.totalBytes });
    throwIfAborted(this.#options.signal);
  }
}

/** Runs the work on worker threads. However it ends, none of them is still at work by then. */
export async function feedWorkers<Task, Result>(
  workload: Workload<Task, Result>,
  resources: Resources,
  options: FeedOptions,
): Promise<void> {
  const feed = new Feed(workload, resources, options);
  try {
    await feed.run();
    // Fetched bytes lie in shared memory too.
    if (resources.downloadBytes === 0 && !workload.sharesMemory) await feed.pool.release();
  } finally {
    await feed.pool.close();
    workload.spills?.close();
  }
}
