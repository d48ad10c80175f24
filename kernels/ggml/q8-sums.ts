// Q8_1 and Q8_K, which ggml makes of activations. They hold sums for its dot products, and decoding passes over those.
//
//   Q8_1    32 values in  36 bytes   | scale: f16 | scale × sum: f16 | 32 codes: i8 |
//   Q8_K   256 values in 292 bytes   | scale: f32 | 256 codes: i8 | sums of 16 codes: 16 × i16 |
//
//   value = scale × code
import { loadF16 } from '../floats/f16';
import { FLOAT_BYTES } from '../vectors';
import { BLOCK_SPAN, BLOCK_VALUES } from './block-scales';
import { CODES_PER_VECTOR, storeScaled } from './codes';
import { decodeSuperBlocks, SUPER_BLOCK_VALUES } from './super-block';

const Q8_1_BLOCK_BYTES: usize = 36;
const Q8_K_BLOCK_BYTES: usize = 292;
const CODES_AT: usize = 4;

function scaleCodes(values: usize, block: usize, count: usize, scale: f32): void {
  for (let index: usize = 0; index < count; index += CODES_PER_VECTOR) {
    storeScaled(values + index * FLOAT_BYTES, v128.load(block + CODES_AT + index), f32x4.splat(scale));
  }
}

function decodeSuperBlock(values: usize, block: usize): void {
  scaleCodes(values, block, SUPER_BLOCK_VALUES, load<f32>(block));
}

export function decode_q8_1(source: usize, destination: usize, count: usize): void {
  for (let left = count / BLOCK_VALUES; left > 0; left--, source += Q8_1_BLOCK_BYTES, destination += BLOCK_SPAN) {
    scaleCodes(destination, source, BLOCK_VALUES, loadF16(source));
  }
}

export function decode_q8_k(source: usize, destination: usize, count: usize): void {
  decodeSuperBlocks(source, destination, count, Q8_K_BLOCK_BYTES, decodeSuperBlock);
}
