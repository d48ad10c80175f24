import type { OpenFile } from '../io/descriptor.js';
import { flush } from '../io/output/flush.js';
import { Pool } from '../threads/pool.js';
import type { Digests, HashTask, Span } from './hash-worker.js';

const HASH_STEP_BYTES = 4 * 2 ** 20;
const FLUSH_STEP_BYTES = 32 * 2 ** 20;

/** Follows the finished start of each file in turn, hashing it and sending it to the disk while later units run. */
export class Follower {
  readonly #hasher = new Pool<HashTask, Digests | undefined>(new URL('./hash-worker.js', import.meta.url), 1);
  readonly #digests: Digests[] = [];
  #spans: Span[] = [];
  #hashedEnd = 0;
  #flushedEnd = 0;
  #hashing: Promise<void> = Promise.resolve();
  #flushing: Promise<void> | undefined;
  #failure: { readonly error: unknown } | undefined;

  /** Says that the file is complete up to the span's end. */
  advance(file: OpenFile, span: Span): void {
    if (this.#failure) throw this.#failure.error;
    this.#spans.push(span);
    if (span.end - this.#hashedEnd >= HASH_STEP_BYTES) {
      this.#hashedEnd = span.end;
      this.#hash(file, false);
    }
    if (!this.#flushing && span.end - this.#flushedEnd >= FLUSH_STEP_BYTES) {
      this.#flushedEnd = span.end;
      this.#flushing = this.#keepFailure(flush(file)).then(() => {
        this.#flushing = undefined;
      });
    }
  }

  endFile(file: OpenFile, bytes: number): void {
    this.#spans.push({ end: bytes, part: 'other' });
    this.#hash(file, true);
    this.#hashedEnd = 0;
    this.#flushedEnd = 0;
  }

  /** One for each ended file. */
  async digests(): Promise<readonly Digests[]> {
    await Promise.all([this.#hashing, this.#flushing]);
    if (this.#failure) throw this.#failure.error;
    return this.#digests;
  }

  async close(): Promise<void> {
    await Promise.all([this.#hasher.close(), this.#flushing]);
  }

  #hash(file: OpenFile, isLast: boolean): void {
    const hashed = this.#hasher.run({ file, spans: this.#spans, isLast }).then((digests) => {
      if (digests) this.#digests.push(digests);
    });
    this.#spans = [];
    this.#hashing = this.#keepFailure(hashed);
  }

  async #keepFailure(step: Promise<void>): Promise<void> {
    try {
      await step;
    } catch (error) {
      this.#failure ??= { error };
    }
  }
}
