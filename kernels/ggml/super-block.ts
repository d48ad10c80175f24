// The K types split a super-block of 256 values into sub-blocks of 16 or 32, each with a scale of its own.
//
// A sub-block's sums must be taken in llama.cpp's order, so they cannot be spread over lanes. Instead each lane holds
// one sub-block, and four sub-blocks make a group:
//
//   source    a0 a1 a2 …   b0 b1 b2 …   c0 c1 c2 …   d0 d1 d2 …   e0 e1 …
//   VALUES    [a0 b0 c0 d0] [a1 b1 c1 d1] [a2 b2 c2 d2] …         [e0 f0 g0 h0] …
//
// A position is a byte offset that applies to VALUES, WEIGHTS and LEVELS alike.
import { FLOAT_BYTES, storeColumns, transposeWords, VECTOR_BYTES } from '../vectors';
import { CODES_PER_VECTOR } from './codes';
import { roundIntoLowBits } from './rounding';

export const SUPER_BLOCK_VALUES: usize = 256;
/** The bytes of a super-block's floats. */
export const SUPER_BLOCK_SPAN: usize = SUPER_BLOCK_VALUES * FLOAT_BYTES;

/** The position of a spare group, where the scales themselves are the values of a search. */
export const SCALE_GROUP: usize = SUPER_BLOCK_SPAN;
const MOST_SUB_BLOCKS: usize = 16;
const ALL_GROUPS_SPAN: usize = SCALE_GROUP + MOST_SUB_BLOCKS * VECTOR_BYTES;

export const VALUES = memory.data(i32(ALL_GROUPS_SPAN), 64);
/** How much each value's error counts in a search. */
export const WEIGHTS = memory.data(i32(ALL_GROUPS_SPAN), 64);
/** The whole number, held as a float, that each value rounds to. */
export const LEVELS = memory.data(i32(ALL_GROUPS_SPAN), 64);

/** One float a sub-block, in order: value ≈ scale × level − depth. */
export const SCALES = memory.data(64, 64);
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

export function gatherValues(source: usize, length: usize): void {
  gather(VALUES, source, length);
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

/** Fills CODES from LEVELS, where the level 0 gets `zeroCode`. */
export function scatterCodes(length: usize, zeroCode: f32): void {
  const shift = f32x4.splat(zeroCode);
  for (let group: usize = 0; group < SUPER_BLOCK_SPAN; group += groupSpan(length)) {
    for (let along: usize = 0; along < length; along += CODES_PER_VECTOR) {
      const position = group + along * VECTOR_BYTES;
      const first = codeWords(position, shift);
      const second = codeWords(position + 64, shift);
      const third = codeWords(position + 128, shift);
      const fourth = codeWords(position + 192, shift);
      storeColumns(first, second, third, fourth, CODES + group / FLOAT_BYTES + along, length);
    }
  }
}

/** Calls `encode` for each super-block, with the address of its columns' importances, or 0 if there are none. */
export function encodeSuperBlocks(
  values: usize,
  blocks: usize,
  rows: usize,
  columns: usize,
  importance: usize,
  blockBytes: usize,
  encode: (values: usize, block: usize, importance: usize) => void,
): void {
  for (let row: usize = 0; row < rows; row++) {
    for (let along: usize = 0; along < columns * FLOAT_BYTES; along += SUPER_BLOCK_SPAN) {
      encode(values, blocks, importance ? importance + along : 0);
      values += SUPER_BLOCK_SPAN;
      blocks += blockBytes;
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
