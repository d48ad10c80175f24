// Where a tensor's bytes lie in its file.
import type { StoredTensor } from '../tensor/weight.js';

/** From `offset` on, in one piece or in slices `stride` bytes apart. */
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

/** The unbroken pieces of the file that `length` of a tensor's bytes, from `start` on, lie in. */
export function* piecesOf(
  placement: Placement,
  start: number,
  length: number,
): Generator<{ position: number; length: number }> {
  const sliceBytes = placement.slices?.bytes ?? Infinity;
  for (let byte = start; byte < start + length; ) {
    const piece = Math.min(start + length - byte, sliceBytes - (byte % sliceBytes));
    yield { position: positionIn(placement, byte), length: piece };
    byte += piece;
  }
}
