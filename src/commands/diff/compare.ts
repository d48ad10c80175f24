// Streams pairs of weights through the workers, a few MB of each at a time.

import { type FeedOptions, feedWorkers, type Work } from '../../engine/feed.js';
import { downloadThreadsFor, hasRemote, type ResourceLimits, resourcesFor } from '../../engine/resources.js';
import { type LoadedExtent, type Sources, Spills } from '../../engine/spills.js';
import type { Source } from '../../io/source.js';
import { sourceBytes } from '../../plan/units.js';
import { encodingOf } from '../../tensor/encoding.js';
import { type Extent, extentAt, extentsWithin, type Place, type Values } from '../../tensor/values.js';
import type { View } from '../../tensor/view.js';
import type { CompareTask, Operand, PairedStretch, Sampled } from './compare-worker.js';
import type { Noise } from './noise.js';
import { addTally, settle, Tally } from './tally.js';

// Two checkpoints may have files of one name, so each side's files get a prefix before they share a feed.

export type Side = 'a' | 'b';

const prefixed = (side: Side, file: string): string => `${side}/${file}`;

function extentOn(side: Side, extent: Extent): Extent {
  const moved = (place: Place): Place => ({ file: prefixed(side, place.file), offset: place.offset });
  const placed = { ...extent, ...moved(extent), companions: extent.companions?.map(moved) };
  if (!extent.packed) return placed;
  const { first, packing } = extent.packed;
  const operands = Object.entries(packing.operands).map(([name, values]) => [name, valuesOn(side, values)]);
  return { ...placed, packed: { first, packing: { ...packing, operands: Object.fromEntries(operands) } } };
}

/** The same values, as they are found among the joined sources. */
function valuesOn(side: Side, { dtype, extents }: Values): Values {
  return { dtype, extents: extents.map((extent) => extentOn(side, extent)) };
}

/** Two weights with equally many values. */
export interface Pair {
  readonly a: Operand;
  readonly b: Operand;
  readonly count: number;
  /** The length of a row. */
  readonly columns: number;
  readonly noise: Noise;
}

/** The first `count` values of a pair, of which the first `width` of every `columns` are wanted. */
export interface SampleRequest {
  readonly pair: Pair;
  readonly count: number;
  readonly columns: number;
  readonly width: number;
  /** Called in the order of the requests. */
  receive(sampled: Sampled): void;
}

type Unit<Result> = PairedStretch & { finish(result: Result): void };

const UNIT_VALUES = 2 ** 20;
/** For counting threads: a worker holds as much as one that converts this, which has units for any number of them. */
const WORKER_LOAD: View = {
  dtype: 'BF16',
  shape: [2 ** 30],
  extents: [extentAt('', [{ file: '', offset: 0 }], 2 ** 30)],
};

/** Whole rows, so that a row's scale stays in one unit, unless rows are too long or end within a byte. */
function unitLength({ a, b, columns }: Pair): number {
  const fits = columns <= UNIT_VALUES && [a, b].every(({ dtype }) => columns % encodingOf(dtype).blockValues === 0);
  return fits ? UNIT_VALUES - (UNIT_VALUES % columns) : UNIT_VALUES;
}

/** Its operands begin and end at blocks, wherever the stretch does. */
function stretchOf(pair: Pair, first: number, count: number): Omit<PairedStretch, 'columns' | 'wanted'> {
  const block = Math.max(encodingOf(pair.a.dtype).blockValues, encodingOf(pair.b.dtype).blockValues);
  const start = first - (first % block);
  const length = Math.ceil((first + count) / block) * block - start;
  const operand = (side: Side): Operand => {
    const { dtype, map, constant } = pair[side];
    const values = valuesOn(side, { dtype, extents: extentsWithin(pair[side], start, length) });
    return { ...values, map, constant: constant?.slice(start, start + length) };
  };
  return { a: operand('a'), b: operand('b'), first: first - start, count };
}

