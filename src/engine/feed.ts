import { byteLength } from '../encodings/registry.js';
import { throwIfAborted } from '../errors.js';
import type { Source } from '../io/source.js';
import type { Unit } from '../plan/units.js';
import { Pool } from '../threads/pool.js';
import type { Resources } from './resources.js';
import { Ring } from './ring.js';
import type { Destination, Input, Task } from './task.js';

export interface Progress {
  /** Source bytes. */
  readonly doneBytes: number;
  readonly totalBytes: number;
}

export interface FeedOptions {
  readonly signal?: AbortSignal;
  readonly onProgress?: (progress: Progress) => void;
}

/** A unit with all that a worker needs for it. */
export interface Work<Result> {
  readonly source: Source;
  readonly dtype: string;
  readonly unit: Unit;
  readonly destination?: Destination;
  readonly readImportance?: () => Promise<Float32Array>;
  /** Called in the order of the work, whichever unit ends first, so that sums and errors are the same on every run. */
  finish(result: Result): void;
}

/** Called once all the work before it has finished. */
export type Milestone = () => void;

interface Started<Result> {
  readonly work: Work<Result>;
  readonly result: Promise<Result>;
  readonly milestones: Milestone[];
}

const UNITS_PER_THREAD = 6;
const RANGES_IN_FLIGHT = 16;

const bytesOf = ({ dtype, unit }: Work<unknown>): number => byteLength(dtype, unit.run.values);

/** Keeps the workers and the network busy with a bounded window of units. */
class Feed<Result> {
  readonly pool: Pool<Task, Result>;
  readonly #resources: Resources;
  readonly #options: FeedOptions;
  readonly #ring: Ring;
  readonly #window: Started<Result>[] = [];
  #doneBytes = 0;

  constructor(resources: Resources, options: FeedOptions) {
    this.pool = new Pool(new URL('./worker.js', import.meta.url), resources.threads);
    this.#resources = resources;
    this.#options = options;
    this.#ring = new Ring(resources.downloadBytes);
  }

  async run(allWork: Iterable<Work<Result> | Milestone>): Promise<void> {
    const depth = Math.max(RANGES_IN_FLIGHT, UNITS_PER_THREAD * this.#resources.threads);
    this.#report();
    for (const work of allWork) {
      if (typeof work === 'function') {
        this.#schedule(work);
        continue;
      }
      if (this.#window.length === depth) await this.#finishOldest();
      const result = this.#start(work, await this.#inputFor(work));
      // A failure is reported when its turn comes.
      result.catch(() => {});
      this.#window.push({ work, result, milestones: [] });
    }
    while (this.#window.length > 0) await this.#finishOldest();
  }

  #schedule(milestone: Milestone): void {
    const newest = this.#window.at(-1);
    if (newest) newest.milestones.push(milestone);
    else milestone();
  }

  async #inputFor(work: Work<Result>): Promise<Input> {
    const { descriptor, location } = work.source;
    if (descriptor !== undefined) return { file: { descriptor, location }, offset: work.unit.run.offset };
    for (;;) {
      const fetched = this.#ring.lend(bytesOf(work));
      if (fetched) return { fetched };
      await this.#finishOldest();
    }
  }

  async #start({ source, dtype, unit, destination, readImportance }: Work<Result>, input: Input): Promise<Result> {
    const fetching = 'fetched' in input ? source.read(unit.run.offset, input.fetched) : undefined;
    const [importance] = await Promise.all([readImportance?.(), fetching]);
    return this.pool.run({ input, dtype, rows: unit.rows, columns: unit.columns, destination, importance });
  }

  async #finishOldest(): Promise<void> {
    const { work, result, milestones } = this.#window.shift() as Started<Result>;
    work.finish(await result);
    for (const milestone of milestones) milestone();
    if (work.source.descriptor === undefined) this.#ring.giveBackOldest();
    this.#doneBytes += bytesOf(work);
    this.#report();
  }

  #report(): void {
    this.#options.onProgress?.({ doneBytes: this.#doneBytes, totalBytes: this.#resources.totalBytes });
    throwIfAborted(this.#options.signal);
  }
}

/** Runs the work on worker threads. However it ends, every thread has stopped by then. */
export async function feedWorkers<Result>(
  allWork: Iterable<Work<Result> | Milestone>,
  resources: Resources,
  options: FeedOptions,
): Promise<void> {
  const feed = new Feed<Result>(resources, options);
  try {
    await feed.run(allWork);
  } finally {
    await feed.pool.close();
  }
}
