// Writes encoded values to their planned places, and takes the checksums by which they are later found to be there still.

import xxhash, { type XXHash } from 'xxhash-wasm';
import { type LocalFile, readExactly, writeExactly } from '../io/descriptor.js';
import type { Kernels } from '../kernels/kernels.js';
import { encodingOf } from '../tensor/encoding.js';
import type { StoredTensor } from '../tensor/weight.js';
import { addressSpaceError } from '../threads/address-space.js';

/** Where a tensor's bytes lie in its file: from `offset` on, in one piece or in slices `stride` bytes apart. */
export interface Placement {
  readonly offset: number;
  readonly bytes: number;
  readonly slices?: { readonly bytes: number; readonly stride: number };
}

export function placementOf({ offset, bytes, shape, stride }: StoredTensor): Placement {
  return { offset, bytes, slices: stride === undefined ? undefined : { bytes: bytes / (shape[0] ?? 1), stride } };
}

/** The place in the file of a tensor's byte. */
export function positionIn({ offset, slices }: Placement, byte: number): number {
  return slices ? offset + Math.floor(byte / slices.bytes) * slices.stride + (byte % slices.bytes) : offset + byte;
}

interface FilePiece {
  readonly position: number;
  readonly length: number;
}

/** The unbroken pieces of the file that `length` of a tensor's bytes, from `start` on, lie in. */
export function* piecesOf(placement: Placement, start: number, length: number): Generator<FilePiece> {
  const sliceBytes = placement.slices?.bytes ?? Infinity;
  for (let byte = start; byte < start + length; ) {
    const piece = Math.min(start + length - byte, sliceBytes - (byte % sliceBytes));
    yield { position: positionIn(placement, byte), length: piece };
    byte += piece;
  }
}

export interface FileOutput extends Placement {
  readonly kind: 'file';
  readonly file: LocalFile;
}

/** Scales that are held back go to shared memory. */
type Output = FileOutput | { readonly kind: 'memory'; readonly memory: Uint8Array };

export interface Outputs {
  readonly dtype: string;
  /** One for each subtensor of that encoding. */
  readonly outputs: readonly Output[];
  /** The same for each further tensor that gets these very bytes. */
  readonly twins?: readonly (readonly Output[])[];
}

let loaded: Awaited<ReturnType<typeof xxhash>> | Error = new Error('xxhash was used before it had loaded.');

/**
 * Each instance reserves much address space. So there is one, and the lack of it fails only what hashes.
 * Whatever hashes awaits this first, since `require` cannot load a module that awaits at its top level.
 */
export const xxhashLoading: Promise<unknown> = xxhash()
  .catch((error: Error) => addressSpaceError(error) ?? error)
  .then((result) => {
    loaded = result;
  });

export function create64(seed?: bigint): XXHash<bigint> {
  if (loaded instanceof Error) throw loaded;
  return loaded.create64(seed);
}

/** The library copies what it is given into a memory of its own, which should stay small and in the cache. */
const HASHED_BYTES = 2 ** 16;

/** A quick checksum of what a unit wrote. Each subtensor's bytes come in order, and the subtensors in any order. */
export class Checksum {
  readonly #subtensors = new Map<number, XXHash<bigint>>();

  add(subtensor: number, bytes: Uint8Array): void {
    const hash = this.#subtensors.get(subtensor) ?? create64(BigInt(subtensor));
    this.#subtensors.set(subtensor, hash);
    for (let done = 0; done < bytes.length; done += HASHED_BYTES)
      hash.update(bytes.subarray(done, done + HASHED_BYTES));
  }

  /** That of other subtensors can be joined to it with `^`. */
  digest(): bigint {
    return [...this.#subtensors.values()].reduce((all, hash) => all ^ hash.digest(), 0n);
  }
}

/** Gives the bytes that went to a file. */
function write(output: Output, start: number, bytes: Uint8Array): Uint8Array | undefined {
  if (output.kind === 'memory') {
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
  { dtype, outputs, twins = [] }: Outputs,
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
    const start = (span.start / blockValues) * subtensor.blockBytes;
    const written = write(outputs[index] as Output, start, bytes);
    for (const twin of twins) write(twin[index] as Output, start, bytes);
    if (written) checksum.add(index, written);
    inBlock += subtensor.blockBytes;
  }
}

/** `rows` pieces of a tensor, each of `bytes` bytes and `step` after the one before. */
export interface Written {
  readonly output: FileOutput;
  readonly start: number;
  readonly bytes: number;
  readonly rows: number;
  readonly step: number;
}

const buffer = new Uint8Array(2 ** 18);

function addPiece(checksum: Checksum, subtensor: number, output: FileOutput, start: number, bytes: number): void {
  for (const { position, length } of piecesOf(output, start, Math.min(bytes, output.bytes - start))) {
    for (let done = 0; done < length; done += buffer.length) {
      const piece = buffer.subarray(0, Math.min(buffer.length, length - done));
      readExactly(output.file, position + done, piece);
      checksum.add(subtensor, piece);
    }
  }
}

/** Reads back what a unit once wrote. */
export function checksumOf(subtensors: readonly Written[]): bigint {
  const checksum = new Checksum();
  for (const [subtensor, { output, start, bytes, rows, step }] of subtensors.entries()) {
    for (let row = 0; row < rows; row++) addPiece(checksum, subtensor, output, start + row * step, bytes);
  }
  return checksum.digest();
}
