// Asks a server for ranges of one file, and checks that each reply is the range asked for, of the same file.
import { WeightsmithError } from '../../errors.js';
import type { HttpClient, Receiver } from './client.js';
import { type Address, badAnswer, type Reply, type RequestHeaders } from './reply.js';

/** `end` is exclusive, unlike in the headers. */
interface ByteRange {
  readonly start: number;
  readonly end: number;
}

function rangeHeader({ start, end }: ByteRange): string {
  return `bytes=${start}-${end - 1}`;
}

/** The size of the whole file, if the reply tells it. */
function statedSize(reply: Reply): number | undefined {
  if (reply.status === 200) return reply.contentLength;
  const total = /\/(\d{1,15})$/.exec(reply.header('content-range') ?? '')?.[1];
  return total === undefined ? undefined : Number(total);
}

/** How many bytes a reply promises. It may give less than was asked for, but nothing else. */
export function promisedLength(reply: Reply, asked: ByteRange): number {
  if (reply.status === 200) return asked.end - asked.start;
  const header = reply.header('content-range');
  const match = /^bytes[ =](\d+)-(\d+)\/(?:\d+|\*)$/i.exec(header ?? '');
  const start = Number(match?.[1]);
  const end = Number(match?.[2]) + 1;
  if (start !== asked.start || end <= start || end > asked.end) {
    throw badAnswer(header ? `the range "${header}"` : 'no Content-Range', rangeHeader(asked));
  }
  const length = end - start;
  if (reply.contentLength !== undefined && reply.contentLength !== length) {
    throw badAnswer(`a body of ${reply.contentLength} bytes`, `one of ${length}`);
  }
  return length;
}

export interface FileDescription {
  readonly name: string;
  readonly location: string;
  readonly address: Address;
  /** Known beforehand where a listing gives it. */
  readonly size?: number;
  /** The address names fixed content, so two hosts may serve it under different ETags. */
  readonly pinned?: boolean;
  /** It is small, so one download into memory serves every read. */
  readonly isReadWhole?: boolean;
  readonly explainRefusal: (reply: Reply) => WeightsmithError;
}

const RANGE_NOT_SATISFIABLE = 416;
/** Configs, indexes, templates and tokenizers: they are read whole anyway, so ranges would not have helped. */
const SIDE_FILE = /\.(json|jinja|txt|md|model|tiktoken|ya?ml)$/i;
const MAX_MEMORY_BYTES = 64 * 2 ** 20;

function isRefusal(reply: Reply): boolean {
  return ![200, 206, RANGE_NOT_SATISFIABLE].includes(reply.status);
}

/** Remembers where the redirects end, so that later requests go straight there. */
export class RemoteFile {
  readonly description: FileDescription;
  readonly client: HttpClient;
  size: number | undefined;
  ignoresRanges: boolean;
  #wasLinkRefused = false;
  #unreadWhole: Reply | undefined;
  #finalAddress: Address | undefined;
  #resolving: Promise<unknown> | undefined;
  readonly #versions = new Map<string, string>();

  constructor(description: FileDescription, client: HttpClient) {
    this.description = description;
    this.client = client;
    this.size = description.size;
    this.ignoresRanges = description.isReadWhole ?? false;
  }

