// The float types that hold every f32.
import { FLOAT_BYTES } from '../vectors';
import { convertWithTail } from './tails';

export function decode_f32(source: usize, destination: usize, count: usize): void {
  memory.copy(destination, source, count * FLOAT_BYTES);
}

export function encode_f32(source: usize, destination: usize, rows: usize, columns: usize): void {
  decode_f32(source, destination, rows * columns);
}

function narrowDoubles(source: usize, destination: usize, count: usize): void {
  for (let index: usize = 0; index < count; index += 4) {
    const front = f32x4.demote_f64x2_zero(v128.load(source + 8 * index));
    const back = f32x4.demote_f64x2_zero(v128.load(source + 8 * index, 16));
    v128.store(destination + FLOAT_BYTES * index, v128.shuffle<u64>(front, back, 0, 2));
  }
}

export function decode_f64(source: usize, destination: usize, count: usize): void {
  convertWithTail<f64, f32>(source, destination, count, narrowDoubles);
}
