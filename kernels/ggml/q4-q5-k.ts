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
import { weighBatch } from '../refined/groups';
import { searchSuperBlock, takeDepths, takeScales } from '../refined/super-blocks';
import { Batch, encodeSuperBlocks, firstBatch } from './batch';
import { packField, unpackField } from './bit-fields';
import { findAffine, findAffineFinely, findUnsignedUnits, Side } from './found';
import { Method } from './search';
import { expandAffine, fitSide, refitCodes, restoreMultiples } from './sub-scales';
import { DEPTHS, decodeSuperBlocks, SCALES, Weighing } from './super-block';
import { weighSuperBlocks } from './weights';

const Q4_BLOCK_BYTES: usize = 144;
const Q5_BLOCK_BYTES: usize = 176;
const HEADER_BYTES: usize = 16;
const Q5_LOW_BITS_AT: usize = 48;
const SHARED_NIBBLES_AT: usize = 12;
const LENGTH: usize = 32;
const Q4_HIGHEST_LEVEL: f32 = 15;
const Q5_HIGHEST_LEVEL: f32 = 31;
const HIGHEST_MULTIPLE: u8 = 63;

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
function packSide(block: usize, side: u32, multiples: v128): u32 {
  const front: u32 = i32x4.extract_lane(multiples, 0);
  const back: u32 = i32x4.extract_lane(multiples, 1);
  store<u32>(block + 4 + 4 * side, front | ((back & HIGH_TWO) << 2));
  return (back & LOW_FOUR) << (4 * side);
}

/** A negative multiple arrives as a wrapped byte, and is cut down to `ceiling`. */
function packMultiples(block: usize, scales: v128, depths: v128, ceiling: u8): void {
  const scaleNibbles = packSide(block, 0, i8x16.min_u(scales, i8x16.splat(ceiling)));
  const depthNibbles = packSide(block, 1, i8x16.min_u(depths, i8x16.splat(ceiling)));
  store<u32>(block + SHARED_NIBBLES_AT, scaleNibbles | depthNibbles);
}

function readScales(block: usize): void {
  readSide(block, 0, SCALES);
  readSide(block, 1, DEPTHS);
}

function search(batch: Batch, highestLevel: f32, firstStretch: f32, trials: i32): void {
  if (batch.importance) {
    weighSuperBlocks(batch, 2);
    findAffineFinely(batch, LENGTH, highestLevel);
    findUnsignedUnits(batch, LENGTH, f32(HIGHEST_MULTIPLE));
  } else {
    batch.weighing = Weighing.MagnitudeAndSpread;
    findAffine(batch, Method.Affine, LENGTH, highestLevel, firstStretch, 0.1, trials);
  }
}

function searchQ4(batch: Batch): void {
  search(batch, Q4_HIGHEST_LEVEL, -1, 21);
}

function searchQ5(batch: Batch): void {
  search(batch, Q5_HIGHEST_LEVEL, -0.5, 16);
}

/** Writes the block's header, and fills CODES to suit it. */
function fitBlock(batch: Batch, first: usize, block: usize, highestLevel: f32, ceiling: u8): void {
  const scales = fitSide(batch, Side.Scales, first, LENGTH, f32(HIGHEST_MULTIPLE), block);
  const depths = fitSide(batch, Side.Depths, first, LENGTH, f32(HIGHEST_MULTIPLE), block + 2);
  packMultiples(block, scales, depths, ceiling);
  readScales(block);
  refitCodes(batch, first, LENGTH, 0, i8(highestLevel));
}

/** As `fitBlock`. */
function refineBlock(batch: Batch, first: usize, block: usize, highestLevel: f32): void {
  searchSuperBlock(batch, first, LENGTH, 0, highestLevel, f32(HIGHEST_MULTIPLE));
  packMultiples(block, takeScales(block), takeDepths(block + 2), HIGHEST_MULTIPLE);
  readScales(block);
  refitCodes(batch, first, LENGTH, 0, i8(highestLevel));
}

function packQ4Codes(block: usize): void {
  packField(block + HEADER_BYTES, 0, 4, 32);
}

function packQ5Codes(block: usize): void {
  packField(block + Q5_LOW_BITS_AT, 0, 4, 32);
  packField(block + HEADER_BYTES, 4, 1, 32);
}

function packQ4Block(batch: Batch, first: usize, block: usize): void {
  // In this case alone, llama.cpp lets a wrapped multiple spill into its neighbour's bits.
  fitBlock(batch, first, block, Q4_HIGHEST_LEVEL, batch.importance ? u8.MAX_VALUE : HIGHEST_MULTIPLE);
  packQ4Codes(block);
}

function packQ5Block(batch: Batch, first: usize, block: usize): void {
  fitBlock(batch, first, block, Q5_HIGHEST_LEVEL, HIGHEST_MULTIPLE);
  packQ5Codes(block);
}

function refineQ4Block(batch: Batch, first: usize, block: usize): void {
  refineBlock(batch, first, block, Q4_HIGHEST_LEVEL);
  packQ4Codes(block);
}

function refineQ5Block(batch: Batch, first: usize, block: usize): void {
  refineBlock(batch, first, block, Q5_HIGHEST_LEVEL);
  packQ5Codes(block);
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

export function encode_q4_k(source: usize, destination: usize, rows: usize, columns: usize, importance: usize): void {
  encodeSuperBlocks(firstBatch(source, rows, columns, importance), destination, Q4_BLOCK_BYTES, searchQ4, packQ4Block);
}

export function encode_q4_k_refined(from: usize, to: usize, rows: usize, columns: usize, importance: usize): void {
  encodeSuperBlocks(firstBatch(from, rows, columns, importance), to, Q4_BLOCK_BYTES, weighBatch, refineQ4Block);
}

export function decode_q4_k(source: usize, destination: usize, count: usize): void {
  decodeSuperBlocks(source, destination, count, Q4_BLOCK_BYTES, decodeQ4Block);
}

export function encode_q5_k(source: usize, destination: usize, rows: usize, columns: usize, importance: usize): void {
  encodeSuperBlocks(firstBatch(source, rows, columns, importance), destination, Q5_BLOCK_BYTES, searchQ5, packQ5Block);
}

export function encode_q5_k_refined(from: usize, to: usize, rows: usize, columns: usize, importance: usize): void {
  encodeSuperBlocks(firstBatch(from, rows, columns, importance), to, Q5_BLOCK_BYTES, weighBatch, refineQ5Block);
}

export function decode_q5_k(source: usize, destination: usize, count: usize): void {
  decodeSuperBlocks(source, destination, count, Q5_BLOCK_BYTES, decodeQ5Block);
}
