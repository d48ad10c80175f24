import { WeightsmithError } from '../../errors.js';
import { byteLength } from '../../tensor/encoding.js';
import type { Loader, Unpacker } from '../../tensor/packing.js';
import { levelsOf } from './levels.js';
import { CODE_LOADERS } from './scaled-codes.js';
import type { Band, Scaled } from './scaled-layout.js';
import { linesOf, loadScales, loadZeros } from './scaled-tiles.js';

/** Takes the addresses of one row's codes, scales and zeros, and of its output. */
type RowWriter = (codes: number, scales: number, zeros: number, target: number) => void;

/** Gives the address of each column's group, if they are stored. */
function loadGroups({ operands, columns, tile, grid, label }: Scaled, loader: Loader): number | undefined {
  if (!operands.groups) return undefined;
  const address = loader.stored(operands.groups, 0, columns);
  const groups = loader.kernels.integers(address, columns);
  const count = Math.ceil(columns / tile.columns);
  const fault = (column: number, rest: string): WeightsmithError =>
    new WeightsmithError(
      'bad-quantization',
      `${label} has a g_idx that puts column ${column} in group ${groups[column]}, ${rest}`,
    );
  const outside = groups.findIndex((group) => group < 0 || group >= count);
  if (outside >= 0) throw fault(outside, `but its groups are 0 to ${count - 1}. Download or quantize the model again.`);
  const moved = grid ? groups.findIndex((group, column) => group !== Math.floor(column / tile.columns)) : -1;
  if (moved < 0) return address;
  throw fault(
    moved,
    'but its config says that the groups are in order. Set desc_act to true and static_groups to false there.',
  );
}

/** Multiplying by the reciprocal would round twice. */
function dividingWriter({ columns, tile, levels }: Scaled, { kernels }: Loader): RowWriter {
  const table = levelsOf(levels);
  return (codesAt, scalesAt, _zerosAt, target) => {
    const codes = kernels.bytes(codesAt, columns);
    const values = kernels.floats(target, columns);
    for (const [group, scale] of kernels.floats(scalesAt, Math.ceil(columns / tile.columns)).entries()) {
      const end = Math.min(columns, (group + 1) * tile.columns);
      for (let column = group * tile.columns; column < end; column++) {
        values[column] = (table[codes[column] as number] as number) / scale;
      }
    }
  };
}

function rowWriter(packing: Scaled, loader: Loader): RowWriter {
  if (packing.dividesByScales) return dividingWriter(packing, loader);
  const { kernels } = loader;
  const { prequantized } = kernels;
  const { columns, tile, factor = 1 } = packing;
  const groups = loadGroups(packing, loader);
  if (packing.grid) return (...row) => prequantized.row_to_grid(...row, columns, tile.columns);
  if (groups !== undefined) return (...row) => prequantized.reordered_row_to_floats(...row, columns, groups);
  const table = levelsOf(packing.levels);
  const levels = kernels.borrow(table.byteLength);
  kernels.floats(levels, table.length).set(table);
  return (...row) => prequantized.row_to_floats(...row, columns, tile.columns, levels, factor);
}

const rowBytes = ({ grid, columns }: Scaled): number => byteLength(grid ? 'GRID' : 'F32', columns);

function unpackBand(packing: Scaled, loader: Loader, band: Band, target: number): void {
  const lines = linesOf(packing, band);
  const codes = CODE_LOADERS[packing.codeLayout](packing, loader, band);
  const scales = loadScales(packing, loader, lines);
  const zeros = loadZeros(packing, loader, lines);
  const writeRow = rowWriter(packing, loader);
  const [lineBytes, targetStride] = [byteLength('F32', lines.groups), rowBytes(packing)];
  for (let index = 0; index < band.rows; index++) {
    const line = (Math.floor((band.row + index) / packing.tile.rows) - lines.first) * lineBytes;
    writeRow(codes + index * packing.columns, scales + line, zeros + line, target + index * targetStride);
  }
}

export const scaled: Unpacker<Scaled> = {
  geometry: ({ matrices, rows, columns }) => ({ granule: columns, values: matrices * rows * columns }),

  unpack(packing, loader, { first, count, target }) {
    const [firstRow, rowCount] = [first / packing.columns, count / packing.columns];
    for (let done = 0; done < rowCount; ) {
      const row = (firstRow + done) % packing.rows;
      const matrix = Math.floor((firstRow + done) / packing.rows);
      const band = { matrix, row, rows: Math.min(rowCount - done, packing.rows - row) };
      loader.kernels.scoped(() => unpackBand(packing, loader, band, target + done * rowBytes(packing)));
      done += band.rows;
    }
  },
};
