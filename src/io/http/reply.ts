import type { Dispatcher } from 'undici';
import { connectionFailure } from './failure.js';

/** Where a request goes, and the Authorization header that it may carry there. */
export interface Address {
  readonly url: URL;
  readonly authorization?: string;
}

/** One answer of a server. Its body must be read or discarded. */
export class Reply {
  readonly address: Address;
  readonly status: number;
  readonly #response: Dispatcher.ResponseData;

  constructor(address: Address, response: Dispatcher.ResponseData) {
    this.address = address;
    this.status = response.statusCode;
    this.#response = response;
    // A body may break while nobody reads it. The error is kept for its next reader.
    response.body.on('error', () => undefined);
  }

  header(name: string): string | undefined {
    const value = this.#response.headers[name];
    return Array.isArray(value) ? value.join(', ') : value;
  }

  get contentLength(): number | undefined {
    const length = this.header('content-length');
    return length === undefined ? undefined : Number(length);
  }

  /** From Retry-After, or else from the RateLimit header that the Hub sends with a 429. */
  get requestedWaitMs(): number {
    const reset = this.status === 429 ? /;\s*t\s*=\s*(\d+)/.exec(this.header('ratelimit') ?? '')?.[1] : undefined;
    const wait = this.header('retry-after')?.trim() ?? reset ?? '0';
    if (/^\d+(\.\d+)?$/.test(wait)) return Number(wait) * 1000;
    // A date is on the server's clock, which may differ from ours.
    const now = Date.parse(this.header('date') ?? '') || Date.now();
    return Date.parse(wait) - now || 0;
  }

  async *chunks(): AsyncGenerator<Uint8Array, void> {
    try {
      yield* this.#response.body;
    } catch (error) {
      throw connectionFailure(error, this.address.url.host, true);
    }
  }

  /** Gives this reply back if `check` does not throw, and discards it otherwise. */
  checkedBy(check: (reply: Reply) => void): Reply {
    try {
      check(this);
      return this;
    } catch (error) {
      this.discard();
      throw error;
    }
  }

  /** Drains a short body, which keeps its connection usable, and cuts off a long one. */
  discard(): void {
    this.#response.body.dump().catch(() => undefined);
  }
}
