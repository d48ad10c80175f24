// NVFP4: 4 sub-blocks of 16 values in 36 bytes. The codes are the 4-bit floats of mxfp4.ts.
//
//   | scales: 4 × u8 | nibbles: 4 × 8 |        nibbles, byte i of a sub-block:   | code i + 8 | code i |
//
//   scale:   | unused: 1 bit | e: 4 bits | m: 3 bits |   = 2^(e − 7) × 1.m, or 2^−6 × 0.m where e is 0
//   value = scale / 2 × GRID[code]
//
// A model may hold a further factor for the whole tensor. That is a tensor of its own, and no part of this type.
import { FLOAT_BYTES } from '../vectors';
import { highNibbles, lowNibbles, storeScaled } from './codes';
import { GRID } from './mxfp4';

const BLOCK_BYTES: usize = 36;
const NIBBLES_AT: usize = 4;
const LENGTH: usize = 16;
const SUB_BLOCKS: usize = 4;
const MANTISSA_BITS = 3;
const LEADING_ONE: u32 = 1 << MANTISSA_BITS;
/** E4M3's NaN, which ggml reads as zero. */
const NAN_SCALE: u32 = 0x7f;
/** Half of the smallest scale. */
const SMALLEST_STEP: f32 = 1.0 / 1024;

function halfScale(byte: u32): f32 {
  if (byte === NAN_SCALE) return 0;
  const exponent = (byte >> MANTISSA_BITS) & 0xf;
  const mantissa = byte & (LEADING_ONE - 1);
  const steps = exponent === 0 ? mantissa : (LEADING_ONE | mantissa) << (exponent - 1);
  return f32(i32(steps)) * SMALLEST_STEP;
}

function decodeBlock(values: usize, block: usize): void {
  for (let subBlock: usize = 0; subBlock < SUB_BLOCKS; subBlock++) {
    const nibbles = v128.load64_zero(block + NIBBLES_AT + (subBlock * LENGTH) / 2);
    const codes = v128.shuffle<u64>(lowNibbles(nibbles), highNibbles(nibbles), 0, 2);
    const scale = f32x4.splat(halfScale(load<u8>(block + subBlock)));
    storeScaled(values + subBlock * LENGTH * FLOAT_BYTES, i8x16.swizzle(v128.load(GRID), codes), scale);
  }
}

export function decode_nvfp4(source: usize, destination: usize, count: usize): void {
  for (let block: usize = 0; block < count / (SUB_BLOCKS * LENGTH); block++) {
    decodeBlock(destination + block * SUB_BLOCKS * LENGTH * FLOAT_BYTES, source + block * BLOCK_BYTES);
  }
}
