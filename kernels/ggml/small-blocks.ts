// Q4_0, Q4_1, Q5_0 and Q5_1: 32 values a block. Only an importance matrix brings a search.
//
//   Q4_0  18 bytes  | scale: f16 |                                | nibbles |   value = scale × (code − 8)
//   Q5_0  22 bytes  | scale: f16 |              | fifth bits: u32 | nibbles |   value = scale × (code − 16)
//   Q4_1  20 bytes  | scale: f16 | minimum: f16 |                 | nibbles |   value = scale × code + minimum
//   Q5_1  24 bytes  | scale: f16 | minimum: f16 | fifth bits: u32 | nibbles |   value = scale × code + minimum
//
// Byte i of the 16 nibble bytes is | code i + 16 | code i |. Bit i of the fifth bits belongs to code i.
import { loadF16 } from '../floats/f16';
import { zeros } from '../vectors';
import { firstBatch } from './batch';
import {
  BATCH_BLOCKS,
  BLOCK_SPAN,
  BLOCK_VALUES,
  factorOf,
  findScales,
  Grid,
  headerOf,
  minimumOf,
} from './block-scales';
import { highNibbles, lowBytes, lowNibbles, storeScaled, storeShifted } from './codes';
import { roundIntoLowBits } from './rounding';
import { blockBytes, FIFTH_BIT_BYTES, NIBBLE_BYTES, packCodes, spreadFifthBits } from './small-block-codes';
import { searchBlocks } from './small-block-search';

/** Products that overflow give the code 0, as x86's conversion to an integer does. */
function truncatedCodes(values: usize, origin: v128, factor: v128, bias: v128): v128 {
  return roundIntoLowBits(f32x4.trunc(f32x4.add(f32x4.mul(f32x4.sub(v128.load(values), origin), factor), bias)));
}

function sixteenCodes(values: usize, origin: v128, factor: v128, bias: v128): v128 {
  return lowBytes(
    truncatedCodes(values, origin, factor, bias),
    truncatedCodes(values + 16, origin, factor, bias),
    truncatedCodes(values + 32, origin, factor, bias),
    truncatedCodes(values + 48, origin, factor, bias),
  );
}

function encodeBatch(source: usize, destination: usize, blocks: usize, bits: i32, hasMinimum: bool): void {
  const highestCode = (1 << bits) - 1;
  const zeroCode = hasMinimum ? 0 : 1 << (bits - 1);
  if (hasMinimum) findScales(source, blocks, Grid.Range, f32(highestCode));
  else findScales(source, blocks, Grid.Peak, -f32(zeroCode));

  const bias = f32x4.splat(f32(zeroCode) + 0.5);
  const ceiling = i8x16.splat(i8(highestCode));
  for (let block: usize = 0; block < blocks; block++) {
    // In a type with no minimum, the codes overwrite that half.
    store<u32>(destination, headerOf(block));
    const origin = hasMinimum ? minimumOf(block) : zeros();
    const factor = factorOf(block);
    const front = i8x16.min_u(sixteenCodes(source, origin, factor, bias), ceiling);
    const back = i8x16.min_u(sixteenCodes(source + BLOCK_SPAN / 2, origin, factor, bias), ceiling);
    source += BLOCK_SPAN;
    destination += blockBytes(bits, hasMinimum);
    packCodes(destination, front, back, bits);
  }
}

function encodeBlocks(source: usize, destination: usize, count: usize, bits: i32, hasMinimum: bool): void {
  const blocks = count / BLOCK_VALUES;
  for (let first: usize = 0; first < blocks; first += BATCH_BLOCKS) {
    const output = destination + first * blockBytes(bits, hasMinimum);
    encodeBatch(source + first * BLOCK_SPAN, output, min(BATCH_BLOCKS, blocks - first), bits, hasMinimum);
  }
}

function decodeBlocks(source: usize, destination: usize, count: usize, bits: i32, hasMinimum: bool): void {
  const zeroCode = i8x16.splat(bits === 4 ? 8 : 16);
  for (let left = count / BLOCK_VALUES; left > 0; left--) {
    const nibbles = source + blockBytes(bits, hasMinimum) - NIBBLE_BYTES;
    let front = lowNibbles(v128.load(nibbles));
    let back = highNibbles(v128.load(nibbles));
    if (bits === 5) {
      front = v128.or(front, spreadFifthBits(nibbles - FIFTH_BIT_BYTES));
      back = v128.or(back, spreadFifthBits(nibbles - FIFTH_BIT_BYTES / 2));
    }

    const scale = f32x4.splat(loadF16(source));
    if (hasMinimum) {
      const minimum = f32x4.splat(loadF16(source + 2));
      storeShifted(destination, front, scale, minimum);
      storeShifted(destination + BLOCK_SPAN / 2, back, scale, minimum);
    } else {
      storeScaled(destination, i8x16.sub(front, zeroCode), scale);
      storeScaled(destination + BLOCK_SPAN / 2, i8x16.sub(back, zeroCode), scale);
    }
    source = nibbles + NIBBLE_BYTES;
    destination += BLOCK_SPAN;
  }
}

export function encode_q4_0(source: usize, destination: usize, rows: usize, columns: usize, importance: usize): void {
  if (importance) searchBlocks(firstBatch(source, rows, columns, importance), destination, 4, false);
  else encodeBlocks(source, destination, rows * columns, 4, false);
}

export function decode_q4_0(source: usize, destination: usize, count: usize): void {
  decodeBlocks(source, destination, count, 4, false);
}

export function encode_q4_1(source: usize, destination: usize, rows: usize, columns: usize, importance: usize): void {
  if (importance) searchBlocks(firstBatch(source, rows, columns, importance), destination, 4, true);
  else encodeBlocks(source, destination, rows * columns, 4, true);
}

export function decode_q4_1(source: usize, destination: usize, count: usize): void {
  decodeBlocks(source, destination, count, 4, true);
}

export function encode_q5_0(source: usize, destination: usize, rows: usize, columns: usize, importance: usize): void {
  if (importance) searchBlocks(firstBatch(source, rows, columns, importance), destination, 5, false);
  else encodeBlocks(source, destination, rows * columns, 5, false);
}

export function decode_q5_0(source: usize, destination: usize, count: usize): void {
  decodeBlocks(source, destination, count, 5, false);
}

export function encode_q5_1(source: usize, destination: usize, rows: usize, columns: usize, importance: usize): void {
  if (importance) searchBlocks(firstBatch(source, rows, columns, importance), destination, 5, true);
  else encodeBlocks(source, destination, rows * columns, 5, true);
}

export function decode_q5_1(source: usize, destination: usize, count: usize): void {
  decodeBlocks(source, destination, count, 5, true);
}
