// Moves a unit between files and the kernels' memory. In memory the parts of an encoding lie together, block by block,
// so that nothing after this needs to know of parts.
import type { Kernels } from '../encodings/kernels.js';
import { byteLength, encodingOf, partLengths } from '../encodings/registry.js';
import { readExactly, writeExactly } from '../io/descriptor.js';
import { piecesOf } from './extent.js';
import type { Destination, Input, Output, StoredUnit } from './task.js';

/** How much room `load` and `store` need for one part at a time. */
export function partRoom(dtype: string, values: number): number {
  return encodingOf(dtype).parts ? Math.max(...partLengths(dtype, values)) : 0;
}

function read(input: Input, target: Uint8Array): void {
  if ('fetched' in input) target.set(input.fetched);
  else readExactly(input.file, input.offset, target);
}

export function load(
  kernels: Kernels,
  { inputs, dtype, rows, columns }: StoredUnit,
  address: number,
  room: number,
): void {
  const { parts, blockBytes, blockValues } = encodingOf(dtype);
  const blocks = (rows * columns) / blockValues;
  if (!parts) {
    read(inputs[0] as Input, kernels.bytes(address, blocks * blockBytes));
    return;
  }
  let inBlock = 0;
  for (const [index, part] of parts.entries()) {
    read(inputs[index] as Input, kernels.bytes(room, blocks * part.blockBytes));
    kernels.copyStrided(room, part.blockBytes, address + inBlock, blockBytes, part.blockBytes, blocks);
    inBlock += part.blockBytes;
  }
}

function write(output: Output, start: number, bytes: Uint8Array): void {
  let done = 0;
  for (const { position, length } of piecesOf(output, start, bytes.length)) {
    writeExactly(output.file, position, bytes.subarray(done, done + length));
    done += length;
  }
}

/** Writes `values` encoded values from `address`, as those from `start` on in their tensor. */
export function store(
  kernels: Kernels,
  { dtype, outputs }: Destination,
  span: { readonly start: number; readonly values: number },
  address: number,
  room: number,
): void {
  const { parts, blockBytes, blockValues } = encodingOf(dtype);
  if (!parts) {
    write(outputs[0] as Output, byteLength(dtype, span.start), kernels.bytes(address, byteLength(dtype, span.values)));
    return;
  }
  const blocks = span.values / blockValues;
  let inBlock = 0;
  for (const [index, part] of parts.entries()) {
    kernels.copyStrided(address + inBlock, blockBytes, room, part.blockBytes, part.blockBytes, blocks);
    write(
      outputs[index] as Output,
      (span.start / blockValues) * part.blockBytes,
      kernels.bytes(room, blocks * part.blockBytes),
    );
    inBlock += part.blockBytes;
  }
}
