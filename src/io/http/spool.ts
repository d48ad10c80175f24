import fs from 'node:fs';
import { type OpenFile, readExactly, writeExactly } from '../descriptor.js';
import { createTemporaryFile } from '../temporary.js';

/** A growing run of bytes: in memory up to a limit, and in a temporary file beyond it. */
export class Spool {
  readonly #memoryLimit: number;
  readonly #onSpill: () => void;
  #memory = new Uint8Array(0);
  #file: OpenFile | undefined;
  #size = 0;

  constructor(memoryLimit: number, onSpill: () => void) {
    this.#memoryLimit = memoryLimit;
    this.#onSpill = onSpill;
  }

  get size(): number {
    return this.#size;
  }

  append(bytes: Uint8Array): void {
    const size = this.#size + bytes.length;
    if (!this.#file && size > this.#memoryLimit) this.#spill();
    if (this.#file) writeExactly(this.#file, this.#size, bytes);
    else this.#reserve(size).set(bytes, this.#size);
    this.#size = size;
  }

  read(offset: number, target: Uint8Array): void {
    if (this.#file) readExactly(this.#file, offset, target);
    else target.set(this.#memory.subarray(offset, offset + target.length));
  }

  close(): void {
    if (this.#file) fs.closeSync(this.#file.descriptor);
    this.#file = undefined;
    this.#memory = new Uint8Array(0);
  }

  #reserve(size: number): Uint8Array {
    if (size > this.#memory.length) {
      const larger = new Uint8Array(Math.min(2 * size, this.#memoryLimit));
      larger.set(this.#memory);
      this.#memory = larger;
    }
    return this.#memory;
  }

  #spill(): void {
    this.#file = createTemporaryFile();
    this.#onSpill();
    writeExactly(this.#file, 0, this.#memory.subarray(0, this.#size));
    this.#memory = new Uint8Array(0);
  }
}
