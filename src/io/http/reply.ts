// What one request comes to: the server's reply, or the reason why there was no usable one.
import type { Dispatcher } from 'undici';
import { copyBytes } from '../../threads/shared-memory.js';
import type { Delivery, FailureDetails } from '../download.js';

/** Why one attempt failed. The retry loop adds the file's name, and makes it an error for the user. */
export class TransferFailure extends Error {
  readonly details: FailureDetails;

  constructor(reason: string, details: FailureDetails = {}) {
    super(reason);
    this.details = details;
  }
}

const BAD_CERTIFICATE = /CERT|^UNABLE_TO_|^INVALID_(CA|PURPOSE)$|^UND_ERR_PRX_TLS$/;
const UNREACHABLE: Readonly<Record<string, string>> = {
  ENOTFOUND: 'is not a known host',
  EAI_AGAIN: 'could not be looked up',
  ECONNREFUSED: 'refused the connection',
  EHOSTUNREACH: 'cannot be reached',
  ENETUNREACH: 'cannot be reached',
  UND_ERR_CONNECT_TIMEOUT: 'did not accept a connection in time',
};

/** Words a failure of a socket. Only its code is used: the text may quote a URL or a header. */
export function connectionFailure(error: unknown, peer: string, hasAnswered: boolean): TransferFailure {
  if (error instanceof TransferFailure) return error;
  const code = error instanceof Error && 'code' in error ? String(error.code) : 'no code';
  if (BAD_CERTIFICATE.test(code)) {
    const remedy = 'If your network has its own certificate authority, name its PEM file in NODE_EXTRA_CA_CERTS.';
    return new TransferFailure(`the certificate of ${peer} is not trusted (${code})`, { remedy });
  }
  if (code === 'ERR_SSL_WRONG_VERSION_NUMBER' || code === 'ERR_SSL_PACKET_LENGTH_TOO_LONG') {
    return new TransferFailure(`${peer} does not speak TLS`, { remedy: 'Check the scheme and the port.' });
  }
  const unreachable = UNREACHABLE[code];
  if (unreachable) {
    // A host that has answered before is not a typing mistake: the network may come back.
    const remedy = 'Check the address, the network and any proxy (HTTPS_PROXY).';
    return new TransferFailure(`${peer} ${unreachable} (${code})`, { transient: hasAnswered, remedy });
  }
  const what = code.endsWith('_TIMEOUT') ? 'stalled' : `broke (${code})`;
  return new TransferFailure(`the connection to ${peer} ${what}`, { transient: true });
}

export function isTransientStatus(status: number): boolean {
  return status === 408 || status === 429 || status >= 500;
}

export function proxyRefusal(status: number): TransferFailure {
  const remedy = 'Check the proxy variable (HTTPS_PROXY, HTTP_PROXY or ALL_PROXY) and its password, or use NO_PROXY.';
  return new TransferFailure(`the proxy answered HTTP ${status}`, { transient: isTransientStatus(status), remedy });
}

/** An answer that breaks the protocol, which asking again would not mend. */
export function badAnswer(found: string, expected: string): TransferFailure {
  const remedy = 'Check the server and any proxy before it, or download the file and name the copy.';
  return new TransferFailure(`the server sent ${found}, where ${expected} was expected`, { remedy });
}

export function endedEarly(): TransferFailure {
  return new TransferFailure('the server ended its answer early', { transient: true });
}

/** Where a request goes, and the Authorization header that it may carry there. */
export interface Address {
  readonly url: URL;
  readonly authorization?: string;
}

export type RequestHeaders = Readonly<Record<string, string>>;

/** One answer of a server. Its body must be read or discarded. */
export class Reply {
  readonly address: Address;
  readonly status: number;
  readonly #response: Dispatcher.ResponseData | Delivery;
  readonly #body: Dispatcher.ResponseData['body'] | undefined;

  constructor(address: Address, response: Dispatcher.ResponseData | Delivery) {
    this.address = address;
    this.status = response.statusCode;
    this.#response = response;
    this.#body = 'body' in response ? response.body : undefined;
    // A body may break while nobody reads it. The error is kept for its next reader.
    this.#body?.on('error', () => undefined);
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
      yield* this.#body ?? [];
    } catch (error) {
      throw connectionFailure(error, this.address.url.host, true);
    }
  }

  /** Puts the body at the start of `target`. `gained` hears of each piece, so that a broken body can be resumed. */
  async fill(target: Uint8Array, gained: (bytes: number) => void): Promise<void> {
    const tooLong = (): TransferFailure => badAnswer('a longer body', `one of ${target.length} bytes`);
    if ('bytes' in this.#response) {
      const { bytes, failure } = this.#response;
      if (bytes > target.length) throw tooLong();
      if (bytes > 0) gained(bytes);
      if (failure) throw new TransferFailure(failure.message, failure.details);
      return;
    }
    let filled = 0;
    for await (const chunk of this.chunks()) {
      if (filled + chunk.length > target.length) throw tooLong();
      copyBytes(chunk, target.subarray(filled));
      filled += chunk.length;
      gained(chunk.length);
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
    this.#body?.dump().catch(() => undefined);
  }
}
