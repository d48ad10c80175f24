// The refined encoders of Q4_0, Q4_1, Q5_0 and Q5_1. ../ggml/small-blocks.ts draws the layouts.
import { FloatType, roundLanes } from '../affine/float-types';
import { storeF16 } from '../floats/f16';
import { advance, Batch, firstBatch } from '../ggml/batch';
import { BLOCK_SPAN, BLOCK_VALUES } from '../ggml/block-scales';
import { blockBytes, packCodes } from '../ggml/small-block-codes';
import { FLOAT_BYTES, reciprocalOrZero, zeros } from '../vectors';
import { Group, gatherGroup, groupAt, hasOffset, weighBatch } from './groups';
import { peakOf, searchStoredLine } from './lines';

const TRIALS = 16;

function eightLevels(values: usize, factor: v128, offset: v128): v128 {
  const front = f32x4.nearest(f32x4.mul(f32x4.sub(v128.load(values), offset), factor));
  const back = f32x4.nearest(f32x4.mul(f32x4.sub(v128.load(values, 16), offset), factor));
  return i16x8.narrow_i32x4_s(i32x4.trunc_sat_f32x4_s(front), i32x4.trunc_sat_f32x4_s(back));
}

function sixteenCodes(values: usize, factor: v128, offset: v128, lowest: i8, highest: i8): v128 {
  const levels = i8x16.narrow_i16x8_s(eightLevels(values, factor, offset), eightLevels(values + 32, factor, offset));
  return i8x16.sub(i8x16.min_s(i8x16.max_s(levels, i8x16.splat(lowest)), i8x16.splat(highest)), i8x16.splat(lowest));
}

function searchGroup(group: Group): void {
  const hasMinimum = hasOffset(group);
  const range = f32x4.sub(group.maximum, group.minimum);
  const scale = hasMinimum ? f32x4.div(range, group.highestLevel) : f32x4.div(peakOf(group), group.lowestLevel);
  const offset = hasMinimum ? group.minimum : zeros();
  searchStoredLine(group, TRIALS, FloatType.F16, roundLanes(FloatType.F16, scale), roundLanes(FloatType.F16, offset));
}

/** Writes the block of one of a group's lanes. */
function packBlock(group: Group, lane: usize, values: usize, block: usize, bits: i32): void {
  const scale = load<f32>(changetype<usize>(group) + lane * FLOAT_BYTES, offsetof<Group>('scale'));
  const offset = load<f32>(changetype<usize>(group) + lane * FLOAT_BYTES, offsetof<Group>('offset'));
  storeF16(block, scale);
  if (hasOffset(group)) storeF16(block + 2, offset);

  const lowest = i8(f32x4.extract_lane(group.lowestLevel, 0));
  const highest = i8(f32x4.extract_lane(group.highestLevel, 0));
  const factor = reciprocalOrZero(f32x4.splat(scale));
  const front = sixteenCodes(values, factor, f32x4.splat(offset), lowest, highest);
  const back = sixteenCodes(values + BLOCK_SPAN / 2, factor, f32x4.splat(offset), lowest, highest);
  packCodes(block + blockBytes(bits, hasOffset(group)), front, back, bits);
}

function encodeBlocks(batch: Batch, destination: usize, bits: i32, hasMinimum: bool): void {
  const codeCount = f32(i32(1) << bits);
  const lowest = hasMinimum ? f32(0) : -codeCount / 2;
  for (; batch.count > 0; advance(batch)) {
    weighBatch(batch);
    for (let first: usize = 0; first < batch.count; first += BLOCK_VALUES) {
      const lane = (first / BLOCK_VALUES) % 4;
      if (lane === 0) searchGroup(gatherGroup(0, batch, first, BLOCK_VALUES, lowest, lowest + codeCount - 1));
      packBlock(groupAt(0), lane, batch.values + first * FLOAT_BYTES, destination, bits);
      destination += blockBytes(bits, hasMinimum);
    }
  }
}

export function encode_q4_0_refined(from: usize, to: usize, rows: usize, columns: usize, importance: usize): void {
  encodeBlocks(firstBatch(from, rows, columns, importance), to, 4, false);
}

export function encode_q4_1_refined(from: usize, to: usize, rows: usize, columns: usize, importance: usize): void {
  encodeBlocks(firstBatch(from, rows, columns, importance), to, 4, true);
}

export function encode_q5_0_refined(from: usize, to: usize, rows: usize, columns: usize, importance: usize): void {
  encodeBlocks(firstBatch(from, rows, columns, importance), to, 5, false);
}

export function encode_q5_1_refined(from: usize, to: usize, rows: usize, columns: usize, importance: usize): void {
  encodeBlocks(firstBatch(from, rows, columns, importance), to, 5, true);
}
