// Codes form one little-endian bit stream: code i has bits [i × bits, (i + 1) × bits). At three bits:
//
//   byte 0     byte 1     byte 2
//   22111000   54443332   77766655      highest bit first; eight codes always fill `bits` whole bytes
//
// Packing joins neighbours three times (lanes of 8, 16, 32, then 64 bits) and closes the gap between the two halves.
// Unpacking undoes those steps. Both run up to a vector past the end of the stream, so it must be in working space.
import { VECTOR_BYTES } from '../vectors';

/** The indices 0 to 15, with `gap` added from `first` on. */
function indicesWithGap(first: i32, gap: i32): v128 {
  const indices = i8x16(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  return i8x16.add(indices, v128.and(i8x16.ge_s(indices, i8x16.splat(i8(first))), i8x16.splat(i8(gap))));
}

/** Packs one-byte codes. `count` is a multiple of 16. */
export function packCodes(codes: usize, stream: usize, count: usize, bits: i32): void {
  const single = i16x8.splat(0xff);
  const pair = i32x4.splat(0xffff);
  const quartet = i64x2.splat(0xffffffff);
  const closeGap = indicesWithGap(bits, 8 - bits);
  for (const end = codes + count; codes < end; codes += VECTOR_BYTES, stream += 2 * bits) {
    const singles = v128.load(codes);
    const pairs = v128.or(v128.and(singles, single), i16x8.shl(i16x8.shr_u(singles, 8), bits));
    const quartets = v128.or(v128.and(pairs, pair), i32x4.shl(i32x4.shr_u(pairs, 16), 2 * bits));
    const octets = v128.or(v128.and(quartets, quartet), i64x2.shl(i64x2.shr_u(quartets, 32), 4 * bits));
    v128.store(stream, i8x16.swizzle(octets, closeGap));
  }
}

/** Gives each code a byte. `count` is a multiple of 16. */
export function unpackCodes(stream: usize, codes: usize, count: usize, bits: i32): void {
  const codeBits = i8x16.splat(i8((i32(1) << bits) - 1));
  const pair = i32x4.splat(0xffff);
  const single = i16x8.splat(0xff);
  const quartet = i64x2.splat(0xffffffff);
  const openGap = indicesWithGap(8, bits - 8);
  // Each lane carries stray bits above its codes, until the last mask.
  for (const end = codes + count; codes < end; codes += VECTOR_BYTES, stream += 2 * bits) {
    const octets = i8x16.swizzle(v128.load(stream), openGap);
    const quartets = v128.bitselect(octets, i64x2.shl(octets, 32 - 4 * bits), quartet);
    const pairs = v128.bitselect(quartets, i32x4.shl(quartets, 16 - 2 * bits), pair);
    const singles = v128.bitselect(pairs, i16x8.shl(pairs, 8 - bits), single);
    v128.store(codes, v128.and(singles, codeBits));
  }
}
