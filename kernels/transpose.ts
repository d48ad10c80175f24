import { transposeWords } from './vectors';

/** A tile's rows and columns both stay in the first-level cache, even when strides are powers of two. */
const TILE_ROWS: usize = 32;
const TILE_COLUMNS: usize = 8;
const PATCH: usize = 4;

function interleaveHalfWords(first: usize, second: usize): v128 {
  return v128.shuffle<u16>(v128.load64_zero(first), v128.load64_zero(second), 0, 8, 1, 9, 2, 10, 3, 11);
}

function transposeHalfWords(source: usize, sourceStride: usize, destination: usize, destinationStride: usize): void {
  const upper = interleaveHalfWords(source, source + sourceStride);
  const lower = interleaveHalfWords(source + 2 * sourceStride, source + 3 * sourceStride);
  const left = v128.shuffle<u32>(upper, lower, 0, 4, 1, 5);
  const right = v128.shuffle<u32>(upper, lower, 2, 6, 3, 7);
  v128.store64_lane(destination, left, 0);
  v128.store64_lane(destination + destinationStride, left, 1);
  v128.store64_lane(destination + 2 * destinationStride, right, 0);
  v128.store64_lane(destination + 3 * destinationStride, right, 1);
}

/** Strides are in bytes. Elements of 8 bytes, and tiles at a ragged edge, move one element at a time. */
function transposeTile<Element>(
  source: usize,
  sourceStride: usize,
  destination: usize,
  destinationStride: usize,
  rows: usize,
  columns: usize,
): void {
  const inPatches = sizeof<Element>() < 8 && rows % PATCH === 0 && columns % PATCH === 0;
  const step: usize = inPatches ? PATCH : 1;
  for (let row: usize = 0; row < rows; row += step) {
    for (let column: usize = 0; column < columns; column += step) {
      const from = source + row * sourceStride + column * sizeof<Element>();
      const to = destination + column * destinationStride + row * sizeof<Element>();
      if (!inPatches) store<Element>(to, load<Element>(from));
      else if (sizeof<Element>() === 2) transposeHalfWords(from, sourceStride, to, destinationStride);
      else transposeWords(from, sourceStride, to, destinationStride);
    }
  }
}

function transposeMatrix<Element>(source: usize, stride: usize, destination: usize, rows: usize, columns: usize): void {
  const size = sizeof<Element>();
  for (let row: usize = 0; row < rows; row += TILE_ROWS) {
    const tileRows = min(TILE_ROWS, rows - row);
    for (let column: usize = 0; column < columns; column += TILE_COLUMNS) {
      const from = source + (row * stride + column) * size;
      const to = destination + (column * rows + row) * size;
      transposeTile<Element>(from, stride * size, to, rows * size, tileRows, min(TILE_COLUMNS, columns - column));
    }
  }
}

/** Copies a rows × columns window, whose rows are `sourceStride` elements apart, to a dense columns × rows matrix. */
export function transpose(
  source: usize,
  sourceStride: usize,
  destination: usize,
  rows: usize,
  columns: usize,
  elementBytes: usize,
): void {
  if (elementBytes === 2) transposeMatrix<u16>(source, sourceStride, destination, rows, columns);
  else if (elementBytes === 4) transposeMatrix<u32>(source, sourceStride, destination, rows, columns);
  else if (elementBytes === 8) transposeMatrix<u64>(source, sourceStride, destination, rows, columns);
  else unreachable();
}
