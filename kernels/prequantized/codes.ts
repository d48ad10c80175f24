// Spreads packed codes out to one byte each.
//
//   GPTQ, compressed-tensors, FP4: a row is one stream of bits, lowest first. Codes may cross bytes and words.
//     3 bits:   byte 0 = | c2 c2 | c1 c1 c1 | c0 c0 c0 |     byte 1 = | c5 | c4 c4 c4 | c3 c3 c3 | c2 |
//
//   AWQ: a word holds one column of eight rows.
//     | row 7 | row 5 | row 3 | row 1 | row 6 | row 4 | row 2 | row 0 |
import { CODES_PER_VECTOR, highNibbles, lowBytes, lowNibbles } from '../ggml/codes';
import { VECTOR_BYTES } from '../vectors';

const WORD_BYTES: usize = 4;

/** The first sixteen of the 32 codes in sixteen bytes. */
export function frontNibbles(bytes: v128): v128 {
  const low = lowNibbles(bytes);
  return v128.shuffle<u8>(low, highNibbles(bytes), 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
}

export function backNibbles(bytes: v128): v128 {
  const low = lowNibbles(bytes);
  return v128.shuffle<u8>(low, highNibbles(bytes), 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
}

function spreadRow(source: usize, destination: usize, count: usize, bits: usize): void {
  let index: usize = 0;
  for (; bits === 4 && index + 2 * CODES_PER_VECTOR <= count; index += 2 * CODES_PER_VECTOR) {
    const bytes = v128.load(source + index / 2);
    v128.store(destination + index, frontNibbles(bytes));
    v128.store(destination + index, backNibbles(bytes), VECTOR_BYTES);
  }
  const mask = (1 << u32(bits)) - 1;
  for (; index < count; index++) {
    const bit = index * bits;
    store<u8>(destination + index, (u32(load<u16>(source + bit / 8)) >> u32(bit % 8)) & mask);
  }
}

/** The source's rows are `stride` bytes apart. It may read one byte past the last. */
export function spread_codes(
  source: usize,
  stride: usize,
  destination: usize,
  rows: usize,
  columns: usize,
  bits: usize,
): void {
  for (; rows > 0; rows--, source += stride, destination += columns) spreadRow(source, destination, columns, bits);
}

/** Takes the four bits from `shift` up out of each of `count` words. */
export function pick_nibbles(words: usize, shift: u32, destination: usize, count: usize): void {
  let index: usize = 0;
  for (; index + CODES_PER_VECTOR <= count; index += CODES_PER_VECTOR) {
    const at = words + index * WORD_BYTES;
    const bytes = lowBytes(
      i32x4.shr_u(v128.load(at, 0), shift),
      i32x4.shr_u(v128.load(at, 16), shift),
      i32x4.shr_u(v128.load(at, 32), shift),
      i32x4.shr_u(v128.load(at, 48), shift),
    );
    v128.store(destination + index, lowNibbles(bytes));
  }
  for (; index < count; index++) store<u8>(destination + index, (load<u32>(words + index * WORD_BYTES) >> shift) & 15);
}

/** Adds 128 to signed bytes, in place. */
export function make_unsigned(codes: usize, count: usize): void {
  const end = codes + count;
  for (; codes + VECTOR_BYTES <= end; codes += VECTOR_BYTES) {
    v128.store(codes, v128.xor(v128.load(codes), i8x16.splat(-128)));
  }
  for (; codes < end; codes++) store<u8>(codes, load<u8>(codes) ^ 0x80);
}
