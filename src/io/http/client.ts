// Makes HTTP requests: follows redirects, and tries again after a failure that may pass.
import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { throwIfAborted, type Warning, WeightsmithError } from '../../errors.js';
import { Connections } from './connections.js';
import { type Address, badAnswer, isTransientStatus, type Reply, TransferFailure } from './reply.js';
import { parseHttpUrl, publicUrl } from './url.js';

interface Timing {
  /** How long a server may stay silent. */
  readonly stallMs: number;
  /** Ends early, without an error, if the signal is aborted. */
  readonly wait: (milliseconds: number, signal: AbortSignal) => Promise<void>;
}

export const DEFAULT_TIMING: Timing = {
  stallMs: 30_000,
  wait: (milliseconds, signal) => sleep(milliseconds, undefined, { signal }).catch(() => undefined),
};

const MAX_ATTEMPTS = 8;
const FIRST_DELAY_MS = 250;
/** Twice the five-minute window of the Hub's rate limits. */
const MAX_REQUESTED_WAIT_MS = 600_000;

/** Calls `progressed` when it has gained bytes, which restores the whole allowance of attempts. */
type Attempt<Result> = (progressed: () => void) => Promise<Result>;

/** Gives the delay before the next attempt, or throws if there is to be none. */
function delayAfter(failure: TransferFailure, failures: number, location: string): number {
  const { transient, waitMs = 0, remedy = 'Check the network and the server, then run again.' } = failure.details;
  const giveUp = (ending: string): WeightsmithError =>
    new WeightsmithError('network-failed', `Cannot read ${location}: ${failure.message}${ending}`);
  if (!transient) throw giveUp(`. ${remedy}`);
  if (waitMs > MAX_REQUESTED_WAIT_MS) {
    const limit = `the limit is ${MAX_REQUESTED_WAIT_MS / 1000} s`;
    throw giveUp(` and asked for a wait of ${Math.ceil(waitMs / 1000)} s; ${limit}. Run again after that time.`);
  }
  if (failures >= MAX_ATTEMPTS) throw giveUp(`, on the last of ${MAX_ATTEMPTS} attempts. ${remedy}`);
  // Reads that failed together should not come back together.
  const jitter = 1 + Math.random() / 4;
  return Math.max(waitMs, FIRST_DELAY_MS * 2 ** (failures - 1) * jitter);
}

interface RetryOptions {
  readonly timing: Timing;
  readonly signal: AbortSignal;
  readonly onWait: (milliseconds: number, cause: string) => void;
}

async function withRetries<Result>(
  location: string,
  attempt: Attempt<Result>,
  { timing, signal, onWait }: RetryOptions,
): Promise<Result> {
  let failures = 0;
  const progressed = (): void => {
    failures = 0;
  };
  for (;;) {
    throwIfAborted(signal);
    try {
      return await attempt(progressed);
    } catch (error) {
      throwIfAborted(signal);
      if (!(error instanceof TransferFailure)) throw error;
      failures++;
      const delay = delayAfter(error, failures, location);
      onWait(delay, error.message);
      await timing.wait(delay, signal);
    }
  }
}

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
