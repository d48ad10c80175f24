// Q1_0: 128 values in 18 bytes.
//
//   | scale: f16 | 128 bits, the lowest of each byte first |        value = scale where its bit is set, or else −scale
//
// The scale is the mean magnitude. Its sum must be taken in llama.cpp's order, so each lane sums one block.
import { loadF16, narrowToF16 } from '../floats/f16';
import { FLOAT_BYTES, storeColumns, VECTOR_BYTES, where, zeros } from '../vectors';
import { CODES_PER_VECTOR, spreadBits, storeScaled } from './codes';

const BLOCK_VALUES: usize = 128;
const BLOCK_BYTES: usize = 18;
const BLOCK_SPAN: usize = BLOCK_VALUES * FLOAT_BYTES;
const BITS_AT: usize = 2;
const LANES: usize = 4;

const COLUMNS = memory.data(i32(LANES * VECTOR_BYTES), 16);
/** An f16 in the upper half of each lane. */
const SCALES = memory.data(i32(VECTOR_BYTES), 16);

/** Fills SCALES for up to four blocks. Spare lanes repeat the last one. */
function findScales(first: usize, blocks: usize): void {
  const last = first + (blocks - 1) * BLOCK_SPAN;
  const second = min(first + BLOCK_SPAN, last);
  const third = min(second + BLOCK_SPAN, last);
  let sums = zeros();
  for (let at: usize = 0; at < BLOCK_SPAN; at += VECTOR_BYTES) {
    storeColumns(
      v128.load(first + at),
      v128.load(second + at),
      v128.load(third + at),
      v128.load(last + at),
      COLUMNS,
      VECTOR_BYTES,
    );
    sums = f32x4.add(sums, f32x4.abs(v128.load(COLUMNS, 0)));
    sums = f32x4.add(sums, f32x4.abs(v128.load(COLUMNS, 16)));
    sums = f32x4.add(sums, f32x4.abs(v128.load(COLUMNS, 32)));
    sums = f32x4.add(sums, f32x4.abs(v128.load(COLUMNS, 48)));
  }
  v128.store(SCALES, narrowToF16(f32x4.div(sums, f32x4.splat(f32(BLOCK_VALUES)))));
}

/** −1 for each of eight values that is not below zero, as −0 is not. */
function eightSigns(values: usize): v128 {
  return i16x8.narrow_i32x4_s(f32x4.ge(v128.load(values), zeros()), f32x4.ge(v128.load(values, 16), zeros()));
}

function storeSigns(bits: usize, values: usize): void {
  for (let index: usize = 0; index < BLOCK_VALUES; index += CODES_PER_VECTOR, values += 64) {
    store<u16>(bits + index / 8, i8x16.bitmask(i8x16.narrow_i16x8_s(eightSigns(values), eightSigns(values + 32))));
  }
}

export function encode_q1_0(source: usize, destination: usize, rows: usize, columns: usize): void {
  const blocks = (rows * columns) / BLOCK_VALUES;
  for (let block: usize = 0; block < blocks; block++, source += BLOCK_SPAN, destination += BLOCK_BYTES) {
    const lane = block % LANES;
    if (lane === 0) findScales(source, min(LANES, blocks - block));
    store<u16>(destination, load<u16>(lane * FLOAT_BYTES + 2, SCALES));
    storeSigns(destination + BITS_AT, source);
  }
}

export function decode_q1_0(source: usize, destination: usize, count: usize): void {
  for (let left = count / BLOCK_VALUES; left > 0; left--) {
    const scale = f32x4.splat(loadF16(source));
    for (let index: usize = 0; index < BLOCK_VALUES; index += CODES_PER_VECTOR) {
      const levels = where(spreadBits(source + BITS_AT + index / 8), i8x16.splat(1), i8x16.splat(-1));
      storeScaled(destination + index * FLOAT_BYTES, levels, scale);
    }
    source += BLOCK_BYTES;
    destination += BLOCK_SPAN;
  }
}
