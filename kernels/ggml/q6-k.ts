// Q6_K: 16 sub-blocks of 16 values in 210 bytes.
//
//   | low bits: 128 | high bits: 64 | multiples: 16 × i8 | unit: f16 |
//
//   code: a field of 4 low bits in runs of 64, and a field of 2 high bits in runs of 32
//   value = (unit × multiple) × (code − 32)
import { storeF16 } from '../floats/f16';
import { weighBatch } from '../refined/groups';
import { searchSuperBlock, takeScales } from '../refined/super-blocks';
import { Batch, encodeSuperBlocks, firstBatch } from './batch';
import { packField, unpackField } from './bit-fields';
import { findScales, foundAt, Side } from './found';
import { Method } from './search';
import { NEGLIGIBLE } from './search/symmetric';
import { expandSymmetric, peakScale, refitCodes, restoreMultiples, roundedMultiples } from './sub-scales';
import { decodeSuperBlocks, SCALES } from './super-block';

const BLOCK_BYTES: usize = 210;
const HIGH_BITS_AT: usize = 128;
const MULTIPLES_AT: usize = 192;
const UNIT_AT: usize = 208;
const LENGTH: usize = 16;
const SUB_BLOCKS: usize = 16;
const REACH: f32 = 32;

function readScales(block: usize): void {
  restoreMultiples(SCALES, v128.load(block + MULTIPLES_AT), block + UNIT_AT);
}

/** Unlike the other types, this one takes importances as the weights themselves. */
function search(batch: Batch): void {
  findScales(batch, Method.Stretch, LENGTH, REACH - 1);
}

function packCodes(batch: Batch, first: usize, block: usize): void {
  readScales(block);
  refitCodes(batch, first, LENGTH, i8(-REACH), i8(REACH - 1));
  packField(block, 0, 4, 64);
  packField(block + HIGH_BITS_AT, 4, 2, 32);
}

function packBlock(batch: Batch, first: usize, block: usize): void {
  const scales = foundAt(Side.Scales, first, LENGTH);
  const peak = peakScale(scales, SUB_BLOCKS);
  if (abs(peak) < NEGLIGIBLE) {
    memory.fill(block, 0, BLOCK_BYTES);
    return;
  }
  const factor = f32(i8.MIN_VALUE) / peak;
  v128.store(block + MULTIPLES_AT, roundedMultiples(scales, factor, i8.MAX_VALUE));
  storeF16(block + UNIT_AT, 1 / factor);
  packCodes(batch, first, block);
}

function refineBlock(batch: Batch, first: usize, block: usize): void {
  searchSuperBlock(batch, first, LENGTH, -REACH, REACH - 1, f32(i8.MAX_VALUE));
  v128.store(block + MULTIPLES_AT, takeScales(block + UNIT_AT));
  packCodes(batch, first, block);
}

function decodeBlock(values: usize, block: usize): void {
  readScales(block);
  unpackField(block, 0, 4, 64);
  unpackField(block + HIGH_BITS_AT, 4, 2, 32);
  expandSymmetric(values, i8(REACH));
}

export function encode_q6_k(source: usize, destination: usize, rows: usize, columns: usize, importance: usize): void {
  encodeSuperBlocks(firstBatch(source, rows, columns, importance), destination, BLOCK_BYTES, search, packBlock);
}

export function encode_q6_k_refined(from: usize, to: usize, rows: usize, columns: usize, importance: usize): void {
  encodeSuperBlocks(firstBatch(from, rows, columns, importance), to, BLOCK_BYTES, weighBatch, refineBlock);
}

export function decode_q6_k(source: usize, destination: usize, count: usize): void {
  decodeSuperBlocks(source, destination, count, BLOCK_BYTES, decodeBlock);
}
