// The codebook in use: sixteen f32 between −1 and 1, in any order, with the tables that the kernels make of it.
import { FLOAT_BYTES, VECTOR_BYTES } from '../vectors';

export const ENTRIES: usize = 16;

export const CODEBOOK = memory.data(16 * 4, 16);
/** The codes, by ascending value. */
export const RANKED_CODES = memory.data(16, 16);
/** Between neighbours in that order, each repeated to fill a vector. */
export const MIDPOINTS = memory.data(15 * 16, 16);
/** Byte 0 of each entry, then byte 1, and so on: a swizzle looks up sixteen codes at once. */
export const PLANES = memory.data(4 * 16, 16);

export function entry(code: usize): f32 {
  return load<f32>(CODEBOOK + code * FLOAT_BYTES);
}

/** Where the caller puts the codebook before `select_codebook`. */
export function codebook_address(): usize {
  return CODEBOOK;
}

/** Of equal entries, such as FP4's two zeros, the lower code ranks first. */
function rankOf(code: usize): usize {
  let rank: usize = 0;
  for (let other: usize = 0; other < ENTRIES; other++) {
    if (entry(other) < entry(code) || (entry(other) === entry(code) && other < code)) rank++;
  }
  return rank;
}

export function select_codebook(): void {
  for (let code: usize = 0; code < ENTRIES; code++) {
    store<u8>(RANKED_CODES + rankOf(code), u8(code));
    for (let plane: usize = 0; plane < FLOAT_BYTES; plane++) {
      store<u8>(PLANES + plane * ENTRIES + code, load<u8>(CODEBOOK + code * FLOAT_BYTES + plane));
    }
  }
  for (let rank: usize = 0; rank < ENTRIES - 1; rank++) {
    const sum = entry(load<u8>(RANKED_CODES + rank)) + entry(load<u8>(RANKED_CODES + rank + 1));
    v128.store(MIDPOINTS + rank * VECTOR_BYTES, f32x4.splat(sum / 2));
  }
}
