import { setMaxListeners } from 'node:events';
import { throwIfAborted, type Warning } from '../../errors.js';
import { Connections } from './connections.js';
import { badAnswer, isTransientStatus, TransferFailure } from './failure.js';
import { parseHttpUrl, publicUrl } from './names.js';
import type { Address, Reply } from './reply.js';
import { type Attempt, DEFAULT_TIMING, type Timing, withRetries } from './retry.js';

export interface ClientOptions {
  readonly signal?: AbortSignal;
  readonly warn: (warning: Warning) => void;
  /** For tests. */
  readonly timing?: Partial<Timing>;
}

export type RequestHeaders = Readonly<Record<string, string>>;

const REDIRECT_STATUSES = [301, 302, 303, 307, 308];
const MAX_REDIRECTS = 10;
/** A longer wait would look like a hang. */
const LONG_WAIT_MS = 2000;

/** Where a redirect or a paging link leads. Credentials stay behind once the origin is left. */
export function followLink(from: Address, link: string | undefined): Address {
  const url = link === undefined ? undefined : parseHttpUrl(link, from.url);
  if (!url) throw badAnswer('a redirect or a link with no usable address', 'an HTTP URL');
  if (from.url.protocol === 'https:' && url.protocol === 'http:') {
    throw badAnswer(`a redirect or a link to the unencrypted ${publicUrl(url)}`, 'an https:// URL');
  }
  return url.origin === from.url.origin ? { url, authorization: from.authorization } : { url };
}

function checkUsable(reply: Reply): void {
  if (isTransientStatus(reply.status)) {
    const reason = `${reply.address.url.host} answered HTTP ${reply.status}${reply.status === 429 ? ' (rate limit)' : ''}`;
    throw new TransferFailure(reason, { transient: true, waitMs: reply.requestedWaitMs });
  }
  const encoding = reply.header('content-encoding')?.toLowerCase() || 'identity';
  if (reply.status < 300 && encoding !== 'identity') throw badAnswer(`a body in ${encoding} encoding`, 'a plain one');
}

/** The network as one folder uses it. Closing it, or aborting the caller's signal, ends every request and wait. */
export class HttpClient {
  readonly warn: (warning: Warning) => void;
  readonly #lifetime = new AbortController();
  readonly #callerSignal: AbortSignal | undefined;
  readonly #timing: Timing;
  readonly #connections: Connections;
  readonly #abort = (): void => this.#lifetime.abort();
  #shownWaitEndsAt = 0;

  constructor({ signal, warn, timing }: ClientOptions) {
    throwIfAborted(signal);
    this.warn = warn;
    this.#timing = { ...DEFAULT_TIMING, ...timing };
    this.#connections = new Connections(this.signal, this.#timing.stallMs);
    this.#callerSignal = signal;
    // Every request and socket listens, and Node would warn of a leak at eleven.
    setMaxListeners(0, this.signal);
    signal?.addEventListener('abort', this.#abort);
  }

  get signal(): AbortSignal {
    return this.#lifetime.signal;
  }

  retrying<Result>(location: string, attempt: Attempt<Result>): Promise<Result> {
    const onWait = (milliseconds: number, cause: string): void => this.#showWait(milliseconds, cause, location);
    return withRetries(location, attempt, { timing: this.#timing, signal: this.signal, onWait });
  }

  /** Requests that wait together are told of once. */
  #showWait(milliseconds: number, cause: string, location: string): void {
    const endsAt = performance.now() + milliseconds;
    if (milliseconds < LONG_WAIT_MS || endsAt < this.#shownWaitEndsAt + LONG_WAIT_MS) return;
    this.#shownWaitEndsAt = endsAt;
    const message = `Waiting ${Math.ceil(milliseconds / 1000)} s before asking again for ${location}: ${cause}.`;
    this.warn({ code: 'network-wait', message });
  }

  /** One attempt, with its redirects; call it within `retrying`. A refusal's body is already discarded. */
  async get(start: Address, headersFor: (hop: Address) => RequestHeaders = () => ({})): Promise<Reply> {
    let address = start;
    for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
      throwIfAborted(this.signal);
      const reply = await this.#connections.send(address, headersFor(address));
      if (reply.status >= 300) reply.discard();
      if (!REDIRECT_STATUSES.includes(reply.status)) return reply.checkedBy(checkUsable);
      address = followLink(address, reply.header('location'));
    }
    throw badAnswer(`more than ${MAX_REDIRECTS} redirects in a row`, 'a file');
  }

  async close(): Promise<void> {
    this.#callerSignal?.removeEventListener('abort', this.#abort);
    this.#abort();
    await this.#connections.destroy();
  }
}
