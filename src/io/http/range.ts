import { badAnswer } from './failure.js';
import type { Reply } from './reply.js';

/** `end` is exclusive, unlike in the headers. */
export interface ByteRange {
  readonly start: number;
  readonly end: number;
}

export function rangeHeader({ start, end }: ByteRange): string {
  return `bytes=${start}-${end - 1}`;
}

/** The size of the whole file, if the reply tells it. */
export function statedSize(reply: Reply): number | undefined {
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
