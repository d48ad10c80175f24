// Q2_0: 64 values in 18 bytes.
//
//   | scale: f16 | codes: 16 |        value = scale × (code − 1),   scale = largest magnitude
//
//   byte i:   | code 4i + 3 | code 4i + 2 | code 4i + 1 | code 4i |        two bits each
//
// The encoder never gives the code 3, which stands for twice the scale.
import { loadF16, storeF16 } from '../floats/f16';
import { FLOAT_BYTES, largestLane, VECTOR_BYTES, zeros } from '../vectors';
import { CODES_PER_VECTOR, lowBytes, storeScaled } from './codes';

const BLOCK_VALUES: usize = 64;
const BLOCK_BYTES: usize = 18;
const BLOCK_SPAN: usize = BLOCK_VALUES * FLOAT_BYTES;
const CODES_AT: usize = 2;
const CODES_PER_BYTE: usize = 4;
/** Multiplying a word of four one-byte codes by this stacks them in its top byte. */
const STACKING_FACTOR = (1 << 24) | (1 << 18) | (1 << 12) | (1 << 6);

function largestMagnitude(values: usize): f32 {
  let largest = zeros();
  for (let at = values; at < values + BLOCK_SPAN; at += VECTOR_BYTES) {
    largest = f32x4.pmax(largest, f32x4.abs(v128.load(at)));
  }
  return largestLane(largest);
}

/** Ties go away from zero, and NaN gives 0. A comparison that holds gives −1. */
function fourCodes(values: usize, factor: v128): v128 {
  const scaled = f32x4.mul(v128.load(values), factor);
  return i32x4.neg(i32x4.add(f32x4.gt(scaled, f32x4.splat(-0.5)), f32x4.ge(scaled, f32x4.splat(0.5))));
}

/** The four bytes for sixteen values, one in each lane. */
function fourBytes(values: usize, factor: v128): v128 {
  const front = i16x8.narrow_i32x4_s(fourCodes(values, factor), fourCodes(values + 16, factor));
  const back = i16x8.narrow_i32x4_s(fourCodes(values + 32, factor), fourCodes(values + 48, factor));
  return i32x4.shr_u(i32x4.mul(i8x16.narrow_i16x8_s(front, back), i32x4.splat(STACKING_FACTOR)), 24);
}

function factorFor(scale: f32): f32 {
  if (scale === 0) return 0;
  const reciprocal: f32 = 1 / scale;
  // Where the reciprocal overflows, x86 converts every product to the code 0.
  return reciprocal < Infinity ? reciprocal : NaN;
}

export function encode_q2_0(source: usize, destination: usize, rows: usize, columns: usize): void {
  for (let left = (rows * columns) / BLOCK_VALUES; left > 0; left--) {
    const scale = largestMagnitude(source);
    const factor = f32x4.splat(factorFor(scale));
    const codes = lowBytes(
      fourBytes(source, factor),
      fourBytes(source + 64, factor),
      fourBytes(source + 128, factor),
      fourBytes(source + 192, factor),
    );
    storeF16(destination, scale);
    v128.store(destination + CODES_AT, codes);
    source += BLOCK_SPAN;
    destination += BLOCK_BYTES;
  }
}

/** code − 1 for the sixteen codes of the four bytes at an address. */
function sixteenLevels(address: usize): v128 {
  const bytes = i8x16.swizzle(v128.load32_zero(address), i32x4(0, 0x01010101, 0x02020202, 0x03030303));
  const lowBit = i32x4.splat(0x40100401);
  const highBit = i8x16.add(lowBit, lowBit);
  const ones = i8x16.eq(v128.and(bytes, lowBit), lowBit);
  const twos = i8x16.eq(v128.and(bytes, highBit), highBit);
  return i8x16.sub(i8x16.splat(-1), i8x16.add(ones, i8x16.add(twos, twos)));
}

export function decode_q2_0(source: usize, destination: usize, count: usize): void {
  for (let left = count / BLOCK_VALUES; left > 0; left--) {
    const scale = f32x4.splat(loadF16(source));
    for (let index: usize = 0; index < BLOCK_VALUES; index += CODES_PER_VECTOR) {
      storeScaled(destination + index * FLOAT_BYTES, sixteenLevels(source + CODES_AT + index / CODES_PER_BYTE), scale);
    }
    source += BLOCK_BYTES;
    destination += BLOCK_SPAN;
  }
}
