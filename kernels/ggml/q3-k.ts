// Q3_K: 16 sub-blocks of 16 values in 110 bytes.
//
//   | high bits: 32 | low bits: 64 | multiples: 12 | unit: f16 |
//
//   code: a field of 2 low bits and a field of 1 high bit, both in runs of 32
//   multiples have 6 bits:   bytes 0 to 7    | low 4 of s + 8 | low 4 of s |
//                            bytes 8 to 11   | high 2 of s + 12 | of s + 8 | of s + 4 | of s |
//   value = (unit × (multiple − 32)) × (code − 4)
import { storeComputedF16, storeF16 } from '../floats/f16';
import { zeros } from '../vectors';
import { packField, unpackField } from './bit-fields';
import { highNibbles, joinNibbles, lowNibbles } from './codes';
import { searchByDescent } from './search/descent';
import { weighSuperBlock } from './search/importance';
import { foundMultiples, gatherScales, SCALE_LANE } from './search/scale-group';
import { searchByStretching, stretchGroup } from './search/stretch';
import { weighBySquare } from './search/weights';
import { expandSymmetric, peakScale, refitLevels, restoreMultiples, roundedMultiples } from './sub-scales';
import { decodeSuperBlocks, encodeSuperBlocks, gatherValues, SCALE_GROUP, SCALES, scatterCodes } from './super-block';

const BLOCK_BYTES: usize = 110;
const LOW_BITS_AT: usize = 32;
const MULTIPLE_NIBBLES_AT: usize = 96;
const MULTIPLE_TOPS_AT: usize = 104;
const UNIT_AT: usize = 108;
const LENGTH: usize = 16;
const SUB_BLOCKS: usize = 16;
const REACH: f32 = 4;
const ZERO_MULTIPLE: i8 = 32;

function readScales(block: usize): void {
  const nibbles = v128.load64_zero(block + MULTIPLE_NIBBLES_AT);
  const low = v128.shuffle<u64>(lowNibbles(nibbles), highNibbles(nibbles), 0, 2);
  const tops = load<u32>(block + MULTIPLE_TOPS_AT);
  const high = v128.and(i32x4(tops << 4, tops << 2, tops, tops >> 2), i8x16.splat(0x30));
  restoreMultiples(SCALES, i8x16.sub(v128.or(low, high), i8x16.splat(ZERO_MULTIPLE)), block + UNIT_AT);
}

function packMultiples(block: usize, multiples: v128): void {
  const nibbles = joinNibbles(multiples, v128.shuffle<u64>(multiples, multiples, 1, 1));
  v128.store64_lane(block + MULTIPLE_NIBBLES_AT, nibbles, 0);
  const tops = highNibbles(multiples);
  const front = i32x4.extract_lane(tops, 0) | (i32x4.extract_lane(tops, 1) << 2);
  const back = i32x4.extract_lane(tops, 2) | (i32x4.extract_lane(tops, 3) << 2);
  store<u32>(block + MULTIPLE_TOPS_AT, front | (back << 4));
}

function fitScales(block: usize): void {
  weighBySquare();
  searchByDescent(LENGTH, REACH);
  const peak = peakScale(SUB_BLOCKS);
  if (peak === 0) {
    packMultiples(block, zeros());
    storeF16(block + UNIT_AT, 0);
    return;
  }
  const factor = -f32(ZERO_MULTIPLE) / peak;
  const floored = i8x16.max_s(roundedMultiples(SCALES, factor), i8x16.splat(-ZERO_MULTIPLE));
  const clamped = i8x16.min_s(floored, i8x16.splat(ZERO_MULTIPLE - 1));
  packMultiples(block, i8x16.add(clamped, i8x16.splat(ZERO_MULTIPLE)));
  storeF16(block + UNIT_AT, 1 / factor);
}

function fitScalesByImportance(values: usize, block: usize, importance: usize): void {
  weighSuperBlock(values, importance, LENGTH, 2);
  searchByStretching(LENGTH, REACH);
  // Sums that overflow leave scales that are infinite or NaN.
  const units = stretchGroup(SCALE_GROUP, gatherScales(LENGTH, false), f32(ZERO_MULTIPLE), true);
  packMultiples(block, i8x16.add(foundMultiples(SCALE_LANE, SUB_BLOCKS), i8x16.splat(ZERO_MULTIPLE)));
  storeComputedF16(block + UNIT_AT, f32x4.extract_lane(units, 0));
}

function encodeBlock(values: usize, block: usize, importance: usize): void {
  gatherValues(values, LENGTH);
  if (importance) fitScalesByImportance(values, block, importance);
  else fitScales(block);
  readScales(block);
  refitLevels(LENGTH, -REACH, REACH - 1, false);
  scatterCodes(LENGTH, REACH);
  packField(block + LOW_BITS_AT, 0, 2, 32);
  packField(block, 2, 1, 32);
}

function decodeBlock(values: usize, block: usize): void {
  readScales(block);
  unpackField(block + LOW_BITS_AT, 0, 2, 32);
  unpackField(block, 2, 1, 32);
  expandSymmetric(values, i8(REACH));
}

export function encode_q3_k(source: usize, destination: usize, rows: usize, columns: usize, importance: usize): void {
  encodeSuperBlocks(source, destination, rows, columns, importance, BLOCK_BYTES, encodeBlock);
}

export function decode_q3_k(source: usize, destination: usize, count: usize): void {
  decodeSuperBlocks(source, destination, count, BLOCK_BYTES, decodeBlock);
}
