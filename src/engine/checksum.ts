import xxhash, { type XXHash } from 'xxhash-wasm';
import { addressSpaceError } from '../threads/address-space.js';

/** Each instance reserves much address space. So there is one, and the lack of it fails only what hashes. */
const loaded = await xxhash().catch((error: Error) => addressSpaceError(error) ?? error);

export function create64(seed?: bigint): XXHash<bigint> {
  if (loaded instanceof Error) throw loaded;
  return loaded.create64(seed);
}

/** A quick checksum of what a unit wrote. Each tensor's bytes come in order, and the tensors in any order. */
export class Checksum {
  readonly #parts = new Map<number, XXHash<bigint>>();

  add(subtensor: number, bytes: Uint8Array): void {
    const hash = this.#parts.get(subtensor) ?? create64(BigInt(subtensor));
    this.#parts.set(subtensor, hash.update(bytes));
  }

  /** That of other parts can be joined to it with `^`. */
  digest(): bigint {
    return [...this.#parts.values()].reduce((all, hash) => all ^ hash.digest(), 0n);
  }
}
