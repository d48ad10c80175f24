// Q4_K and Q5_K: 8 sub-blocks of 32 values.
//
//   Q4_K  144 bytes  | scale unit: f16 | depth unit: f16 | multiples: 12 |                  low bits: 128 |
//   Q5_K  176 bytes  | scale unit: f16 | depth unit: f16 | multiples: 12 | fifth bits: 32 | low bits: 128 |
//
//   code: a field of 4 low bits, and for Q5_K a field of 1 more, both in runs of 32
//   multiples have 6 bits:   bytes 0 to 3    | high 2 of scale s + 4 | scale s |
//                            bytes 4 to 7    | high 2 of depth s + 4 | depth s |
//                            bytes 8 to 11   | low 4 of depth s + 4  | low 4 of scale s + 4 |
//   value = (scale unit × scale) × code − (depth unit × depth)
import { packField, unpackField } from './bit-fields';
import { ErrorMeasure, searchAffine } from './search/affine';
import { weighByMagnitudeAndSpread } from './search/weights';
import { expandAffine, refitLevels, restoreMultiples, unsignedMultiples } from './sub-scales';
import { DEPTHS, forEachSuperBlock, gatherValues, SCALES, scatterCodes } from './super-block';

const Q4_BLOCK_BYTES: usize = 144;
const Q5_BLOCK_BYTES: usize = 176;
const HEADER_BYTES: usize = 16;
const Q5_LOW_BITS_AT: usize = 48;
const SHARED_NIBBLES_AT: usize = 12;
const LENGTH: usize = 32;
const SUB_BLOCKS: usize = 8;
const HIGHEST_MULTIPLE: i8 = 63;

// Masks for four multiples at a time.
const LOW_FOUR: u32 = 0x0f0f0f0f;
const HIGH_TWO: u32 = 0x30303030;

/** Scales and depths have the same layout, side by side: `side` is 0 for scales and 1 for depths. */
function readSide(block: usize, side: u32, floats: usize): void {
  const own = load<u32>(block + 4 + 4 * side);
  const shared = load<u32>(block + SHARED_NIBBLES_AT) >> (4 * side);
  const front = own & (HIGH_TWO | LOW_FOUR);
  const back = ((own >> 2) & HIGH_TWO) | (shared & LOW_FOUR);
  restoreMultiples(floats, i32x4(front, back, 0, 0), block + 2 * side);
}

/** Gives the side's part of the shared nibbles. */
function writeSide(block: usize, side: u32, floats: usize): u32 {
  const wrapped = unsignedMultiples(floats, SUB_BLOCKS, f32(HIGHEST_MULTIPLE), block + 2 * side);
  const multiples = i8x16.min_u(wrapped, i8x16.splat(HIGHEST_MULTIPLE));
  const front: u32 = i32x4.extract_lane(multiples, 0);
  const back: u32 = i32x4.extract_lane(multiples, 1);
  store<u32>(block + 4 + 4 * side, front | ((back & HIGH_TWO) << 2));
  return (back & LOW_FOUR) << (4 * side);
}

function readScales(block: usize): void {
  readSide(block, 0, SCALES);
  readSide(block, 1, DEPTHS);
}

/** Writes a block's header, and leaves its codes in CODES. */
function fitBlock(values: usize, block: usize, highestLevel: f32, firstStretch: f32, trials: i32): void {
  gatherValues(values, LENGTH);
  weighByMagnitudeAndSpread(LENGTH);
  searchAffine(LENGTH, highestLevel, firstStretch, 0.1, trials, ErrorMeasure.Squared);
  store<u32>(block + SHARED_NIBBLES_AT, writeSide(block, 0, SCALES) | writeSide(block, 1, DEPTHS));
  readScales(block);
  refitLevels(LENGTH, 0, highestLevel, true);
  scatterCodes(LENGTH, 0);
}

function encodeQ4Block(values: usize, block: usize): void {
  fitBlock(values, block, 15, -1, 21);
  packField(block + HEADER_BYTES, 0, 4, 32);
}

function encodeQ5Block(values: usize, block: usize): void {
  fitBlock(values, block, 31, -0.5, 16);
  packField(block + Q5_LOW_BITS_AT, 0, 4, 32);
  packField(block + HEADER_BYTES, 4, 1, 32);
}

function decodeQ4Block(values: usize, block: usize): void {
  readScales(block);
  unpackField(block + HEADER_BYTES, 0, 4, 32);
  expandAffine(values, LENGTH);
}

function decodeQ5Block(values: usize, block: usize): void {
  readScales(block);
  unpackField(block + Q5_LOW_BITS_AT, 0, 4, 32);
  unpackField(block + HEADER_BYTES, 4, 1, 32);
  expandAffine(values, LENGTH);
}

export function encode_q4_k(source: usize, destination: usize, rows: usize, columns: usize): void {
  forEachSuperBlock(source, destination, rows * columns, Q4_BLOCK_BYTES, encodeQ4Block);
}

export function decode_q4_k(source: usize, destination: usize, count: usize): void {
  forEachSuperBlock(destination, source, count, Q4_BLOCK_BYTES, decodeQ4Block);
}

export function encode_q5_k(source: usize, destination: usize, rows: usize, columns: usize): void {
  forEachSuperBlock(source, destination, rows * columns, Q5_BLOCK_BYTES, encodeQ5Block);
}

export function decode_q5_k(source: usize, destination: usize, count: usize): void {
  forEachSuperBlock(destination, source, count, Q5_BLOCK_BYTES, decodeQ5Block);
}
