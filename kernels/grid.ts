// The form in memory of any integer grid, from which values are decoded and codes repacked. It is never stored.
//
//   block of 32 values, 40 bytes:   | code 0 | code 1 | … | code 31 |  scale  |  bias  |      value = code × scale + bias
//                                       u8       u8            u8       f32       f32
import { FLOAT_BYTES } from './vectors';

export const GRID_VALUES: usize = 32;
export const GRID_SCALE: usize = GRID_VALUES;
export const GRID_BIAS: usize = GRID_SCALE + FLOAT_BYTES;
export const GRID_BYTES: usize = GRID_BIAS + FLOAT_BYTES;

export function decode_grid(source: usize, destination: usize, count: usize): void {
  for (; count >= GRID_VALUES; count -= GRID_VALUES, source += GRID_BYTES) {
    const scale = v128.load32_splat(source + GRID_SCALE);
    const bias = v128.load32_splat(source + GRID_BIAS);
    for (let index: usize = 0; index < GRID_VALUES; index += 4, destination += 4 * FLOAT_BYTES) {
      const halves = i16x8.extend_low_i8x16_u(v128.load32_zero(source + index));
      const codes = f32x4.convert_i32x4_s(i32x4.extend_low_i16x8_u(halves));
      v128.store(destination, f32x4.add(f32x4.mul(codes, scale), bias));
    }
  }
}
