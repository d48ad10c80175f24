// A packing reads its operands in small pieces and in any order. So a remote one is first copied, once, to a temporary file.
import { randomUUID } from 'node:crypto';
import fs from 'node:fs';
import type { OpenFile } from '../io/descriptor.js';
import type { Downloaders } from '../io/download.js';
import { createTemporaryFile, writeInBackground } from '../io/files.js';
import type { Source } from '../io/source.js';
import type { Reachable } from '../tensor/load-values.js';
import { type Extent, type Span, spansOf } from '../tensor/values.js';

/** Source files, by name. */
export type Sources = ReadonlyMap<string, Source>;

/** An extent that is read through a ValueLoader. */
export interface LoadedExtent {
  readonly extent: Extent;
  readonly dtype: string;
}

interface Spill {
  readonly open: OpenFile;
  readonly filled: Promise<void>;
}

const PIECE_BYTES = 4 * 2 ** 20;
const PIECES_IN_FLIGHT = 8;
/** Scales and the like are many and small, and would leave the large lanes waiting on round trips. */
const SMALL_PIECE_BYTES = 2 ** 18;
const SMALL_PIECES_IN_FLIGHT = 32;

/** Gives a function that queues a copy. Each lane has a buffer, and does one copy at a time through it. */
function lanes(count: number, bytes: number): (copy: (buffer: Uint8Array) => Promise<void>) => Promise<unknown> {
  const free: Promise<Uint8Array>[] = [];
  let copies = 0;
  return (copy) => {
    const lane = copies++ % count;
    const ready = free[lane] ?? Promise.resolve(new Uint8Array(new SharedArrayBuffer(bytes)));
    free[lane] = ready.then((buffer) => copy(buffer).then(() => buffer));
    return free[lane];
  };
}

const keyOf = ({ file, offset, bytes }: Span): string => `${offset} ${bytes} ${file}`;

export class Spills {
  readonly #sources: Sources;
  readonly #job = randomUUID();
  /** By span: how many of the values that need it are still to be finished. */
  readonly #awaited = new Map<string, number>();
  readonly #spills = new Map<string, Spill>();
  readonly #largeLanes = lanes(PIECES_IN_FLIGHT, PIECE_BYTES);
  readonly #smallLanes = lanes(SMALL_PIECES_IN_FLIGHT, SMALL_PIECE_BYTES);
  readonly #writing = new Set<Promise<void>>();
  #isClosed = false;

  /** `extents` are all that the job will load. Their units may then be reached and finished in any sizes. */
  constructor(sources: Sources, extents: Iterable<LoadedExtent>) {
    this.#sources = sources;
    for (const loaded of extents) this.#count(loaded, loaded.extent.values);
  }

  /** Resolves once a worker can read all that an extent needs. */
  async reach({ extent, dtype }: LoadedExtent, downloaders?: Downloaders): Promise<Reachable[]> {
    const spans = spansOf(extent, dtype);
    const files = [...new Set(spans.map(({ file }) => file))];
    const local = files.flatMap((file) => {
      const { descriptor, location, size } = this.#sources.get(file) as Source;
      return descriptor === undefined ? [] : [{ file, offset: 0, bytes: size, open: { descriptor, location } }];
    });
    const spilled = spans
      .filter((span) => this.#isRemote(span))
      .map((span) => ({ span, ...this.#spill(span, downloaders) }));
    await Promise.all(spilled.map(({ filled }) => filled));
    const reached = [...local, ...spilled.map(({ span, open }) => ({ ...span, open }))];
    return reached.map((each) => ({ ...each, job: this.#job }));
  }

  /** Gives the disk back that nothing else needs. */
  finished(loaded: LoadedExtent): void {
    for (const key of this.#count(loaded, -loaded.extent.values)) {
      const spill = this.#spills.get(key);
      if (!spill || (this.#awaited.get(key) ?? 0) > 0) continue;
      this.#spills.delete(key);
      fs.closeSync(spill.open.descriptor);
    }
  }

  /** The workers must have stopped. */
  async close(): Promise<void> {
    this.#isClosed = true;
    // A descriptor's number could be another file's by the time that a write reached it.
    await Promise.allSettled(this.#writing);
    for (const { open } of this.#spills.values()) fs.closeSync(open.descriptor);
    this.#spills.clear();
  }

  #isRemote({ file }: Span): boolean {
    return this.#sources.get(file)?.descriptor === undefined;
  }

  #count({ extent, dtype }: LoadedExtent, values: number): string[] {
    const keys = spansOf(extent, dtype)
      .filter((span) => this.#isRemote(span))
      .map(keyOf);
    for (const key of keys) this.#awaited.set(key, (this.#awaited.get(key) ?? 0) + values);
    return keys;
  }

  #spill(span: Span, downloaders: Downloaders | undefined): Spill {
    const known = this.#spills.get(keyOf(span));
    if (known) return known;
    const open = createTemporaryFile();
    const pieces: Promise<unknown>[] = [];
    for (let done = 0; done < span.bytes; done += PIECE_BYTES)
      pieces.push(this.#copyPiece(span, done, open, downloaders));
    const spill = { open, filled: Promise.all(pieces).then(() => undefined) };
    this.#spills.set(keyOf(span), spill);
    return spill;
  }

  #copyPiece(span: Span, start: number, open: OpenFile, downloaders: Downloaders | undefined): Promise<unknown> {
    const bytes = Math.min(PIECE_BYTES, span.bytes - start);
    return (bytes > SMALL_PIECE_BYTES ? this.#largeLanes : this.#smallLanes)(async (buffer) => {
      const piece = buffer.subarray(0, bytes);
      if (!this.#isClosed) await this.#sources.get(span.file)?.read(span.offset + start, piece, downloaders);
      if (this.#isClosed) return;
      const writing = writeInBackground(open, start, piece);
      this.#writing.add(writing);
      await writing.finally(() => this.#writing.delete(writing));
    });
  }
}
