// Q1_0: 128 values in 18 bytes.
//
//   | scale: f16 | 128 bits, the lowest of each byte first |        value = scale where its bit is set, or else −scale
import { loadF16 } from '../floats/f16';
import { FLOAT_BYTES, where } from '../vectors';
import { CODES_PER_VECTOR, spreadBits, storeScaled } from './codes';

const BLOCK_VALUES: usize = 128;
const BLOCK_BYTES: usize = 18;
const BITS_AT: usize = 2;

export function decode_q1_0(source: usize, destination: usize, count: usize): void {
  for (let left = count / BLOCK_VALUES; left > 0; left--) {
    const scale = f32x4.splat(loadF16(source));
    for (let index: usize = 0; index < BLOCK_VALUES; index += CODES_PER_VECTOR) {
      const levels = where(spreadBits(source + BITS_AT + index / 8), i8x16.splat(1), i8x16.splat(-1));
      storeScaled(destination + index * FLOAT_BYTES, levels, scale);
    }
    source += BLOCK_BYTES;
    destination += BLOCK_VALUES * FLOAT_BYTES;
  }
}
