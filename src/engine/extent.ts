import type { StoredTensor } from '../containers/stored-tensor.js';
import type { Extent } from './task.js';

export function extentOf({ offset, bytes, shape, stride }: StoredTensor): Extent {
  return { offset, bytes, slices: stride === undefined ? undefined : { bytes: bytes / (shape[0] ?? 1), stride } };
}

/** The place in the file of a tensor's byte. */
export function positionIn({ offset, slices }: Extent, byte: number): number {
  return slices ? offset + Math.floor(byte / slices.bytes) * slices.stride + (byte % slices.bytes) : offset + byte;
}

/** The unbroken pieces of the file that `length` of a tensor's bytes, from `start` on, lie in. */
export function* piecesOf(
  extent: Extent,
  start: number,
  length: number,
): Generator<{ position: number; length: number }> {
  const sliceBytes = extent.slices?.bytes ?? Infinity;
  for (let byte = start; byte < start + length; ) {
    const piece = Math.min(start + length - byte, sliceBytes - (byte % sliceBytes));
    yield { position: positionIn(extent, byte), length: piece };
    byte += piece;
  }
}
