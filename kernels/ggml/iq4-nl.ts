// IQ4_NL: 32 values in 18 bytes, on the grid of uneven-grid.ts.
//
//   | scale: f16 | nibbles: 16 |        nibbles, byte i:   | code i + 16 | code i |
//
//   value = scale × GRID[code]
import { loadF16, storeComputedF16 } from '../floats/f16';
import { FLOAT_BYTES } from '../vectors';
import { advance, firstBatch } from './batch';
import { BLOCK_SPAN, BLOCK_VALUES } from './block-scales';
import { storeLookedUp } from './codes';
import { findUnevenScales, foundAt, Side } from './found';
import { GRID, packNearest } from './uneven-grid';
import { weighRuns } from './weights';

const BLOCK_BYTES: usize = 18;
const NIBBLES_AT: usize = 2;

export function encode_iq4_nl(source: usize, destination: usize, rows: usize, columns: usize, importance: usize): void {
  for (const batch = firstBatch(source, rows, columns, importance); batch.count > 0; advance(batch)) {
    // Each block's variance is twice its own mean square.
    if (importance) weighRuns(batch, BLOCK_VALUES, 1, 2 / f32(BLOCK_VALUES));
    findUnevenScales(batch);
    for (let first: usize = 0; first < batch.count; first += BLOCK_VALUES, destination += BLOCK_BYTES) {
      const scale = load<f32>(foundAt(Side.Scales, first, BLOCK_VALUES));
      storeComputedF16(destination, scale);
      // The codes suit the scale as it is before its rounding to f16.
      packNearest(destination + NIBBLES_AT, batch.values + first * FLOAT_BYTES, scale);
    }
  }
}

export function decode_iq4_nl(source: usize, destination: usize, count: usize): void {
  for (let left = count / BLOCK_VALUES; left > 0; left--, source += BLOCK_BYTES, destination += BLOCK_SPAN) {
    storeLookedUp(destination, v128.load(source + NIBBLES_AT), v128.load(GRID), f32x4.splat(loadF16(source)));
  }
}
