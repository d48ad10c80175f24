// The first pass of an encoding with a global scale: it finds the largest magnitude of the weights that share one.

import { unitsOf } from '../plan/units.js';
import type { View } from '../tensor/view.js';
import { unitWork } from './feed.js';
import type { Sources } from './spills.js';
import type { WritingWork } from './threads.js';
import type { FinishedUnit, WritingTask } from './worker.js';

export class Peaks {
  readonly #sources: Sources;
  readonly #found = new WeakMap<readonly View[], Promise<number>>();

  constructor(sources: Sources) {
    this.#sources = sources;
  }

  /** The work that finds the peak of some peers, or none if it has been given before. */
  workFor(peers: readonly View[]): WritingWork[] {
    if (this.#found.has(peers)) return [];
    const work: WritingWork[] = [];
    const arrivals: Promise<number>[] = [];
    for (const view of peers) {
      for (const unit of unitsOf(view)) {
        const scan = unitWork<WritingTask, FinishedUnit>(this.#sources, view.dtype, unit, {
          task: (stored) => ({ kind: 'scan', unit: stored }),
          finish: () => undefined,
        });
        arrivals.push(
          new Promise((resolve) =>
            work.push({ ...scan, bytes: 0, arrived: ({ findings }) => resolve(findings.largest) }),
          ),
        );
      }
    }
    const largestOf = (all: readonly number[]): number => all.reduce((a, b) => Math.max(a, b), 0);
    this.#found.set(peers, Promise.all(arrivals).then(largestOf));
    return work;
  }

  /** For peers whose work has been given. */
  of(peers: readonly View[]): Promise<number> {
    return this.#found.get(peers) as Promise<number>;
  }
}
