import { readRange, type Source } from '../../io/source.js';

/** A source that answers from memory where it can, since a zip reader makes many tiny reads and each may be a request. */
export class HeldSource implements Source {
  readonly name: string;
  readonly location: string;
  readonly size: number;
  readonly #source: Source;
  readonly #held: { readonly offset: number; readonly bytes: Uint8Array }[] = [];

  constructor(source: Source) {
    this.name = source.name;
    this.location = source.location;
    this.size = source.size;
    this.#source = source;
  }

  /** Reads as much of a range as the file has, and keeps it. */
  async hold(start: number, end: number): Promise<void> {
    const offset = Math.max(0, start);
    const length = Math.min(end, this.size) - offset;
    if (length > 0) this.#held.push({ offset, bytes: await readRange(this, offset, length) });
  }

  async read(offset: number, target: Uint8Array): Promise<void> {
    const end = offset + target.length;
    const block = this.#held.find((each) => each.offset <= offset && end <= each.offset + each.bytes.length);
    if (block) target.set(block.bytes.subarray(offset - block.offset, end - block.offset));
    else await this.#source.read(offset, target);
  }
}
