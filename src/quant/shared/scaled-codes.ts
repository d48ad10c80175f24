import { byteLength } from '../../tensor/encoding.js';
import type { Loader } from '../../tensor/packing.js';
import { AWQ_ROWS_PER_WORD, awqNibble, type Band, type CodeLayout, type Scaled, wordsFor } from './scaled-layout.js';
import { loadColumns } from './window.js';

/** Gives the address of a band's codes, one byte each, row after row. */
type CodeLoader = (packing: Scaled, loader: Loader, band: Band) => number;

function spread({ bits, columns }: Scaled, { kernels }: Loader, packed: number, stride: number, rows: number): number {
  if (bits === 8 && stride === columns) return packed;
  const codes = kernels.borrow(rows * columns);
  kernels.prequantized.spread_codes(packed, stride, codes, rows, columns, bits);
  return codes;
}

const alongRows: CodeLoader = (packing, loader, { matrix, row, rows }) => {
  const { codes } = packing.operands;
  const valueBytes = byteLength(codes.dtype, 1);
  const width = Math.ceil((packing.columns * packing.bits) / (8 * valueBytes));
  const packed = loader.stored(codes, (matrix * packing.rows + row) * width, rows * width);
  return spread(packing, loader, packed, width * valueBytes, rows);
};

const signed: CodeLoader = (packing, loader, band) => {
  const codes = alongRows(packing, loader, band);
  loader.kernels.prequantized.make_unsigned(codes, band.rows * packing.columns);
  return codes;
};

const gptq: CodeLoader = (packing, loader, { row, rows }) => {
  const words = wordsFor(packing.columns, packing.bits);
  const packed = loadColumns(loader, packing.operands.codes, {
    first: row,
    width: rows,
    rows: words,
    stride: packing.rows,
  });
  return spread(packing, loader, packed, byteLength('I32', words), rows);
};

const awq: CodeLoader = (packing, loader, { row, rows }) => {
  const { columns, bits } = packing;
  const wordOf = (each: number): number => Math.floor(each / AWQ_ROWS_PER_WORD);
  const first = wordOf(row);
  const window = { first, width: wordOf(row + rows - 1) + 1 - first, rows: columns, stride: wordOf(packing.rows) };
  const words = loadColumns(loader, packing.operands.codes, window);
  const codes = loader.kernels.borrow(rows * columns);
  for (let index = 0; index < rows; index++) {
    const own = words + byteLength('I32', (wordOf(row + index) - first) * columns);
    loader.kernels.prequantized.pick_nibbles(own, bits * awqNibble(row + index), codes + index * columns, columns);
  }
  return codes;
};

export const CODE_LOADERS: Readonly<Record<CodeLayout, CodeLoader>> = { rows: alongRows, signed, gptq, awq };
