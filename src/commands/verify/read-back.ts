// Reads files once, in stretches of a few MB, for their hashes and for the NaN and infinite numbers in them.

import { type FeedOptions, feedWorkers, type Work } from '../../engine/feed.js';
import type { Input } from '../../engine/load-unit.js';
import { type ResourceLimits, resourcesFor } from '../../engine/resources.js';
import { type Placement, piecesOf, xxhashLoading } from '../../engine/store.js';
import { readRange, type Source } from '../../io/source.js';
import { type Digests, FileDigest, type PieceTable } from '../../run/hash-worker.js';
import { Hasher } from '../../run/hashing.js';
import { encodingOf } from '../../tensor/encoding.js';
import type { View } from '../../tensor/view.js';
import type { NonFinite, ScanTask } from './scan-worker.js';

export interface ScannedTensor extends Placement {
  readonly name: string;
  readonly dtype: string;
}

/** Whole blocks of one tensor. */
interface Piece {
  readonly tensor?: ScannedTensor;
  readonly position: number;
  readonly bytes: number;
}

interface Stretch {
  readonly start: number;
  end: number;
  readonly pieces: Required<Piece>[];
}

const STRETCH_BYTES = 4 * 2 ** 20;
/** Reading through a gap of this size costs less than another request. */
const BRIDGED_BYTES = 2 ** 16;

function* cut(position: number, length: number, tensor?: ScannedTensor): Generator<Piece> {
  const step = STRETCH_BYTES - (tensor ? STRETCH_BYTES % encodingOf(tensor.dtype).blockBytes : 0);
  for (let done = 0; done < length; done += step) {
    yield { tensor, position: position + done, bytes: Math.min(step, length - done) };
  }
}

/** In file order, with the gaps below `coveredBytes` as pieces of no tensor. */
function* piecesIn(tensors: readonly ScannedTensor[], coveredBytes: number): Generator<Piece> {
  const pieces = tensors.flatMap((tensor) =>
    [...piecesOf(tensor, 0, tensor.bytes)].flatMap(({ position, length }) => [...cut(position, length, tensor)]),
  );
  let end = 0;
  for (const piece of pieces.sort((a, b) => a.position - b.position)) {
    yield* cut(end, Math.min(piece.position, coveredBytes) - end);
    yield piece;
    end = Math.max(end, piece.position + piece.bytes);
  }
  yield* cut(end, coveredBytes - end);
}

/** They hold the tensors, and all of the file's first `coveredBytes`. They overlap only where tensors do. */
function stretchesOf(tensors: readonly ScannedTensor[], coveredBytes: number): Stretch[] {
  const stretches: Stretch[] = [];
  for (const { tensor, position, bytes } of piecesIn(tensors, coveredBytes)) {
    let last = stretches.at(-1);
    if (!last || position - last.end > BRIDGED_BYTES || position + bytes - last.start > STRETCH_BYTES) {
      last = { start: position, end: position, pieces: [] };
      stretches.push(last);
    }
    last.end = Math.max(last.end, position + bytes);
    if (tensor) last.pieces.push({ tensor, position, bytes });
  }
  return stretches;
}

interface Reading {
  readonly source: Source;
  readonly scanned: readonly ScannedTensor[];
  /** Set to hash the file: the tensors that get a checksum of their own. */
  readonly hashed?: PieceTable;
}

export interface ReadBack {
  readonly digests: Map<Source, Digests>;
  /** Of the scanned tensors that have any. */
  readonly nonFinite: Map<ScannedTensor, NonFinite>;
}

type ScanWork = Work<ScanTask, NonFinite[]>;
type Cut = Omit<Reading, 'scanned'> & { readonly stretches: readonly Stretch[] };

function tally({ nonFinite }: ReadBack, { pieces }: Stretch, counts: readonly NonFinite[]): void {
  for (const [index, { tensor }] of pieces.entries()) {
    const { nan, infinite } = counts[index] as NonFinite;
    const before = nonFinite.get(tensor) ?? { nan: 0, infinite: 0 };
    if (nan + infinite > 0) nonFinite.set(tensor, { nan: before.nan + nan, infinite: before.infinite + infinite });
  }
}

