// Moves a unit between files and the kernels' memory. In memory the parts of an encoding lie together, block by block,
// so that nothing after this needs to know of parts.
import { writeExactly } from '../io/descriptor.js';
import type { Kernels } from '../kernels/kernels.js';
import { encodingOf } from '../tensor/encoding.js';
import type { Checksum } from './checksum.js';
import { piecesOf } from './extent.js';
import type { Conversion, Output } from './task.js';

/** Gives the bytes that went to a file. */
function write(output: Output, start: number, bytes: Uint8Array): Uint8Array | undefined {
  if ('memory' in output) {
    output.memory.set(bytes, start);
    return undefined;
  }
  let done = 0;
  for (const { position, length } of piecesOf(output, start, Math.min(bytes.length, output.bytes - start))) {
    writeExactly(output.file, position, bytes.subarray(done, done + length));
    done += length;
  }
  return bytes.subarray(0, done);
}

/** Writes `values` encoded values from `address`, as those from `start` on in their tensor. */
export function store(
  kernels: Kernels,
  { dtype, outputs }: Conversion,
  span: { readonly start: number; readonly values: number },
  { address, room }: { readonly address: number; readonly room: number },
  checksum: Checksum,
): void {
  const encoding = encodingOf(dtype);
  const { subtensors, blockBytes, blockValues } = encoding;
  const blocks = Math.ceil(span.values / blockValues);
  let inBlock = 0;
  for (const [index, subtensor] of (subtensors ?? [encoding]).entries()) {
    if (subtensors)
      kernels.copyStrided(address + inBlock, blockBytes, room, subtensor.blockBytes, subtensor.blockBytes, blocks);
    const bytes = kernels.bytes(subtensors ? room : address, blocks * subtensor.blockBytes);
    const written = write(outputs[index] as Output, (span.start / blockValues) * subtensor.blockBytes, bytes);
    if (written) checksum.add(index, written);
    inBlock += subtensor.blockBytes;
  }
}
