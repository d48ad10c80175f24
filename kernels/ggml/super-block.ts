// The K types split a super-block of 256 values into sub-blocks of 16 or 32, each with a scale of its own.
//
// A sub-block's sums must be taken in llama.cpp's order, so they cannot be spread over lanes. Instead each lane holds
// one sub-block, and four sub-blocks make a group:
//
//   source    a0 a1 a2 …   b0 b1 b2 …   c0 c1 c2 …   d0 d1 d2 …   e0 e1 …
//   VALUES    [a0 b0 c0 d0] [a1 b1 c1 d1] [a2 b2 c2 d2] …         [e0 f0 g0 h0] …
//
// A position is a byte offset that applies to VALUES, WEIGHTS and LEVELS alike.
import { FLOAT_BYTES, transposeWords, VECTOR_BYTES, zeros } from '../vectors';
import { roundIntoLowBits } from './rounding';

export const SUPER_BLOCK_VALUES: usize = 256;
/** The bytes of a super-block's floats. */
export const SUPER_BLOCK_SPAN: usize = SUPER_BLOCK_VALUES * FLOAT_BYTES;

export const VALUES = memory.data(i32(SUPER_BLOCK_SPAN), 64);
/** How much each value's error counts in a search. */
export const WEIGHTS = memory.data(i32(SUPER_BLOCK_SPAN), 64);
/** The whole number, held as a float, that each value rounds to. */
export const LEVELS = memory.data(i32(SUPER_BLOCK_SPAN), 64);

/** One float a sub-block, in order: value ≈ scale × level − depth. */
export const SCALES = memory.data(128, 64);
export const DEPTHS = memory.data(64, 64);
/** One byte a value, in the source's order: the level, shifted to start at 0. */
export const CODES = memory.data(i32(SUPER_BLOCK_VALUES), 64);

/** The bytes of one group, for sub-blocks of `length` values. */
export function groupSpan(length: usize): usize {
  return length * VECTOR_BYTES;
}

/** The position of a sub-block's first value. Each next one is a vector further on. */
export function subBlockStart(subBlock: usize, length: usize): usize {
  return (subBlock / 4) * groupSpan(length) + (subBlock % 4) * FLOAT_BYTES;
}

/** Fills VALUES or WEIGHTS from 256 consecutive floats. */
export function gather(lanes: usize, source: usize, length: usize): void {
  const subBlockSpan = length * FLOAT_BYTES;
  for (let group: usize = 0; group < SUPER_BLOCK_SPAN; group += groupSpan(length)) {
    for (let along: usize = 0; along < subBlockSpan; along += VECTOR_BYTES) {
      transposeWords(source + group + along, subBlockSpan, lanes + group + 4 * along, VECTOR_BYTES);
    }
  }
}

/** What a value weighs where no weights are given. The spread is the root mean square of its sub-block. */
export enum Weighing {
  Square,
  Magnitude,
  MagnitudeAndSpread,
}

function spreadOf(group: usize, length: usize): v128 {
  let squares = zeros();
  for (let at = group; at < group + groupSpan(length); at += VECTOR_BYTES) {
    const value = v128.load(at, VALUES);
    squares = f32x4.add(squares, f32x4.mul(value, value));
  }
  return f32x4.sqrt(f32x4.div(squares, f32x4.splat(f32(length))));
}

/** Fills WEIGHTS from VALUES. */
export function weighByValues(weighing: Weighing, length: usize): void {
  for (let group: usize = 0; group < SUPER_BLOCK_SPAN; group += groupSpan(length)) {
    const spread = weighing === Weighing.MagnitudeAndSpread ? spreadOf(group, length) : zeros();
    for (let at = group; at < group + groupSpan(length); at += VECTOR_BYTES) {
      const value = v128.load(at, VALUES);
      const weight = weighing === Weighing.Square ? f32x4.mul(value, value) : f32x4.add(spread, f32x4.abs(value));
      v128.store(at, weight, WEIGHTS);
    }
  }
}

function codeByte(position: usize, zeroCode: v128): v128 {
  return v128.and(roundIntoLowBits(f32x4.add(v128.load(position, LEVELS), zeroCode)), i32x4.splat(0xff));
}

/** Four consecutive codes of a sub-block in each lane. */
function codeWords(position: usize, zeroCode: v128): v128 {
  const front = v128.or(codeByte(position, zeroCode), i32x4.shl(codeByte(position + 16, zeroCode), 8));
  const back = v128.or(codeByte(position + 32, zeroCode), i32x4.shl(codeByte(position + 48, zeroCode), 8));
  return v128.or(front, i32x4.shl(back, 16));
}

/** Writes LEVELS as bytes in the source's order, where the level 0 gets `zeroCode`. */
export function scatterCodes(destination: usize, length: usize, zeroCode: f32): void {
  const shift = f32x4.splat(zeroCode);
  for (let group: usize = 0; group < SUPER_BLOCK_SPAN; group += groupSpan(length)) {
    for (let along: usize = 0; along < length; along += 4) {
      const words = inline.always(codeWords(group + along * VECTOR_BYTES, shift));
      const first = destination + group / FLOAT_BYTES + along;
      v128.store32_lane(first, words, 0);
      v128.store32_lane(first + length, words, 1);
      v128.store32_lane(first + 2 * length, words, 2);
      v128.store32_lane(first + 3 * length, words, 3);
    }
  }
}

export function decodeSuperBlocks(
  blocks: usize,
  values: usize,
  count: usize,
  blockBytes: usize,
  decode: (values: usize, block: usize) => void,
): void {
  for (let index: usize = 0; index < count / SUPER_BLOCK_VALUES; index++) {
    decode(values + index * SUPER_BLOCK_SPAN, blocks + index * blockBytes);
  }
}
