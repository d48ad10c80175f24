// Moves between a batch's values and its one-byte codes, under each group's scale and bias.
import { CODES_PER_VECTOR, scaleBack, scaleFront } from '../ggml/codes';
import { FLOAT_BYTES, VECTOR_BYTES, zeros } from '../vectors';
import { BIASES, CODES, SCALES } from './batch';

/** Beside 2^23 a float has no fraction, so adding it rounds to nearest even. */
const ROUNDING_ANCHOR: f32 = 8388608;

/** An integer from 0 up; NaN gives 0. It is a true division, as a reciprocal would change some codes. */
function nearestLevel(values: v128, scale: v128, bias: v128, anchor: v128): v128 {
  const level = f32x4.pmax(zeros(), f32x4.div(f32x4.sub(values, bias), scale));
  return i32x4.sub(f32x4.add(level, anchor), anchor);
}

/** code = clamp(round((value − bias) / scale), 0, highest), or 0 where the scale is. */
export function chooseCodes(values: usize, groups: usize, group: usize, highestCode: i32): void {
  const anchor = f32x4.splat(ROUNDING_ANCHOR);
  const highestCodes = i8x16.splat(i8(highestCode));
  let codes = CODES;
  for (let at: usize = 0; at < groups * FLOAT_BYTES; at += FLOAT_BYTES) {
    const scale = v128.load32_splat(at, SCALES);
    const bias = v128.load32_splat(at, BIASES);
    const highest = v128.and(highestCodes, f32x4.ne(scale, zeros()));
    for (const end = codes + group; codes < end; codes += CODES_PER_VECTOR, values += 4 * VECTOR_BYTES) {
      const first = nearestLevel(v128.load(values, 0), scale, bias, anchor);
      const second = nearestLevel(v128.load(values, 16), scale, bias, anchor);
      const third = nearestLevel(v128.load(values, 32), scale, bias, anchor);
      const fourth = nearestLevel(v128.load(values, 48), scale, bias, anchor);
      const levels = i8x16.narrow_i16x8_u(i16x8.narrow_i32x4_s(first, second), i16x8.narrow_i32x4_s(third, fourth));
      v128.store(codes, i8x16.min_u(levels, highest));
    }
  }
}

/** Writes code × scale. */
export function scaleCodes(values: usize, groups: usize, group: usize): void {
  let codes = CODES;
  for (let at: usize = 0; at < groups * FLOAT_BYTES; at += FLOAT_BYTES) {
    const scale = v128.load32_splat(at, SCALES);
    for (const end = codes + group; codes < end; codes += CODES_PER_VECTOR, values += 4 * VECTOR_BYTES) {
      const front = v128.load8x8_u(codes);
      const back = v128.load8x8_u(codes, 8);
      v128.store(values, scaleFront(front, scale), 0);
      v128.store(values, scaleBack(front, scale), 16);
      v128.store(values, scaleFront(back, scale), 32);
      v128.store(values, scaleBack(back, scale), 48);
    }
  }
}

export function addBiases(values: usize, groups: usize, group: usize): void {
  for (let at: usize = 0; at < groups * FLOAT_BYTES; at += FLOAT_BYTES) {
    const bias = v128.load32_splat(at, BIASES);
    for (const end = values + group * FLOAT_BYTES; values < end; values += 2 * VECTOR_BYTES) {
      v128.store(values, f32x4.add(v128.load(values), bias));
      v128.store(values, f32x4.add(v128.load(values, 16), bias), 16);
    }
  }
}
