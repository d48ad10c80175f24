// A matrix whose rows or columns are scaled to given lengths: a weight with its DoRA merged.
import { byteLength, encodingOf } from './encoding.js';
import { countOf, type Extent, type Loader, type Packing, packedValues, type Unpacker, type Values } from './values.js';

interface Normalized extends Packing {
  /** `lengths` has one for each row or column. */
  readonly operands: { readonly matrix: Values; readonly lengths: Values };
  readonly dtype: string;
  readonly rows: number;
  readonly columns: number;
  readonly each: 'row' | 'column';
}

/** Enough rows that a product's right factor is loaded for more than a few. */
const BAND_VALUES = 2 ** 19;

/** `dtype` is a float type, or a packed one that is loaded as F32. */
export function normalized(
  operands: Normalized['operands'],
  dtype: string,
  { columns, each }: Pick<Normalized, 'columns' | 'each'>,
): Values {
  const values = countOf(operands.matrix);
  const packing: Normalized = { kind: 'withLengths', operands, dtype, rows: values / columns, columns, each };
  return packedValues(dtype, operands.matrix.extents[0] as Extent, values, packing);
}

/** Calls `visit` with the address of some whole rows at a time, as f32. */
function eachBand(
  { operands, columns }: Normalized,
  loader: Loader,
  [firstRow, endRow]: readonly [number, number],
  visit: (address: number, row: number, rows: number) => void,
): void {
  const height = Math.ceil(BAND_VALUES / columns);
  for (let row = firstRow; row < endRow; row += height) {
    const rows = Math.min(height, endRow - row);
    loader.kernels.scoped(() => visit(loader.floats(operands.matrix, row * columns, rows * columns), row, rows));
  }
}

/** The squares are summed in f64 and in the order of their places, so every thread gets the same. */
const factorOf = (length: number, squares: number): number => Math.fround(length / Math.fround(Math.sqrt(squares)));

function scaleRows(packing: Normalized, loader: Loader, address: number, firstRow: number, rows: number): void {
  const { kernels } = loader;
  const { operands, columns } = packing;
  const lengths = kernels.floats(loader.floats(operands.lengths, firstRow, rows), rows);
  for (const [row, length] of lengths.entries()) {
    const start = address + byteLength('F32', row * columns);
    const values = kernels.floats(start, columns);
    let squares = 0;
    for (let column = 0; column < columns; column++) squares += (values[column] as number) * (values[column] as number);
    kernels.scale(start, columns, factorOf(length, squares));
  }
}

/** Takes a pass over the whole matrix. */
function columnFactors(packing: Normalized, loader: Loader): Float32Array {
  const { operands, columns } = packing;
  const squares = new Float64Array(columns);
  eachBand(packing, loader, [0, packing.rows], (address, _, rows) => {
    const values = loader.kernels.floats(address, rows * columns);
    for (let start = 0; start < values.length; start += columns) {
      for (let column = 0; column < columns; column++) {
        const value = values[start + column] as number;
        squares[column] = (squares[column] as number) + value * value;
      }
    }
  });
  const lengths = loader.kernels.floats(loader.floats(operands.lengths, 0, columns), columns);
  return lengths.map((length, column) => factorOf(length, squares[column] as number));
}

function scaleColumns(values: Float32Array, factors: Float32Array): void {
  for (let start = 0; start < values.length; start += factors.length) {
    for (let column = 0; column < factors.length; column++) {
      values[start + column] = (values[start + column] as number) * (factors[column] as number);
    }
  }
}

export const withLengths: Unpacker<Normalized> = {
  geometry: ({ rows, columns }) => ({ granule: columns, values: rows * columns }),

  unpack(packing, loader, { first, count, target }) {
    const { dtype, columns, each } = packing;
    const { kernels } = loader;
    const { floatType = dtype, loadedAs = dtype } = encodingOf(dtype);
    const factors = each === 'column' ? loader.remembered(packing, () => columnFactors(packing, loader)) : undefined;
    eachBand(packing, loader, [first / columns, (first + count) / columns], (address, row, rows) => {
      const length = rows * columns;
      if (factors) scaleColumns(kernels.floats(address, length), factors);
      else scaleRows(packing, loader, address, row, rows);
      if (loadedAs !== floatType) kernels.roundTo(floatType, address, length);
      kernels.encode(encodingOf(loadedAs), address, target + byteLength(dtype, row * columns - first), 1, length);
    });
  },
};
