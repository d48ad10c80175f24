import xxhash, { type XXHash } from 'xxhash-wasm';

const { create64 } = await xxhash();

/** A quick checksum of what a unit wrote. Each tensor's bytes come in order, and the tensors in any order. */
export class Checksum {
  readonly #parts = new Map<number, XXHash<bigint>>();

  add(part: number, bytes: Uint8Array): void {
    const hash = this.#parts.get(part) ?? create64(BigInt(part));
    this.#parts.set(part, hash.update(bytes));
  }

  /** That of other parts can be joined to it with `^`. */
  digest(): bigint {
    return [...this.#parts.values()].reduce((all, hash) => all ^ hash.digest(), 0n);
  }
}
