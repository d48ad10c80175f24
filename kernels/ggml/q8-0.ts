// Q8_0: 32 values in 34 bytes.
//
//   | scale: f16 | 32 codes: i8 |        value = scale × code,   scale = largest magnitude / 127
import { loadF16 } from '../floats/f16';
import { BATCH_BLOCKS, BLOCK_SPAN, BLOCK_VALUES, factorOf, findScales, Grid, headerOf } from './block-scales';
import { lowBytes, storeScaled } from './codes';
import { roundIntoLowBits } from './rounding';

const BLOCK_BYTES: usize = 34;
const CODES_AT: usize = 2;

/** Setting the last mantissa bit moves ties away from zero, and moves no other value across a half. */
function roundHalfAway(values: usize, factor: v128): v128 {
  return roundIntoLowBits(v128.or(f32x4.mul(v128.load(values), factor), i32x4.splat(1)));
}

function sixteenCodes(values: usize, factor: v128): v128 {
  return lowBytes(
    roundHalfAway(values, factor),
    roundHalfAway(values + 16, factor),
    roundHalfAway(values + 32, factor),
    roundHalfAway(values + 48, factor),
  );
}

function encodeBatch(source: usize, destination: usize, blocks: usize): void {
  findScales(source, blocks, Grid.Magnitude, 127);
  for (let block: usize = 0; block < blocks; block++, source += BLOCK_SPAN, destination += BLOCK_BYTES) {
    // Where the factor overflows, x86 converts every product to the byte 0.
    const factor = v128.and(factorOf(block), f32x4.lt(factorOf(block), f32x4.splat(Infinity)));
    store<u16>(destination, headerOf(block));
    v128.store(destination + CODES_AT, sixteenCodes(source, factor));
    v128.store(destination + CODES_AT, sixteenCodes(source + BLOCK_SPAN / 2, factor), 16);
  }
}

export function encode_q8_0(source: usize, destination: usize, rows: usize, columns: usize): void {
  const blocks = (rows * columns) / BLOCK_VALUES;
  for (let first: usize = 0; first < blocks; first += BATCH_BLOCKS) {
    encodeBatch(source + first * BLOCK_SPAN, destination + first * BLOCK_BYTES, min(BATCH_BLOCKS, blocks - first));
  }
}

export function decode_q8_0(source: usize, destination: usize, count: usize): void {
  for (let left = count / BLOCK_VALUES; left > 0; left--) {
    const scale = f32x4.splat(loadF16(source));
    storeScaled(destination, v128.load(source + CODES_AT), scale);
    storeScaled(destination + BLOCK_SPAN / 2, v128.load(source + CODES_AT, 16), scale);
    source += BLOCK_BYTES;
    destination += BLOCK_SPAN;
  }
}
