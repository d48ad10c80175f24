// Makes HTTP requests over kept-alive connections, directly or through the proxy that the environment names. It follows
// redirects, and tries again after a failure that may pass.

import { setMaxListeners } from 'node:events';
import net from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { throwIfAborted, type Warning, WeightsmithError } from '../../errors.js';
import type { Downloaders, HttpRequest } from '../download.js';
import { Connections } from './connections.js';
import { type Address, badAnswer, isTransientStatus, Reply, type RequestHeaders, TransferFailure } from './reply.js';
import { parseHttpUrl, publicUrl, requireHttpUrl } from './url.js';

/** Lower case wins, as it does in curl and Python. */
function firstVariable(
  ...lowerCaseNames: readonly string[]
): { readonly name: string; readonly value: string } | undefined {
  return lowerCaseNames
    .flatMap((name) => [name, name.toUpperCase()])
    .map((name) => ({ name, value: process.env[name]?.trim() ?? '' }))
    .find(({ value }) => value !== '');
}

function isInSubnet(host: string, subnet: string): boolean {
  const [address = '', prefix = ''] = subnet.split('/');
  const version = net.isIP(address);
  const isSubnet = version !== 0 && /^\d+$/.test(prefix) && Number(prefix) <= (version === 4 ? 32 : 128);
  if (!isSubnet || net.isIP(host) !== version) return false;
  const family = version === 4 ? 'ipv4' : 'ipv6';
  const members = new net.BlockList();
  members.addSubnet(address, Number(prefix), family);
  return members.check(host, family);
}

function withoutBrackets(host: string): string {
  return host.replace(/^\[|\]$/g, '');
}

/** An entry of NO_PROXY is `*`, a subnet, or a host with its subdomains and an optional port. */
function exempts(entry: string, url: URL): boolean {
  const host = withoutBrackets(url.hostname);
  if (entry === '*' || entry === host) return true;
  if (entry.includes('/')) return isInSubnet(host, entry);
  const [, name = '', port] = /^(?:\*?\.)?(.*?)(?::(\d+))?$/.exec(entry) ?? [];
  const urlPort = url.port || (url.protocol === 'https:' ? '443' : '80');
  if (name === '' || (port !== undefined && port !== urlPort)) return false;
  return host === withoutBrackets(name) || host.endsWith(`.${name}`);
}

/** The proxy that the environment chooses for a URL, or undefined for a direct connection. */
export function proxyFor(url: URL): URL | undefined {
  const proxy = firstVariable(url.protocol === 'https:' ? 'https_proxy' : 'http_proxy', 'all_proxy');
  const exemptions = firstVariable('no_proxy')?.value.split(/[\s,]+/) ?? [];
  if (!proxy || exemptions.some((entry) => exempts(entry.toLowerCase(), url))) return undefined;
  const address = proxy.value.includes('://') ? proxy.value : `http://${proxy.value}`;
  return requireHttpUrl(address, `The proxy in ${proxy.name}`);
}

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

export interface ClientOptions {
  readonly signal?: AbortSignal;
  readonly warn: (warning: Warning) => void;
  /** For tests. */
  readonly timing?: Partial<Timing>;
}

/** Has another thread make a request, and put the body of a range in `target`. Any other body is discarded. */
export interface Receiver {
  readonly downloaders: Downloaders;
  readonly target: Uint8Array;
}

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
  readonly #connections = new Connections(this.#lifetime.signal);
  readonly #answeredOrigins = new Set<string>();
  readonly #abort = (): void => this.#lifetime.abort();
  #shownWaitEndsAt = 0;

  constructor({ signal, warn, timing }: ClientOptions) {
    throwIfAborted(signal);
    this.warn = warn;
    this.#timing = { ...DEFAULT_TIMING, ...timing };
    this.#callerSignal = signal;
    // Every request and socket listens, and Node would warn of a leak at eleven.
    setMaxListeners(0, this.signal);
    signal?.addEventListener('abort', this.#abort);
  }

  get signal(): AbortSignal {
    return this.#lifetime.signal;
  }

  /** `attempt` calls `progressed` when it has gained bytes, which restores the whole allowance of attempts. */
  async retrying<Result>(location: string, attempt: (progressed: () => void) => Promise<Result>): Promise<Result> {
    let failures = 0;
    const progressed = (): void => {
      failures = 0;
    };
    for (;;) {
      throwIfAborted(this.signal);
      try {
        return await attempt(progressed);
      } catch (error) {
        throwIfAborted(this.signal);
        if (!(error instanceof TransferFailure)) throw error;
        const delay = delayAfter(error, ++failures, location);
        this.#showWait(delay, error.message, location);
        await this.#timing.wait(delay, this.signal);
      }
    }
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
  async get(
    start: Address,
    headersFor: (hop: Address) => RequestHeaders = () => ({}),
    receiver?: Receiver,
  ): Promise<Reply> {
    let address = start;
    for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
      throwIfAborted(this.signal);
      const reply = await this.#send(address, headersFor(address), receiver);
      if (reply.status >= 300) reply.discard();
      if (!REDIRECT_STATUSES.includes(reply.status)) return reply.checkedBy(checkUsable);
      address = followLink(address, reply.header('location'));
    }
    throw badAnswer(`more than ${MAX_REDIRECTS} redirects in a row`, 'a file');
  }

  /** A single request: it follows no redirect, and makes no second attempt. */
  async #send(address: Address, extraHeaders: RequestHeaders, receiver: Receiver | undefined): Promise<Reply> {
    const { url, authorization } = address;
    const request: HttpRequest = {
      url: url.href,
      headers: { 'user-agent': 'weightsmith', 'accept-encoding': 'identity', authorization, ...extraHeaders },
      proxy: proxyFor(url)?.href,
      stallMs: this.#timing.stallMs,
      hasAnswered: this.#answeredOrigins.has(url.origin),
    };
    const response = receiver
      ? await receiver.downloaders.download({ request, target: receiver.target }, this.signal)
      : await this.#connections.send(request);
    this.#answeredOrigins.add(url.origin);
    return new Reply(address, response);
  }

  async close(): Promise<void> {
    this.#callerSignal?.removeEventListener('abort', this.#abort);
    this.#abort();
    await this.#connections.close();
  }
}