  /** The ETag or the date of the first reply, if there has been one. */
  get version(): string | undefined {
    return [...this.#versions.values()][0];
  }

  /** How much of a whole copy may be held in memory. */
  get memoryLimit(): number {
    return this.description.isReadWhole || SIDE_FILE.test(this.description.name) ? MAX_MEMORY_BYTES : 0;
  }

  /**
   * Gives undefined once the server is seen to ignore ranges. With no range, asks for the whole file. A request that
   * finds the way is made on this thread, whatever the `receiver`.
   */
  async request(range?: ByteRange, receiver?: Receiver): Promise<Reply | undefined> {
    const headers: RequestHeaders = range ? { range: rangeHeader(range) } : {};
    // One request finds the way and the others wait for it, so the Hub is asked once.
    while (this.#resolving) await this.#resolving;
    if (range && this.ignoresRanges) return undefined;
    const remembered = this.#finalAddress;
    if (!remembered) return this.#resolve(headers, range);
    const reply = await this.client.get(remembered, () => headers, receiver);
    // The whole file came, which only this thread can keep.
    if (receiver && reply.status === 200) return this.request(range);
    if (!isRefusal(reply)) return this.#accept(reply, range);
    // A signed URL has expired, most likely. If the refusal is real, it will come again from the start.
    reply.discard();
    this.#wasLinkRefused = true;
    if (this.#finalAddress === remembered) this.#finalAddress = undefined;
    return this.request(range, receiver);
  }

  /** The reply that showed ranges to be ignored is used first, so that the file is sent only once. */
  async requestWhole(): Promise<Reply> {
    const unread = this.#unreadWhole;
    this.#unreadWhole = undefined;
    const reply = unread ?? (await this.request());
    if (reply?.status === 200) return reply;
    reply?.discard();
    throw badAnswer('a part of the file', 'the whole of it');
  }

  changed(found: string, expected: string): WeightsmithError {
    const problem = `${this.description.location} changed on the server: it has ${found}, where ${expected} was expected.`;
    return new WeightsmithError('source-changed', `${problem} Run again once nothing is changing it.`);
  }

  /** A link that is signed for a request with a range may serve that range alone, so the signer is not told of one. */
  #signsLinks(address: Address): boolean {
    return address.url.pathname.includes('/resolve/') || (this.#wasLinkRefused && address === this.description.address);
  }

  async #getFromStart(headers: RequestHeaders, range: ByteRange | undefined): Promise<Reply> {
    const reply = await this.client.get(this.description.address, (hop) => (this.#signsLinks(hop) ? {} : headers));
    if (reply.status !== 200 || !this.#signsLinks(reply.address) || this.#isAll(range)) return reply;
    // It serves the file itself, as the Hub does with a config, and a mirror may with weights.
    if ((reply.contentLength ?? Infinity) < this.memoryLimit) return reply;
    reply.discard();
    return this.client.get(reply.address, () => headers);
  }

  #isAll(range: ByteRange | undefined): boolean {
    return !range || (range.start === 0 && range.end === this.size);
  }

  #resolve(headers: RequestHeaders, range: ByteRange | undefined): Promise<Reply | undefined> {
    const accepted = this.#getFromStart(headers, range).then((reply) => this.#accept(reply, range));
    const resolving = accepted.finally(() => {
      this.#resolving = undefined;
    });
    this.#resolving = resolving;
    return resolving;
  }

  #accept(reply: Reply, range: ByteRange | undefined): Reply | undefined {
    reply.checkedBy(() => this.#check(reply, range));
    this.#finalAddress = reply.address;
    if (reply.status !== 200 || this.#isAll(range)) return reply;
    if (this.ignoresRanges) reply.discard();
    else this.#unreadWhole = reply;
    this.ignoresRanges = true;
    return undefined;
  }

  #check(reply: Reply, range: ByteRange | undefined): void {
    if (isRefusal(reply)) throw this.description.explainRefusal(reply);
    const isPastEnd = reply.status === RANGE_NOT_SATISFIABLE;
    // Only an empty file lacks its first byte.
    const size = statedSize(reply) ?? (isPastEnd && range?.start === 0 ? 0 : undefined);
    this.size ??= size;
    if (size !== undefined && size !== this.size) throw this.changed(`${size} bytes`, `a size of ${this.size}`);
    if (isPastEnd) {
      if (size !== 0) throw this.changed(`no byte ${range?.start}`, `a size of ${this.size}`);
      return;
    }
    this.#checkVersion(reply);
    if (range) promisedLength(reply, range);
  }

  #checkVersion(reply: Reply): void {
    const header = reply.header('etag') === undefined ? 'Last-Modified' : 'ETag';
    const version = reply.header(header.toLowerCase())?.replace(/^W\//, '');
    if (version === undefined) return;
    const key = this.description.pinned ? `${header} ${reply.address.url.origin}` : header;
    const first = this.#versions.get(key) ?? version;
    this.#versions.set(key, first);
    if (version !== first) throw this.changed(`the ${header} ${version}`, first);
  }
}