function loadedExtents({ a, b }: PairedStretch): LoadedExtent[] {
  return [a, b].flatMap(({ dtype, extents }) => extents.map((extent) => ({ extent, dtype })));
}

function bytesOf(stretch: PairedStretch): number {
  return loadedExtents(stretch).reduce((sum, { extent, dtype }) => sum + sourceBytes(extent, dtype), 0);
}

export class Comparer {
  readonly #sources = new Map<string, Source>();
  readonly #options: FeedOptions & ResourceLimits;

  constructor(sources: Readonly<Record<Side, Sources>>, options: FeedOptions & ResourceLimits) {
    for (const side of ['a', 'b'] as const) {
      for (const [file, source] of sources[side]) this.#sources.set(prefixed(side, file), source);
    }
    this.#options = options;
  }

  /** Reads every value. Units are added in order, so the sums do not depend on the threads. */
  async tally(pairs: readonly Pair[]): Promise<Tally[]> {
    const tallies = pairs.map(() => new Tally());
    function* units(): Generator<Unit<Tally>> {
      for (const [index, pair] of pairs.entries()) {
        const { count, columns, noise } = pair;
        const finish = (tally: Tally): void => addTally(tallies[index] as Tally, tally);
        const length = unitLength(pair);
        for (let first = 0; first < count; first += length) {
          yield { ...stretchOf(pair, first, Math.min(length, count - first)), columns, wanted: { noise }, finish };
        }
      }
    }
    await this.#run(units, this.#options);
    return tallies.map(settle);
  }

  /** Only the samples in flight are held. The progress, which is complete by now, does not count them. */
  async sample(requests: readonly SampleRequest[]): Promise<void> {
    function* units(): Generator<Unit<Sampled>> {
      for (const { pair, count, columns, width, receive } of requests) {
        const length = Math.max(1, Math.floor(UNIT_VALUES / columns)) * columns;
        const kept = (values: number): number => (values / columns) * width;
        let whole: Sampled | undefined;
        for (let first = 0; first < count; first += length) {
          const finish = (piece: Sampled): void => {
            whole ??= { a: new Float32Array(kept(count)), b: new Float32Array(kept(count)) };
            whole.a.set(piece.a, kept(first));
            whole.b.set(piece.b, kept(first));
            if (first + length >= count) receive(whole);
          };
          yield { ...stretchOf(pair, first, Math.min(length, count - first)), columns, wanted: { width }, finish };
        }
      }
    }
    await this.#run(units, { signal: this.#options.signal });
  }

  /** `units` is walked more than once, since a large model has too many to keep. */
  async #run<Result>(units: () => Iterable<Unit<Result>>, options: FeedOptions): Promise<void> {
    const sizes = Array.from(units(), bytesOf);
    if (sizes.length === 0) return;
    const isRemote = hasRemote(this.#sources);
    const threads = Math.min(resourcesFor([WORKER_LOAD], isRemote, this.#options).threads, sizes.length);
    const totalBytes = sizes.reduce((sum, bytes) => sum + bytes, 0);
    function* everyExtent(): Generator<LoadedExtent> {
      for (const unit of units()) yield* loadedExtents(unit);
    }
    function* work(): Generator<Work<CompareTask, Result>> {
      for (const { finish, ...unit } of units()) {
        const task: Work<CompareTask, Result>['task'] = (_, reachable) => ({ ...unit, reachable });
        yield { reads: [], loaded: loadedExtents(unit), bytes: bytesOf(unit), task, finish };
      }
    }
    const spills = new Spills(this.#sources, isRemote ? everyExtent() : []);
    const workerModule = new URL('./compare-worker.js', import.meta.url);
    const downloadThreads = isRemote ? downloadThreadsFor(threads, totalBytes) : 0;
    const resources = { threads, totalBytes, downloadBytes: 0, downloadThreads };
    await feedWorkers({ workerModule, work: work(), spills }, resources, options);
  }
}
