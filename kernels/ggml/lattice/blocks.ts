// What the lattice types share. A super-block has 8 sub-blocks of 32 values, and a sub-block has 4 octets of 8:
//
//   value = (unit × (2 × multiple + 1)) × ±coordinate
//
// A decoder puts coordinates in CODES, scales in SCALES and signs in SIGNS, and then expands them. The products fit an
// f32 exactly, so their order does not matter.
import { FLOAT_BYTES } from '../../vectors';
import { CODES_PER_VECTOR, spreadBits } from '../codes';
import { expandSymmetric } from '../sub-scales';
import { CODES, SCALES, SUPER_BLOCK_VALUES } from '../super-block';

export const SUB_BLOCKS: usize = 8;
export const OCTETS: usize = 32;
export const OCTETS_PER_SUB_BLOCK: usize = 4;
/** Some types give each half of a sub-block its own multiple. */
export const HALVES: usize = 16;

/** One byte an octet. A set bit negates its value. */
export const SIGNS = memory.data(i32(OCTETS), 16);

/** Reads one of the fields of 1, 2 or 4 bits that fill consecutive bytes from their lowest bits up. */
export function fieldAt(bytes: usize, index: usize, width: usize): u32 {
  const bit = index * width;
  return (u32(load<u8>(bytes + bit / 8)) >> u32(bit % 8)) & ((1 << u32(width)) - 1);
}

export function setHalfScale(half: usize, unit: f32, multiple: u32): void {
  store<f32>(half * FLOAT_BYTES, unit * f32(i32(2 * multiple + 1)), SCALES);
}

export function setSubBlockScale(subBlock: usize, unit: f32, multiple: u32): void {
  setHalfScale(2 * subBlock, unit, multiple);
  setHalfScale(2 * subBlock + 1, unit, multiple);
}

/** Takes the low seven bits. The eighth sign makes the number of negative values even. */
export function setEvenSigns(octet: usize, bits: u32): void {
  const seven = bits & 0x7f;
  store<u8>(octet, seven | (popcnt(seven) << 7), SIGNS);
}

/** Takes a sub-block's scale and signs from the word that both XXS types use:   | multiple: 4 | 4 × even signs: 7 | */
export function readSharedWord(subBlock: usize, unit: f32, word: u32): void {
  setSubBlockScale(subBlock, unit, word >> 28);
  for (let along: usize = 0; along < OCTETS_PER_SUB_BLOCK; along++, word >>= 7) {
    setEvenSigns(subBlock * OCTETS_PER_SUB_BLOCK + along, word);
  }
}

/** Adds to such fields, which start as zeros. */
export function putField(bytes: usize, index: usize, width: usize, field: u32): void {
  const bit = index * width;
  store<u8>(bytes + bit / 8, u32(load<u8>(bytes + bit / 8)) | (field << u32(bit % 8)));
}

/** The inverse of `setEvenSigns`. */
export function evenSignsOf(octet: usize): u32 {
  return u32(load<u8>(octet, SIGNS)) & 0x7f;
}

/** The inverse of `readSharedWord`. */
export function sharedWordOf(subBlock: usize, multiple: u32): u32 {
  let word = multiple << 28;
  for (let along: usize = 0; along < OCTETS_PER_SUB_BLOCK; along++) {
    word |= evenSignsOf(subBlock * OCTETS_PER_SUB_BLOCK + along) << (7 * u32(along));
  }
  return word;
}

/** Writes a super-block's values. `signs` is SIGNS, or 32 such bytes in the block itself. */
export function expandSigned(values: usize, signs: usize): void {
  for (let index: usize = 0; index < SUPER_BLOCK_VALUES; index += CODES_PER_VECTOR) {
    // Where it is −1, this flips the bits and adds one.
    const negative = spreadBits(signs + index / 8);
    v128.store(index, i8x16.sub(v128.xor(v128.load(index, CODES), negative), negative), CODES);
  }
  expandSymmetric(values, 0);
}
