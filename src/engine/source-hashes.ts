import { createHash, type Hash } from 'node:crypto';
import { readRange, type Source } from '../io/source.js';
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
  readonly #local = new Map<Source, FileHash>();
  readonly #remote = new Map<Source, Hash>();
  #hasher: Hasher | undefined;

  async add({ source, dataStart }: HashedSource): Promise<void> {
    const { descriptor, location, size } = source;
    if (descriptor === undefined) {
      this.#remote.set(source, createHash('sha256').update(await readRange(source, 0, dataStart)));
      return;
    }
    this.#hasher ??= new Hasher();
    this.#local.set(source, this.#hasher.follow({ descriptor, location }, size));
  }

  saw({ source, offset, bytes }: Read, fetched: Uint8Array | undefined): void {
    if (fetched) this.#remote.get(source)?.update(fetched);
    else this.#local.get(source)?.advance(offset + bytes);
  }

  /** By the files' names. */
  async finish(): Promise<Map<string, string>> {
    const hashes = new Map([...this.#remote].map(([{ name }, hash]) => [name, hash.digest('hex')]));
    for (const [{ name }, hash] of this.#local) hashes.set(name, (await hash.finish()).sha256);
    return hashes;
  }

  async close(): Promise<void> {
    await this.#hasher?.close();
  }
}
