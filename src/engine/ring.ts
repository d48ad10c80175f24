/** Shared memory that is lent out and given back in the same order, so that downloads leave no garbage. */
export class Ring {
  readonly #memory: SharedArrayBuffer;
  readonly #lent: Uint8Array[] = [];

  constructor(capacity: number) {
    this.#memory = new SharedArrayBuffer(capacity);
  }

  /** Undefined until enough has been given back. */
  lend(length: number): Uint8Array | undefined {
    const start = this.#findRoom(length);
    if (start === undefined) return undefined;
    const bytes = new Uint8Array(this.#memory, start, length);
    this.#lent.push(bytes);
    return bytes;
  }

  giveBackOldest(): void {
    this.#lent.shift();
  }

  #findRoom(length: number): number | undefined {
    const oldest = this.#lent[0];
    const newest = this.#lent.at(-1);
    if (!oldest || !newest) return 0;
    const end = newest.byteOffset + newest.length;
    const hasWrapped = newest.byteOffset < oldest.byteOffset;
    if (hasWrapped) return end + length <= oldest.byteOffset ? end : undefined;
    if (end + length <= this.#memory.byteLength) return end;
    return length <= oldest.byteOffset ? 0 : undefined;
  }
}
