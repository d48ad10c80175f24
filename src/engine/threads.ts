// The workers of one run: they check what an earlier run left, write the rest, and read it all back.
import { Pool } from '../threads/pool.js';
import { type FeedOptions, feedPool, type Work } from './feed.js';
import { encodingOfItem, type Items } from './items.js';
import type { Resources } from './resources.js';
import type { Spills } from './spills.js';
import type { ChecksumTask, EngineResult, FinishedUnit, SeveralTask, WritingTask } from './worker.js';

export type WritingWork = Work<WritingTask, FinishedUnit>;

/** One pool serves a whole run, since starting a thread takes as long as converting a hundred MB. */
export class EngineThreads {
  readonly resources: Resources;
  readonly #pool: Pool<WritingTask | SeveralTask | ChecksumTask, EngineResult>;
  readonly #sharesMemory: boolean;

  constructor(items: Items, resources: Resources) {
    this.resources = resources;
    this.#pool = new Pool(new URL('./worker.js', import.meta.url), resources.threads);
    this.#sharesMemory =
      resources.downloadBytes > 0 || items.some((item) => encodingOfItem(item).finishing?.holdsScales);
  }

  write(
    work: Iterable<Work<WritingTask | SeveralTask, EngineResult>>,
    spills: Spills,
    options: FeedOptions,
  ): Promise<void> {
    return feedPool(this.#pool, { work, spills }, this.resources, options);
  }

  readBack(work: Iterable<Work<ChecksumTask, bigint>>, options: FeedOptions): Promise<void> {
    return feedPool(this.#pool, { work }, { ...this.resources, downloadBytes: 0, downloadThreads: 0 }, options);
  }

  /** For when the work went well. No thread outlives it with shared memory. */
  release(): Promise<void> {
    return this.#sharesMemory ? this.close() : this.#pool.release();
  }

  close(): Promise<void> {
    return this.#pool.close();
  }
}
