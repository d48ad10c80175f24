// The product of two thin f32 matrices, as an adapter adds it to a weight.
//
//   left: rows × rank      right: columns × rank      product[i][j] = Σ left[i][k] × right[j][k]
//
//   panel: eight rows of right, transposed      | k = 0: j0 j1 … j7 | k = 1: j0 j1 … j7 | …
//   tile: four rows of the product under one panel, summed in eight vectors
//
// Each sum runs from k = 0 upward in a lane of its own, so no value depends on how the work was cut.
import { transpose } from './transpose';
import { FLOAT_BYTES, VECTOR_BYTES, zeros } from './vectors';

const TILE_ROWS: usize = 4;
const PANEL_COLUMNS: usize = 8;
const TILE_ROW_BYTES: usize = PANEL_COLUMNS * FLOAT_BYTES;

function plusProduct(sum: v128, a: v128, b: v128): v128 {
  return f32x4.add(sum, f32x4.mul(a, b));
}

/** A step is the bytes from one row to the next. With both at 0, the tile is one row. */
function multiplyTile(left: usize, leftStep: usize, panel: usize, rank: usize, product: usize, step: usize): void {
  let front0 = zeros();
  let back0 = zeros();
  let front1 = zeros();
  let back1 = zeros();
  let front2 = zeros();
  let back2 = zeros();
  let front3 = zeros();
  let back3 = zeros();
  for (const end = left + rank * FLOAT_BYTES; left < end; left += FLOAT_BYTES, panel += TILE_ROW_BYTES) {
    const front = v128.load(panel);
    const back = v128.load(panel, VECTOR_BYTES);
    let factor = v128.load32_splat(left);
    front0 = plusProduct(front0, factor, front);
    back0 = plusProduct(back0, factor, back);
    factor = v128.load32_splat(left + leftStep);
    front1 = plusProduct(front1, factor, front);
    back1 = plusProduct(back1, factor, back);
    factor = v128.load32_splat(left + 2 * leftStep);
    front2 = plusProduct(front2, factor, front);
    back2 = plusProduct(back2, factor, back);
    factor = v128.load32_splat(left + 3 * leftStep);
    front3 = plusProduct(front3, factor, front);
    back3 = plusProduct(back3, factor, back);
  }
  storeTileRow(product, front0, back0);
  storeTileRow(product + step, front1, back1);
  storeTileRow(product + 2 * step, front2, back2);
  storeTileRow(product + 3 * step, front3, back3);
}

function storeTileRow(address: usize, front: v128, back: v128): void {
  v128.store(address, front);
  v128.store(address, back, VECTOR_BYTES);
}

function dotProduct(left: usize, right: usize, rank: usize): f32 {
  let sum: f32 = 0;
  for (let at: usize = 0; at < rank * FLOAT_BYTES; at += FLOAT_BYTES) {
    sum += load<f32>(left + at) * load<f32>(right + at);
  }
  return sum;
}

/** The product's rows are `stride` elements apart. `panels` is working space of the size of `right`. */
export function multiply_low_rank(
  left: usize,
  right: usize,
  panels: usize,
  product: usize,
  stride: usize,
  rows: usize,
  columns: usize,
  rank: usize,
): void {
  const factorStep = rank * FLOAT_BYTES;
  const step = stride * FLOAT_BYTES;
  const inPanels = columns - (columns % PANEL_COLUMNS);
  for (let column: usize = 0; column < inPanels; column += PANEL_COLUMNS) {
    transpose(right + column * factorStep, rank, panels + column * factorStep, PANEL_COLUMNS, rank);
  }
  for (let row: usize = 0; row < rows; ) {
    const isFull = rows - row >= TILE_ROWS;
    for (let column: usize = 0; column < inPanels; column += PANEL_COLUMNS) {
      const panel = panels + column * factorStep;
      const corner = product + row * step + column * FLOAT_BYTES;
      multiplyTile(left + row * factorStep, isFull ? factorStep : 0, panel, rank, corner, isFull ? step : 0);
    }
    row += isFull ? TILE_ROWS : 1;
  }
  for (let column = inPanels; column < columns; column++) {
    for (let row: usize = 0; row < rows; row++) {
      const sum = dotProduct(left + row * factorStep, right + column * factorStep, rank);
      store<f32>(product + row * step + column * FLOAT_BYTES, sum);
    }
  }
}

export function scale_values(values: usize, count: usize, factor: f32): void {
  const end = values + count * FLOAT_BYTES;
  const factors = f32x4.splat(factor);
  for (; values + VECTOR_BYTES <= end; values += VECTOR_BYTES)
    v128.store(values, f32x4.mul(v128.load(values), factors));
  for (; values < end; values += FLOAT_BYTES) store<f32>(values, load<f32>(values) * factor);
}

export function add_values(values: usize, addends: usize, count: usize): void {
  const end = values + count * FLOAT_BYTES;
  for (; values + VECTOR_BYTES <= end; values += VECTOR_BYTES, addends += VECTOR_BYTES) {
    v128.store(values, f32x4.add(v128.load(values), v128.load(addends)));
  }
  for (; values < end; values += FLOAT_BYTES, addends += FLOAT_BYTES) {
    store<f32>(values, load<f32>(values) + load<f32>(addends));
  }
}
