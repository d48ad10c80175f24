// The IQ2 and IQ3 types fit magnitudes, and store each octet's signs apart. Those with seven bits for them need an even
// number of negatives: where it is odd, the value that matters least gets the wrong sign, and a negative magnitude.
import { FLOAT_BYTES, VECTOR_BYTES, where, zeros } from '../../vectors';
import { groupSpan, VALUES, WEIGHTS } from '../super-block';
import { SIGNS } from './blocks';

const OCTET_SPAN: usize = 8 * VECTOR_BYTES;

function weightedSquare(at: usize): v128 {
  const value = v128.load(at, VALUES);
  return f32x4.mul(f32x4.mul(v128.load(at, WEIGHTS), value), value);
}

/** The bit of the first value with the least weighted square. */
function leastBit(octet: usize): v128 {
  let least = weightedSquare(octet);
  let chosen = i32x4.splat(1);
  for (let at = octet + VECTOR_BYTES, bit = 2; at < octet + OCTET_SPAN; at += VECTOR_BYTES, bit <<= 1) {
    const square = weightedSquare(at);
    chosen = where(f32x4.lt(square, least), i32x4.splat(bit), chosen);
    least = f32x4.pmin(least, square);
  }
  return chosen;
}

function signsOf(octet: usize, even: bool): v128 {
  let signs = zeros();
  let isOdd = zeros();
  for (let at = octet, bit = 1; at < octet + OCTET_SPAN; at += VECTOR_BYTES, bit <<= 1) {
    const negative = f32x4.lt(v128.load(at, VALUES), zeros());
    signs = v128.or(signs, v128.and(negative, i32x4.splat(bit)));
    isOdd = v128.xor(isOdd, negative);
  }
  return even ? v128.xor(signs, v128.and(isOdd, leastBit(octet))) : signs;
}

/** The lanes are sub-blocks, which have `octets` bytes each. */
function storeSigns(first: usize, octets: usize, signs: v128): void {
  v128.store8_lane(first, signs, 0);
  v128.store8_lane(first + octets, signs, 4);
  v128.store8_lane(first + octets * 2, signs, 8);
  v128.store8_lane(first + octets * 3, signs, 12);
}

/** Moves the signs of a group's VALUES to SIGNS, and gives the largest of what is left. */
export function takeSigns(group: usize, length: usize, even: bool): v128 {
  let largest = f32x4.splat(-Infinity);
  let first = SIGNS + group / (8 * FLOAT_BYTES);
  for (let octet = group; octet < group + groupSpan(length); octet += OCTET_SPAN, first++) {
    const signs = signsOf(octet, even);
    storeSigns(first, length / 8, signs);
    for (let at = octet, bit = 1; at < octet + OCTET_SPAN; at += VECTOR_BYTES, bit <<= 1) {
      const value = v128.load(at, VALUES);
      const magnitude = where(i32x4.eq(v128.and(signs, i32x4.splat(bit)), zeros()), value, f32x4.neg(value));
      v128.store(at, magnitude, VALUES);
      largest = f32x4.pmax(largest, magnitude);
    }
  }
  return largest;
}

export function clearSigns(subBlock: usize, length: usize): void {
  memory.fill(SIGNS + (subBlock * length) / 8, 0, length / 8);
}

export function invertSigns(subBlock: usize, length: usize): void {
  const first = SIGNS + (subBlock * length) / 8;
  for (let at = first; at < first + length / 8; at++) store<u8>(at, ~load<u8>(at));
}
