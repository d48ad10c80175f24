// Gives one row of one-byte codes its scales and zeros, of which each group has one f32.
//
//   codes:    | group 0 … | group 1 … | a last group, perhaps short |
//   value = (levels[code] − zero) × scale × factor
import { GRID_BIAS, GRID_BYTES, GRID_SCALE, GRID_VALUES } from '../grid';
import { FLOAT_BYTES, VECTOR_BYTES } from '../vectors';

const LANES: usize = 4;

function levelAddress(levels: usize, code: usize): usize {
  return levels + usize(load<u8>(code)) * FLOAT_BYTES;
}

function fourLevels(levels: usize, codes: usize): v128 {
  const one = v128.load32_zero(levelAddress(levels, codes));
  const two = v128.load32_lane(levelAddress(levels, codes + 1), one, 1);
  const three = v128.load32_lane(levelAddress(levels, codes + 2), two, 2);
  return v128.load32_lane(levelAddress(levels, codes + 3), three, 3);
}

/** For codes that are their own levels. `columns` and `group` are multiples of 32. */
export function row_to_grid(
  codes: usize,
  scales: usize,
  zeros: usize,
  destination: usize,
  columns: usize,
  group: usize,
): void {
  for (let column: usize = 0; column < columns; column += GRID_VALUES, destination += GRID_BYTES) {
    const at = (column / group) * FLOAT_BYTES;
    const scale = load<f32>(scales + at);
    v128.store(destination, v128.load(codes + column));
    v128.store(destination, v128.load(codes + column, VECTOR_BYTES), VECTOR_BYTES);
    store<f32>(destination + GRID_SCALE, scale);
    store<f32>(destination + GRID_BIAS, -load<f32>(zeros + at) * scale);
  }
}

export function row_to_floats(
  codes: usize,
  scales: usize,
  zeros: usize,
  destination: usize,
  columns: usize,
  group: usize,
  levels: usize,
  factor: f32,
): void {
  const factors = f32x4.splat(factor);
  for (let column: usize = 0; column < columns; scales += FLOAT_BYTES, zeros += FLOAT_BYTES) {
    const end = min(column + group, columns);
    const scale = v128.load32_splat(scales);
    const zero = v128.load32_splat(zeros);
    for (; column + LANES <= end; column += LANES) {
      const scaled = f32x4.mul(f32x4.sub(fourLevels(levels, codes + column), zero), scale);
      v128.store(destination + column * FLOAT_BYTES, f32x4.mul(scaled, factors));
    }
    for (; column < end; column++) {
      const scaled = (load<f32>(levelAddress(levels, codes + column)) - load<f32>(zeros)) * load<f32>(scales);
      store<f32>(destination + column * FLOAT_BYTES, scaled * factor);
    }
  }
}

/** For codes that are their own levels. `groups` has each column's group, as an i32. */
export function reordered_row_to_floats(
  codes: usize,
  scales: usize,
  zeros: usize,
  destination: usize,
  columns: usize,
  groups: usize,
): void {
  for (let column: usize = 0; column < columns; column++) {
    const at = usize(load<u32>(groups + column * sizeof<u32>())) * FLOAT_BYTES;
    const level = f32(load<u8>(codes + column)) - load<f32>(zeros + at);
    store<f32>(destination + column * FLOAT_BYTES, level * load<f32>(scales + at));
  }
}
