import { createHash, type Hash } from 'node:crypto';
import { readRange, type Source } from '../io/source.js';
import type { Journal } from '../run/journal.js';
import type { Read } from './feed.js';
import { type FileHash, Hasher } from './hasher.js';

/** A source file, and where the part of it that units read begins. */
export interface HashedSource {
  readonly source: Source;
  readonly dataStart: number;
}

/**
 * SHA-256 of source files whose data the plan reads once, in order, to the end. A local file is followed by a thread
 * while it is still in the page cache. A remote one is hashed as it passes, so it is not downloaded twice.
 */
export class SourceHashes {
  readonly #local = new Map<string, FileHash>();
  readonly #passing = new Map<string, Hash>();
  readonly #finished: Map<string, string>;
  readonly #journal: Journal;
  readonly #hashThreads: number;
  #hasher: Hasher | undefined;

  constructor(journal: Journal, hashThreads: number) {
    this.#hashThreads = hashThreads;
    this.#journal = journal;
    this.#finished = new Map(journal.sourceHashes);
  }

  async add({ source, dataStart }: HashedSource): Promise<void> {
    const { name, descriptor, location, size } = source;
    if (this.#finished.has(name)) return;
    if (descriptor === undefined) {
      this.#passing.set(name, createHash('sha256'));
      this.saw({ source, offset: 0, bytes: dataStart }, await readRange(source, 0, dataStart));
      return;
    }
    this.#hasher ??= new Hasher(this.#hashThreads);
    this.#local.set(name, this.#hasher.follow({ descriptor, location }, size));
  }

  /** A hash cannot be saved halfway, so a remote file that an earlier run did not finish is read again. */
  mustSee(file: string): boolean {
    return this.#passing.has(file);
  }

  saw({ source: { name, size }, offset, bytes }: Read, fetched: Uint8Array | undefined): void {
    this.#local.get(name)?.advance(offset + bytes);
    const hash = fetched && this.#passing.get(name)?.update(fetched);
    if (!hash || offset + bytes < size) return;
    const sha256 = hash.digest('hex');
    this.#passing.delete(name);
    this.#finished.set(name, sha256);
    this.#journal.recordSourceHash(name, sha256);
  }

  /** By the files' names. */
  async finish(): Promise<Map<string, string>> {
    for (const [name, hash] of this.#local) this.#finished.set(name, (await hash.finish()).sha256);
    await this.#hasher?.release();
    return this.#finished;
  }

  async close(): Promise<void> {
    await this.#hasher?.close();
  }
}
