// Planning reads the start of each file several times, a few bytes at first. Each read would be a round trip.
import type { OwnedSource } from '../http/source.js';
import { readRange } from '../source.js';

const KIB = 2 ** 10;
/** Configs and indexes, which are read whole in the end. */
const WHOLE_JSON_BYTES = 1024 * KIB;
/** A header of about a thousand tensors, but never more than a small share of the file. */
const HEAD_BYTES = 128 * KIB;
const HEAD_SHARE = 1 / 512;
const BUDGET_BYTES = 16 * 1024 * KIB;

function headLength({ name, size }: OwnedSource): number {
  if (name.endsWith('.json')) return size <= WHOLE_JSON_BYTES ? size : 0;
  return Math.min(HEAD_BYTES, Math.floor(size * HEAD_SHARE));
}

/** Keeps the starts of one repository's files, within a fixed budget. */
export class ReadAhead {
  #bytesLeft = BUDGET_BYTES;

  of(source: OwnedSource): OwnedSource {
    const length = headLength(source);
    if (length === 0 || length > this.#bytesLeft) return source;
    this.#bytesLeft -= length;
    let head: Promise<Uint8Array> | undefined;

    const fetchHead = (): Promise<Uint8Array> =>
      readRange(source, 0, length).catch((error: unknown) => {
        head = undefined;
        throw error;
      });

    const read = async (offset: number, target: Uint8Array): Promise<void> => {
      if (offset === 0 && target.length <= length) head ??= fetchHead();
      const held = head && offset < length ? (await head).subarray(offset, offset + target.length) : [];
      target.set(held);
      await source.read(offset + held.length, target.subarray(held.length));
    };
    return { ...source, read };
  }
}
