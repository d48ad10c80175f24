// Cuts a file into the stretches in which it is read back.

import { piecesOf } from '../../engine/extent.js';
import type { Placement } from '../../engine/task.js';
import { encodingOf } from '../../tensor/encoding.js';

export interface ScannedTensor extends Placement {
  readonly dtype: string;
}

/** Whole blocks of one tensor. */
interface Piece {
  readonly tensor?: ScannedTensor;
  readonly position: number;
  readonly bytes: number;
}

export interface Stretch {
  readonly start: number;
  end: number;
  readonly pieces: Required<Piece>[];
}

export const STRETCH_BYTES = 4 * 2 ** 20;
/** Reading through a gap of this size costs less than another request. */
const BRIDGED_BYTES = 2 ** 16;

function* cut(position: number, length: number, tensor?: ScannedTensor): Generator<Piece> {
  const step = STRETCH_BYTES - (tensor ? STRETCH_BYTES % encodingOf(tensor.dtype).blockBytes : 0);
  for (let done = 0; done < length; done += step) {
    yield { tensor, position: position + done, bytes: Math.min(step, length - done) };
  }
}

/** In file order, with the gaps below `coveredBytes` as pieces of no tensor. */
function* piecesIn(tensors: readonly ScannedTensor[], coveredBytes: number): Generator<Piece> {
  const pieces = tensors.flatMap((tensor) =>
    [...piecesOf(tensor, 0, tensor.bytes)].flatMap(({ position, length }) => [...cut(position, length, tensor)]),
  );
  let end = 0;
  for (const piece of pieces.sort((a, b) => a.position - b.position)) {
    yield* cut(end, Math.min(piece.position, coveredBytes) - end);
    yield piece;
    end = Math.max(end, piece.position + piece.bytes);
  }
  yield* cut(end, coveredBytes - end);
}

/** They hold the tensors, and all of the file's first `coveredBytes`. They overlap only where tensors do. */
export function stretchesOf(tensors: readonly ScannedTensor[], coveredBytes: number): Stretch[] {
  const stretches: Stretch[] = [];
  for (const { tensor, position, bytes } of piecesIn(tensors, coveredBytes)) {
    let last = stretches.at(-1);
    if (!last || position - last.end > BRIDGED_BYTES || position + bytes - last.start > STRETCH_BYTES) {
      last = { start: position, end: position, pieces: [] };
      stretches.push(last);
    }
    last.end = Math.max(last.end, position + bytes);
    if (tensor) last.pieces.push({ tensor, position, bytes });
  }
  return stretches;
}
