import { FLOAT_BYTES, transposeWords } from './vectors';

/** A tile's rows and columns both stay in the first-level cache, even when strides are powers of two. */
const TILE_ROWS: usize = 32;
const TILE_COLUMNS: usize = 8;
const PATCH: usize = 4;

/** Strides are in bytes. Tiles at a ragged edge move one element at a time. */
function transposeTile(
  source: usize,
  sourceStride: usize,
  destination: usize,
  destinationStride: usize,
  rows: usize,
  columns: usize,
): void {
  const inPatches = rows % PATCH === 0 && columns % PATCH === 0;
  const step: usize = inPatches ? PATCH : 1;
  for (let row: usize = 0; row < rows; row += step) {
    for (let column: usize = 0; column < columns; column += step) {
      const from = source + row * sourceStride + column * FLOAT_BYTES;
      const to = destination + column * destinationStride + row * FLOAT_BYTES;
      if (inPatches) transposeWords(from, sourceStride, to, destinationStride);
      else store<u32>(to, load<u32>(from));
    }
  }
}

/** Copies a rows × columns window of f32, whose rows are `stride` elements apart, to a dense columns × rows matrix. */
export function transpose(source: usize, stride: usize, destination: usize, rows: usize, columns: usize): void {
  for (let row: usize = 0; row < rows; row += TILE_ROWS) {
    const tileRows = min(TILE_ROWS, rows - row);
    for (let column: usize = 0; column < columns; column += TILE_COLUMNS) {
      const from = source + (row * stride + column) * FLOAT_BYTES;
      const to = destination + (column * rows + row) * FLOAT_BYTES;
      transposeTile(from, stride * FLOAT_BYTES, to, rows * FLOAT_BYTES, tileRows, min(TILE_COLUMNS, columns - column));
    }
  }
}
