// The IQ2 and IQ3 types fit magnitudes, and store each octet's signs apart. Those with seven bits for them need an even
// number of negatives: where it is odd, the value that matters least gets the wrong sign, and a negative magnitude.
import { VECTOR_BYTES, where, zeros } from '../../vectors';
import { groupSpan, VALUES, WEIGHTS } from '../super-block';
import { SIGNS } from './blocks';

const OCTET_SPAN: usize = 8 * VECTOR_BYTES;

/** For the group in hand, a vector an octet. */
const LANE_SIGNS = memory.data(4 * 16, 16);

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

/** Takes the signs out of a group's VALUES, and gives the largest of what is left. */
export function takeSigns(start: usize, end: usize, even: bool): v128 {
  let largest = f32x4.splat(-Infinity);
  for (let octet = start; octet < end; octet += OCTET_SPAN) {
    const signs = signsOf(octet, even);
    v128.store((octet - start) / 8, signs, LANE_SIGNS);
    for (let at = octet, bit = 1; at < octet + OCTET_SPAN; at += VECTOR_BYTES, bit <<= 1) {
      const value = v128.load(at, VALUES);
      const magnitude = where(i32x4.eq(v128.and(signs, i32x4.splat(bit)), zeros()), value, f32x4.neg(value));
      v128.store(at, magnitude, VALUES);
      largest = f32x4.pmax(largest, magnitude);
    }
  }
  return largest;
}

/** Writes a group's part of SIGNS: inverted in the lanes of `inverted`, and zero in those of `blank`. */
export function keepSigns(group: usize, length: usize, inverted: v128, blank: v128): void {
  const octets = length / 8;
  const first = SIGNS + 4 * octets * (group / groupSpan(length));
  for (let octet: usize = 0; octet < octets; octet++) {
    const signs = v128.andnot(v128.xor(v128.load(octet * VECTOR_BYTES, LANE_SIGNS), inverted), blank);
    v128.store8_lane(first + octet, signs, 0);
    v128.store8_lane(first + octets + octet, signs, 4);
    v128.store8_lane(first + 2 * octets + octet, signs, 8);
    v128.store8_lane(first + 3 * octets + octet, signs, 12);
  }
}
