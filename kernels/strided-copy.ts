import { VECTOR_BYTES } from './vectors';

/** Copies pieces of one to two words. The last word overlaps the first, so it ends where the piece does. */
function copyShortPieces<Word>(
  source: usize,
  sourceStride: usize,
  destination: usize,
  destinationStride: usize,
  bytes: usize,
  count: usize,
): void {
  const last = bytes - sizeof<Word>();
  for (; count > 0; count--, source += sourceStride, destination += destinationStride) {
    store<Word>(destination, load<Word>(source));
    if (last > 0) store<Word>(destination + last, load<Word>(source + last));
  }
}

/** Copies `count` pieces of one or more bytes. Strides are in bytes. */
export function copy_strided(from: usize, fromStep: usize, to: usize, toStep: usize, bytes: usize, count: usize): void {
  if (bytes < 2) copyShortPieces<u8>(from, fromStep, to, toStep, bytes, count);
  else if (bytes < 4) copyShortPieces<u16>(from, fromStep, to, toStep, bytes, count);
  else if (bytes < 8) copyShortPieces<u32>(from, fromStep, to, toStep, bytes, count);
  else if (bytes < VECTOR_BYTES) copyShortPieces<u64>(from, fromStep, to, toStep, bytes, count);
  else if (bytes <= 2 * VECTOR_BYTES) copyShortPieces<v128>(from, fromStep, to, toStep, bytes, count);
  else {
    const last = bytes - VECTOR_BYTES;
    for (; count > 0; count--, from += fromStep, to += toStep) {
      for (let at: usize = 0; at < last; at += VECTOR_BYTES) v128.store(to + at, v128.load(from + at));
      v128.store(to + last, v128.load(from + last));
    }
  }
}