/** A thread hashes each local stretch just before it is scanned, from the page cache. A remote one is hashed as it passes. */
function* fileWork({ source, hashed, stretches }: Cut, hasher: Hasher, found: ReadBack): Generator<ScanWork> {
  const { descriptor, location } = source;
  const passing = hashed && descriptor === undefined ? hasher.pass(source.size, hashed) : undefined;
  const followed = hashed && descriptor && hasher.follow({ descriptor, location }, source.size, hashed);
  for (const [index, stretch] of stretches.entries()) {
    const { start, end } = stretch;
    const isLast = index === stretches.length - 1;
    const task = async ([input]: readonly Input[]): Promise<ScanTask> => {
      if (followed && isLast) found.digests.set(source, await followed.finish());
      else await followed?.advance(end);
      const pieces = stretch.pieces.map(({ tensor: { dtype }, position, bytes }) => ({
        dtype,
        start: position - start,
        bytes,
      }));
      return { input: input as Input, pieces };
    };
    const finish: ScanWork['finish'] = (counts, [fetched]) => {
      tally(found, stretch, counts);
      return fetched && passing?.(start, fetched).then((digests) => digests && found.digests.set(source, digests));
    };
    yield { reads: [{ source, offset: start, bytes: end - start }], loaded: [], bytes: end - start, task, finish };
  }
}

/** Takes an item from each lane in turn. */
function* interleaved<Item>(lanes: readonly Iterator<Item>[]): Generator<Item> {
  const waiting = [...lanes];
  for (let lane = waiting.shift(); lane; lane = waiting.shift()) {
    const next = lane.next();
    if (next.done) continue;
    yield next.value;
    waiting.push(lane);
  }
}

export async function readBack(readings: readonly Reading[], options: FeedOptions & ResourceLimits): Promise<ReadBack> {
  const found: ReadBack = { digests: new Map(), nonFinite: new Map() };
  const cuts: Cut[] = [];
  await xxhashLoading;
  for (const { source, scanned, hashed } of readings) {
    // A small local file is not worth a thread, and an empty one has no stretch.
    if (hashed && source.size <= (source.descriptor === undefined ? 0 : STRETCH_BYTES)) {
      const digest = new FileDigest(hashed);
      digest.update(await readRange(source, 0, source.size));
      found.digests.set(source, digest.digests());
      cuts.push({ source, stretches: stretchesOf(scanned, 0) });
    } else cuts.push({ source, hashed, stretches: stretchesOf(scanned, hashed ? source.size : 0) });
  }
  const bytes = cuts.flatMap(({ stretches }) => stretches).reduce((sum, { start, end }) => sum + end - start, 0);
  if (bytes === 0) return found;

  const all: View = { dtype: 'U8', shape: [bytes], extents: [{ tensor: '', file: '', offset: 0, values: bytes }] };
  const isRemote = readings.some(({ source }) => source.descriptor === undefined);
  const resources = resourcesFor([all], isRemote, options);

  function* lane(hasher: Hasher): Generator<ScanWork> {
    for (let cut = cuts.shift(); cut; cut = cuts.shift()) yield* fileWork(cut, hasher, found);
  }
  // SHA-256 is sequential, so only several files at once can use more cores. Hashing threads count as threads.
  const lanes = isRemote ? 1 : Math.ceil(resources.threads / 2);
  const hashers = Array.from({ length: lanes }, () => new Hasher(1));
  const work = interleaved(hashers.map(lane));
  const workerModule = new URL('./scan-worker.js', import.meta.url);
  try {
    const threads = resources.threads - (lanes - 1);
    await feedWorkers({ workerModule, work }, { ...resources, threads }, options);
    await Promise.all(hashers.map((hasher) => hasher.release()));
    return found;
  } finally {
    await Promise.all(hashers.map((hasher) => hasher.close()));
  }
}
