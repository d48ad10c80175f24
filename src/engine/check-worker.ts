// A worker thread that reads back what a unit once wrote.
import { readExactly } from '../io/descriptor.js';
import { serve } from '../threads/serve.js';
import { Checksum } from './checksum.js';
import { piecesOf } from './extent.js';
import type { FileOutput } from './task.js';

/** `rows` stretches of a tensor, each of `bytes` bytes and `step` after the one before. */
export interface Written {
  readonly output: FileOutput;
  readonly start: number;
  readonly bytes: number;
  readonly rows: number;
  readonly step: number;
}

const buffer = new Uint8Array(2 ** 18);

function addStretch(checksum: Checksum, subtensor: number, output: FileOutput, start: number, bytes: number): void {
  for (const { position, length } of piecesOf(output, start, Math.min(bytes, output.bytes - start))) {
    for (let done = 0; done < length; done += buffer.length) {
      const piece = buffer.subarray(0, Math.min(buffer.length, length - done));
      readExactly(output.file, position + done, piece);
      checksum.add(subtensor, piece);
    }
  }
}

export function checksumOf(subtensors: readonly Written[]): bigint {
  const checksum = new Checksum();
  for (const [subtensor, { output, start, bytes, rows, step }] of subtensors.entries()) {
    for (let row = 0; row < rows; row++) addStretch(checksum, subtensor, output, start + row * step, bytes);
  }
  return checksum.digest();
}

export default serve(checksumOf);
