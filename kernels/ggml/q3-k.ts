// Q3_K: 16 sub-blocks of 16 values in 110 bytes.
//
//   | high bits: 32 | low bits: 64 | multiples: 12 | unit: f16 |
//
//   code: a field of 2 low bits and a field of 1 high bit, both in runs of 32
//   multiples have 6 bits:   bytes 0 to 7    | low 4 of s + 8 | low 4 of s |
//                            bytes 8 to 11   | high 2 of s + 12 | of s + 8 | of s + 4 | of s |
//   value = (unit × (multiple − 32)) × (code − 4)
import { storeF16 } from '../floats/f16';
import { weighBatch } from '../refined/groups';
import { searchSuperBlock, takeScales } from '../refined/super-blocks';
import { zeros } from '../vectors';
import { Batch, encodeSuperBlocks, firstBatch } from './batch';
import { packField, unpackField } from './bit-fields';
import { highNibbles, joinNibbles, lowNibbles } from './codes';
import { findScales, findSignedUnits, foundAt, Side, takeUnit } from './found';
import { Method } from './search';
import { expandSymmetric, peakScale, refitCodes, restoreMultiples, roundedMultiples } from './sub-scales';
import { decodeSuperBlocks, SCALES } from './super-block';
import { weighSuperBlocks } from './weights';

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

function search(batch: Batch): void {
  if (batch.importance) {
    weighSuperBlocks(batch, 2);
    findScales(batch, Method.Stretch, LENGTH, REACH - 1);
    findSignedUnits(batch, LENGTH, f32(ZERO_MULTIPLE - 1));
  } else {
    findScales(batch, Method.Descent, LENGTH, REACH - 1);
  }
}

function fitScales(block: usize, scales: usize): void {
  const peak = peakScale(scales, SUB_BLOCKS);
  if (peak === 0) {
    packMultiples(block, zeros());
    storeF16(block + UNIT_AT, 0);
    return;
  }
  const factor = -f32(ZERO_MULTIPLE) / peak;
  const floored = i8x16.max_s(roundedMultiples(scales, factor), i8x16.splat(-ZERO_MULTIPLE));
  const clamped = i8x16.min_s(floored, i8x16.splat(ZERO_MULTIPLE - 1));
  packMultiples(block, i8x16.add(clamped, i8x16.splat(ZERO_MULTIPLE)));
  storeF16(block + UNIT_AT, 1 / factor);
}

function packCodes(batch: Batch, first: usize, block: usize): void {
  readScales(block);
  refitCodes(batch, first, LENGTH, i8(-REACH), i8(REACH - 1));
  packField(block + LOW_BITS_AT, 0, 2, 32);
  packField(block, 2, 1, 32);
}

function packBlock(batch: Batch, first: usize, block: usize): void {
  if (batch.importance) packMultiples(block, takeUnit(Side.Scales, first, LENGTH, block + UNIT_AT));
  else fitScales(block, foundAt(Side.Scales, first, LENGTH));
  packCodes(batch, first, block);
}

function refineBlock(batch: Batch, first: usize, block: usize): void {
  searchSuperBlock(batch, first, LENGTH, -REACH, REACH - 1, f32(ZERO_MULTIPLE - 1));
  packMultiples(block, i8x16.add(takeScales(block + UNIT_AT), i8x16.splat(ZERO_MULTIPLE)));
  packCodes(batch, first, block);
}

function decodeBlock(values: usize, block: usize): void {
  readScales(block);
  unpackField(block + LOW_BITS_AT, 0, 2, 32);
  unpackField(block, 2, 1, 32);
  expandSymmetric(values, i8(REACH));
}

export function encode_q3_k(source: usize, destination: usize, rows: usize, columns: usize, importance: usize): void {
  encodeSuperBlocks(firstBatch(source, rows, columns, importance), destination, BLOCK_BYTES, search, packBlock);
}

export function encode_q3_k_refined(from: usize, to: usize, rows: usize, columns: usize, importance: usize): void {
  encodeSuperBlocks(firstBatch(from, rows, columns, importance), to, BLOCK_BYTES, weighBatch, refineBlock);
}

export function decode_q3_k(source: usize, destination: usize, count: usize): void {
  decodeSuperBlocks(source, destination, count, BLOCK_BYTES, decodeBlock);
}
