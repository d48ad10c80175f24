// Moves a unit between files and the kernels' memory. In memory the parts of an encoding lie together, block by block,
// so that nothing after this needs to know of parts.
import { alignUp } from '../containers/stored-tensor.js';
import type { Kernels } from '../encodings/kernels.js';
import { byteLength, encodingOf, partLengths } from '../encodings/registry.js';
import { writeExactly } from '../io/descriptor.js';
import { piecesOf } from './extent.js';
import type { Destination, Output } from './task.js';

/** A tensor may end within a block, where its encoding allows that. */
export function wholeBlocks(dtype: string, values: number): number {
  return alignUp(values, encodingOf(dtype).blockValues);
}

/** How much room `loadParts` and `store` need for one part at a time. */
export function partRoom(dtype: string, values: number): number {
  return encodingOf(dtype).parts ? Math.max(...partLengths(dtype, wholeBlocks(dtype, values))) : 0;
}

/** `read` fills some bytes with one part of the values. */
export function loadParts(
  kernels: Kernels,
  dtype: string,
  values: number,
  read: (part: number, target: Uint8Array) => void,
  address: number,
  room: number,
): void {
  const { parts, blockBytes, blockValues } = encodingOf(dtype);
  const blocks = values / blockValues;
  if (!parts) {
    read(0, kernels.bytes(address, blocks * blockBytes));
    return;
  }
  let inBlock = 0;
  for (const [index, part] of parts.entries()) {
    read(index, kernels.bytes(room, blocks * part.blockBytes));
    kernels.copyStrided(room, part.blockBytes, address + inBlock, blockBytes, part.blockBytes, blocks);
    inBlock += part.blockBytes;
  }
}

function write(output: Output, start: number, bytes: Uint8Array): void {
  if ('memory' in output) {
    output.memory.set(bytes, start);
    return;
  }
  let done = 0;
  for (const { position, length } of piecesOf(output, start, Math.min(bytes.length, output.bytes - start))) {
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
  const blocks = Math.ceil(span.values / blockValues);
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
