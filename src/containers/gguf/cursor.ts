import type { Source } from '../../io/source.js';
import { headerTooLarge, MAX_HEADER_BYTES, truncated } from '../stored-tensor.js';

const FIRST_READ_BYTES = 1 << 18;

/** Walks a header whose length is not known beforehand, reading ahead in doubling steps. */
export class HeaderCursor {
  position = 0;
  readonly #source: Source;
  #loaded = Buffer.alloc(0);

  constructor(source: Source) {
    this.#source = source;
  }

  /** Refuses a length or a count that the file cannot hold, before anything is allocated for it. */
  expect(length: number): void {
    const end = this.position + length;
    if (end > MAX_HEADER_BYTES) throw headerTooLarge(this.#source);
    if (end > this.#source.size) throw truncated(this.#source, end, 'its header');
  }

  async #load(length: number): Promise<void> {
    const end = this.position + length;
    if (end <= this.#loaded.length) return;
    this.expect(length);
    const size = Math.min(this.#source.size, Math.max(end, 2 * this.#loaded.length, FIRST_READ_BYTES));
    const grown = Buffer.alloc(size);
    grown.set(this.#loaded);
    await this.#source.read(this.#loaded.length, grown.subarray(this.#loaded.length));
    this.#loaded = grown;
  }

  async take(length: number): Promise<Buffer> {
    await this.#load(length);
    this.position += length;
    return this.#loaded.subarray(this.position - length, this.position);
  }

  async uint32(): Promise<number> {
    return (await this.take(4)).readUInt32LE();
  }

  /** Rounded above 2^53, where every caller refuses it anyway. */
  async uint64(): Promise<number> {
    return Number((await this.take(8)).readBigUInt64LE());
  }

  async string(): Promise<string> {
    return (await this.take(await this.uint64())).toString('utf8');
  }

  /** Waits only when it must: a vocabulary has hundreds of thousands of strings. */
  async skipStrings(count: number): Promise<void> {
    for (let index = 0; index < count; index++) {
      if (this.position + 8 > this.#loaded.length) await this.#load(8);
      const length = this.#loaded.readUInt32LE(this.position) + 2 ** 32 * this.#loaded.readUInt32LE(this.position + 4);
      this.position += 8;
      if (this.position + length > this.#loaded.length) await this.#load(length);
      this.position += length;
    }
  }

  /** A copy of the bytes walked since `start`, so that the read-ahead buffers can be freed. */
  copySince(start: number): Uint8Array {
    return new Uint8Array(this.#loaded.subarray(start, this.position));
  }
}
