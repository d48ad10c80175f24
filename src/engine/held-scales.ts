// Some parts of a weight can be made only once all its blocks are encoded. Until then their scales wait in memory.

import { encodingOf, type Finishing, valueCount } from '../tensor/encoding.js';
import type { TensorInfo } from '../tensor/weight.js';

/** Shared memory is freed only when every thread has collected it, so it is used again instead. */
export class SharedBuffers {
  readonly #free: SharedArrayBuffer[] = [];

  take(bytes: number): SharedArrayBuffer {
    const size = 2 ** Math.ceil(Math.log2(bytes));
    const index = this.#free.findIndex(({ byteLength }) => byteLength === size);
    return index < 0 ? new SharedArrayBuffer(size) : (this.#free.splice(index, 1)[0] as SharedArrayBuffer);
  }

  giveBack(buffer: SharedArrayBuffer): void {
    this.#free.push(buffer);
  }
}

export class HeldScales {
  /** The encoding of the blocks. */
  readonly dtype: string;
  /** Workers write the scales here. */
  readonly memory: Uint8Array<SharedArrayBuffer>;
  readonly #finishing: Finishing;
  readonly #shape: readonly number[];
  readonly #buffers: SharedBuffers;
  #valuesLeft: number;

  constructor(finishing: Finishing, { shape }: TensorInfo, buffers: SharedBuffers) {
    this.dtype = finishing.blocks;
    this.#finishing = finishing;
    this.#shape = shape;
    this.#buffers = buffers;
    this.#valuesLeft = valueCount(shape);
    const bytes = Math.ceil(this.#valuesLeft / encodingOf(this.dtype).blockValues) * Float32Array.BYTES_PER_ELEMENT;
    this.memory = new Uint8Array(buffers.take(bytes), 0, bytes);
  }

  /** Counts values as encoded. With the last of them, `write` gets each part after the first, and its index. */
  encoded(values: number, write: (subtensor: number, bytes: Uint8Array) => void): void {
    this.#valuesLeft -= values;
    if (this.#valuesLeft > 0) return;
    const { buffer, length } = this.memory;
    const scales = new Float32Array(buffer, 0, length / Float32Array.BYTES_PER_ELEMENT);
    for (const [index, subtensor] of this.#finishing.finish(this.#shape, scales).entries()) {
      write(index + 1, new Uint8Array(subtensor.buffer, subtensor.byteOffset, subtensor.byteLength));
    }
    this.#buffers.giveBack(buffer);
  }
}
