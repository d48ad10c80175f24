// IQ4_XS: 8 sub-blocks of 32 values in 136 bytes, on the grid of uneven-grid.ts.
//
//   | unit: f16 | high bits of multiples: u16 | low bits of multiples: u32 | codes: 128 |
//
//   multiple s has 6 bits:   the high 2 at bit 2s of the u16, and the low 4 at bit 4s of the u32
//   codes: 16 bytes for each sub-block, where byte i is | code i + 16 | code i |
//   value = (unit × (multiple − 32)) × GRID[code]
import { loadF16, storeF16 } from '../floats/f16';
import { FLOAT_BYTES, reciprocalOrZero, VECTOR_BYTES } from '../vectors';
import { Batch, encodeSuperBlocks, firstBatch } from './batch';
import { storeLookedUp } from './codes';
import { findUnevenScales, foundAt, Side } from './found';
import { wrappedInteger } from './rounding';
import { peakScale } from './sub-scales';
import { decodeSuperBlocks, SCALES, SUPER_BLOCK_VALUES } from './super-block';
import { GRID, packNearest } from './uneven-grid';
import { weighRuns } from './weights';

const BLOCK_BYTES: usize = 136;
const HIGH_BITS_AT: usize = 2;
const LOW_BITS_AT: usize = 4;
const CODES_AT: usize = 8;
const LENGTH: usize = 32;
const SUB_BLOCKS: usize = 8;
const ZERO_MULTIPLE = 32;

/** One i32 a sub-block, from −32 to 31. */
const MULTIPLES = memory.data(i32(SUB_BLOCKS * FLOAT_BYTES), 16);

/** Fills SCALES with the multiples of `unit` nearest to `scales`. The unit is as it was before its rounding to f16. */
function roundScales(scales: usize, unit: v128): void {
  for (let at: usize = 0; at < SUB_BLOCKS * FLOAT_BYTES; at += VECTOR_BYTES) {
    const rounded = wrappedInteger(f32x4.mul(reciprocalOrZero(unit), v128.load(scales + at)));
    const multiples = i32x4.min_s(i32x4.max_s(rounded, i32x4.splat(-ZERO_MULTIPLE)), i32x4.splat(ZERO_MULTIPLE - 1));
    v128.store(at, multiples, MULTIPLES);
    v128.store(at, f32x4.mul(unit, f32x4.convert_i32x4_s(multiples)), SCALES);
  }
}

function packMultiples(block: usize): void {
  let highBits: u32 = 0;
  let lowBits: u32 = 0;
  for (let subBlock: usize = 0; subBlock < SUB_BLOCKS; subBlock++) {
    const multiple: u32 = load<i32>(subBlock * FLOAT_BYTES, MULTIPLES) + ZERO_MULTIPLE;
    highBits |= (multiple >> 4) << (2 * u32(subBlock));
    lowBits |= (multiple & 0xf) << (4 * u32(subBlock));
  }
  store<u16>(block + HIGH_BITS_AT, highBits);
  store<u32>(block + LOW_BITS_AT, lowBits);
}

function unpackMultiple(block: usize, subBlock: usize): i32 {
  const high = (u32(load<u16>(block + HIGH_BITS_AT)) >> (2 * u32(subBlock))) & 0b11;
  const low = (load<u32>(block + LOW_BITS_AT) >> (4 * u32(subBlock))) & 0xf;
  return i32((high << 4) | low) - ZERO_MULTIPLE;
}

function search(batch: Batch): void {
  // The variance is twice the mean square. Unlike the K types it doubles last, so it overflows later.
  if (batch.importance) weighRuns(batch, SUPER_BLOCK_VALUES, 1, 2 / f32(SUPER_BLOCK_VALUES));
  findUnevenScales(batch);
}

function packBlock(batch: Batch, first: usize, block: usize): void {
  const scales = foundAt(Side.Scales, first, LENGTH);
  const unit = peakScale(scales, SUB_BLOCKS) / -f32(ZERO_MULTIPLE);
  storeF16(block, unit);
  roundScales(scales, f32x4.splat(unit));
  packMultiples(block);
  for (let subBlock: usize = 0; subBlock < SUB_BLOCKS; subBlock++) {
    const values = batch.values + (first + subBlock * LENGTH) * FLOAT_BYTES;
    packNearest(block + CODES_AT + subBlock * VECTOR_BYTES, values, load<f32>(subBlock * FLOAT_BYTES, SCALES));
  }
}

function decodeBlock(values: usize, block: usize): void {
  const unit = loadF16(block);
  for (let subBlock: usize = 0; subBlock < SUB_BLOCKS; subBlock++) {
    const scale = f32x4.splat(unit * f32(unpackMultiple(block, subBlock)));
    const nibbles = v128.load(block + CODES_AT + subBlock * VECTOR_BYTES);
    storeLookedUp(values + subBlock * LENGTH * FLOAT_BYTES, nibbles, v128.load(GRID), scale);
  }
}

export function encode_iq4_xs(source: usize, destination: usize, rows: usize, columns: usize, importance: usize): void {
  encodeSuperBlocks(firstBatch(source, rows, columns, importance), destination, BLOCK_BYTES, search, packBlock);
}

export function decode_iq4_xs(source: usize, destination: usize, count: usize): void {
  decodeSuperBlocks(source, destination, count, BLOCK_BYTES, decodeBlock);
}
