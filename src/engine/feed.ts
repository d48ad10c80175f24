import { partLengths } from '../encodings/registry.js';
import { throwIfAborted } from '../errors.js';
import type { Source } from '../io/source.js';
import type { Unit } from '../plan/units.js';
import { placesOf } from '../plan/view.js';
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

/** Source files, by name. */
export type Sources = ReadonlyMap<string, Source>;

export interface Read {
  readonly source: Source;
  readonly offset: number;
  readonly bytes: number;
}

/** A unit with all that a worker needs for it. */
export interface Work<Result> {
  readonly reads: readonly Read[];
  readonly dtype: string;
  readonly unit: Unit;
  readonly destination?: Destination;
  readonly readImportance?: () => Promise<Float32Array>;
  /**
   * Called in the order of the work, whichever unit ends first, so that sums and errors are the same on every run.
   * `fetched` has the bytes of each remote read, until this returns.
   */
  finish(result: Result, fetched: readonly (Uint8Array | undefined)[]): void;
}

interface Started<Result> {
  readonly work: Work<Result>;
  readonly inputs: readonly Input[];
  readonly result: Promise<Result>;
}

/** One for each part of the unit's encoding. */
export function readsOf(sources: Sources, dtype: string, { run }: Unit): Read[] {
  const lengths = partLengths(dtype, run.values);
  return placesOf(run).map(({ file, offset }, part) => ({
    source: sources.get(file) as Source,
    offset,
    bytes: lengths[part] ?? 0,
  }));
}

const UNITS_PER_THREAD = 6;
const RANGES_IN_FLIGHT = 16;

const fetchedOf = (inputs: readonly Input[]): (Uint8Array | undefined)[] =>
  inputs.map((input) => ('fetched' in input ? input.fetched : undefined));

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

  async run(allWork: Iterable<Work<Result>>): Promise<void> {
    const depth = Math.max(RANGES_IN_FLIGHT, UNITS_PER_THREAD * this.#resources.threads);
    this.#report();
    for (const work of allWork) {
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
    if (descriptor !== undefined) return { file: { descriptor, location }, offset };
    for (;;) {
      const fetched = this.#ring.lend(bytes);
      if (fetched) return { fetched };
      await this.#finishOldest();
    }
  }

  async #start(
    { reads, dtype, unit, destination, readImportance }: Work<Result>,
    inputs: readonly Input[],
  ): Promise<Result> {
    const fetching = fetchedOf(inputs).map(
      (bytes, index) => bytes && reads[index]?.source.read(reads[index].offset, bytes),
    );
    const [importance] = await Promise.all([readImportance?.(), ...fetching]);
    return this.pool.run({ inputs, dtype, rows: unit.rows, columns: unit.columns, destination, importance });
  }

  async #finishOldest(): Promise<void> {
    const { work, inputs, result } = this.#window.shift() as Started<Result>;
    work.finish(await result, fetchedOf(inputs));
    for (const { source, bytes } of work.reads) {
      if (source.descriptor === undefined) this.#ring.giveBackOldest();
      this.#doneBytes += bytes;
    }
    this.#report();
  }

  #report(): void {
    this.#options.onProgress?.({ doneBytes: this.#doneBytes, totalBytes: this.#resources.totalBytes });
    throwIfAborted(this.#options.signal);
  }
}

/** Runs the work on worker threads. However it ends, every thread has stopped by then. */
export async function feedWorkers<Result>(
  allWork: Iterable<Work<Result>>,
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
