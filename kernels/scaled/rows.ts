// FP8 whose block is whole rows. The `group` that is selected is the length of a row.
//
//   channel   | E4M3 × one row | scale: T |                              as compressed-tensors makes it
//   tiles     | E4M3 × 128 rows | scale: f32, for each 128 columns |     as transformers makes it
//
//   value = level × scale
import { bytesOfFloat, narrowFloats, roundLanes, widenFloats } from '../affine/float-types';
import { decode_f8_e4m3 } from '../floats/f8-e4m3';
import { BATCH_VALUES } from '../ggml/batch';
import { scale_values } from '../low-rank';
import { largest_magnitude } from '../statistics';
import { FLOAT_BYTES, VECTOR_BYTES } from '../vectors';
import { CODES, divide, inFloatType, multiply, QUOTIENTS, roundQuotients, selected } from './groups';
import { chooseCodes, LARGEST_E4M3, Levels } from './levels';
import { plainScales, Scheme } from './scales';

const TILE: usize = 128;
const SCALE = memory.data(i32(VECTOR_BYTES), 16);

function encodeRow(scheme: Scheme, values: usize, block: usize): void {
  const columns = scheme.group;
  v128.store(SCALE, plainScales(scheme, roundLanes(scheme.floatType, f32x4.splat(largest_magnitude(values, columns)))));
  narrowFloats(scheme.floatType, SCALE, block + columns, 1);
  for (let done: usize = 0; done < columns; done += BATCH_VALUES) {
    const count = min(BATCH_VALUES, columns - done);
    // A row may end anywhere, and the steps below take whole vectors.
    memory.copy(QUOTIENTS, values + done * FLOAT_BYTES, count * FLOAT_BYTES);
    divide(inFloatType(scheme, QUOTIENTS, count), QUOTIENTS, count, load<f32>(SCALE));
    roundQuotients(scheme, count);
    chooseCodes(Levels.E4M3, QUOTIENTS, CODES, count);
    memory.copy(block + done, CODES, count);
  }
}

export function encode_fp8_channel(source: usize, destination: usize, rows: usize, columns: usize): void {
  const scheme = selected();
  const blockBytes = columns + bytesOfFloat(scheme.floatType);
  for (let row: usize = 0; row < rows; row++) {
    encodeRow(scheme, source + row * columns * FLOAT_BYTES, destination + row * blockBytes);
  }
}

/** `count` may end within a row. */
export function decode_fp8_channel(source: usize, destination: usize, count: usize): void {
  const scheme = selected();
  const columns = scheme.group;
  for (let done: usize = 0; done < count; done += columns, source += columns + bytesOfFloat(scheme.floatType)) {
    const values = destination + done * FLOAT_BYTES;
    const length = min(columns, count - done);
    widenFloats(scheme.floatType, source + columns, SCALE, 1);
    decode_f8_e4m3(source, values, length);
    scale_values(values, length, load<f32>(SCALE));
  }
}

/** Gives the scale. */
function encodeTile(values: usize, codes: usize, columns: usize): f32 {
  let largest: f32 = 0;
  for (let row: usize = 0; row < TILE; row++) {
    largest = max(largest, largest_magnitude(values + row * columns * FLOAT_BYTES, TILE));
  }
  // torch divides a number by a tensor by way of the tensor's reciprocal.
  const factor: f32 = largest > 0 ? (f32(1) / largest) * LARGEST_E4M3 : 1;
  for (let row: usize = 0; row < TILE; row++) {
    multiply(values + row * columns * FLOAT_BYTES, QUOTIENTS, TILE, factor);
    chooseCodes(Levels.E4M3, QUOTIENTS, codes + row * columns, TILE);
  }
  return 1 / factor;
}

function bandBytes(columns: usize): usize {
  return TILE * columns + (columns / TILE) * FLOAT_BYTES;
}

/** Each of the `bands` is 128 rows. */
export function encode_fp8_tiles(source: usize, destination: usize, bands: usize): void {
  const columns = selected().group;
  for (let left = bands; left > 0; left--, source += TILE * columns * FLOAT_BYTES, destination += bandBytes(columns)) {
    for (let tile: usize = 0; tile < columns / TILE; tile++) {
      const scale = encodeTile(source + tile * TILE * FLOAT_BYTES, destination + tile * TILE, columns);
      store<f32>(destination + TILE * columns + tile * FLOAT_BYTES, scale);
    }
  }
}

/** `count` is a multiple of 128. */
export function decode_fp8_tiles(source: usize, destination: usize, count: usize): void {
  const columns = selected().group;
  const bandValues = TILE * columns;
  for (let done: usize = 0; done < count; done += TILE) {
    const band = source + (done / bandValues) * bandBytes(columns);
    const values = destination + done * FLOAT_BYTES;
    decode_f8_e4m3(band + (done % bandValues), values, TILE);
    multiply(values, values, TILE, load<f32>(band + bandValues + ((done % columns) / TILE) * FLOAT_BYTES));
  }
}
