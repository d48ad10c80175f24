// Matrices whose values are (level − zero) × scale, with one scale for each tile: GPTQ, AWQ, FP8, NVFP4 and others.
// They are unpacked a band of rows at a time: its codes, then its scales and zeros, then each row's values.

import { WeightsmithError } from '../../errors.js';
import { byteLength, encodingOf, valueCount } from '../../tensor/encoding.js';
import { loadColumns } from '../../tensor/gathered.js';
import type { Loader, Packing, Unpacker, Values } from '../../tensor/values.js';

export const WORD_BITS = 32;
export const AWQ_ROWS_PER_WORD = 8;

/**
 * `rows`: each row is a stream of bits, padded to whole stored values. `signed`: one signed byte for each code.
 * `gptq`: the words of `rows`, transposed. `awq`: transposed, with eight rows in each word.
 */
type CodeLayout = 'rows' | 'signed' | 'gptq' | 'awq';

/**
 * `signed`: one byte beside each scale, counted from the middle code. The others are streams of bits that run down the
 * rows, one for each group: `awq` in its own order, `less-one` with one taken from each zero, and `less-one-borrowing`
 * with the ones taken from a whole word at once.
 */
export type ZeroLayout = 'signed' | 'packed' | 'awq' | 'less-one' | 'less-one-borrowing';

export interface Scaled extends Packing {
  readonly kind: 'scaled';
  /**
   * `scales` and the optional `zeros` have a column for each group. `groups` gives each column's group, and `global` is one
   * number for all the scales.
   */
  readonly operands: Readonly<Record<'codes' | 'scales', Values>> & Readonly<Record<string, Values>>;
  /** Names the weight in errors. */
  readonly label: string;
  readonly matrices: number;
  readonly rows: number;
  readonly columns: number;
  readonly tile: { readonly rows: number; readonly columns: number };
  readonly bits: number;
  readonly levels: LevelsName;
  readonly codeLayout: CodeLayout;
  /** Without it, an integer's zero is the middle code. */
  readonly zeroLayout?: ZeroLayout;
  readonly dividesByGlobal?: boolean;
  /** Set where a value is level ÷ scale. Such levels have no zero. */
  readonly dividesByScales?: boolean;
  /** Multiplies each value last. */
  readonly factor?: number;
}

/** Some rows of one matrix. */
interface Band {
  readonly matrix: number;
  readonly row: number;
  readonly rows: number;
}

/** The sizes of a matrix, or of a stack of them. */
export function stackSizes(shape: readonly number[]): { matrices: number; rows: number; columns: number } {
  return { matrices: valueCount(shape.slice(0, -2)), rows: shape.at(-2) ?? 1, columns: shape.at(-1) ?? 1 };
}

export const wordsFor = (codes: number, bits: number): number => Math.ceil((codes * bits) / WORD_BITS);

/** The place, among the eight nibbles of its word, that AWQ gives a row. */
const awqNibble = (row: number): number => ((row % AWQ_ROWS_PER_WORD) >> 1) + 4 * (row % 2);

const everyCode = (level: (code: number) => number): Float32Array =>
  Float32Array.from({ length: 256 }, (_, code) => level(code));

/** `special` gives the magnitudes that the format sets aside, by their bits. */
function smallFloat(exponentBits: number, mantissaBits: number, special: Record<number, number> = {}): Float32Array {
  const signBit = 1 << (exponentBits + mantissaBits);
  const steps = 1 << mantissaBits;
  const bias = (1 << (exponentBits - 1)) - 1;
  return everyCode((code) => {
    const bits = code % signBit;
    const exponent = bits >> mantissaBits;
    const significand = (bits % steps) / steps + Math.min(exponent, 1);
    const magnitude = special[bits] ?? significand * 2 ** (Math.max(exponent, 1) - bias);
    return code & signBit ? -magnitude : magnitude;
  });
}

const MAKERS = {
  INTEGER: () => everyCode((code) => code),
  E2M1: () => smallFloat(2, 1),
  F8_E4M3: () => smallFloat(4, 3, { 127: NaN }),
  F8_E5M2: () => smallFloat(5, 2, { 124: Infinity, 125: NaN, 126: NaN, 127: NaN }),
  F8_E8M0: () => everyCode((code) => (code === 255 ? NaN : 2 ** (code - 127))),
};

export type LevelsName = keyof typeof MAKERS;

const made: Partial<Record<LevelsName, Float32Array>> = {};

/** The number that each one-byte code stands for. */
export function levelsOf(name: LevelsName): Float32Array {
  made[name] ??= MAKERS[name]();
  return made[name];
}

/** The addresses of one row's codes, scales and zeros, and of its output. */
type RowAddresses = [codes: number, scales: number, zeros: number, target: number];

/** See kernels/prequantized/. */
interface ScaledKernels {
  spread_codes(source: number, stride: number, destination: number, rows: number, columns: number, bits: number): void;
  pick_nibbles(words: number, shift: number, destination: number, count: number): void;
  make_unsigned(codes: number, count: number): void;
  row_to_grid(...row: [...RowAddresses, columns: number, group: number]): void;
  row_to_floats(...row: [...RowAddresses, columns: number, group: number, levels: number, factor: number]): void;
  reordered_row_to_floats(...row: [...RowAddresses, columns: number, groups: number]): void;
}

/** Gives the address of a band's codes, one byte each, row after row. */
type CodeLoader = (packing: Scaled, loader: Loader, band: Band) => number;

function spread({ bits, columns }: Scaled, { kernels }: Loader, packed: number, stride: number, rows: number): number {
  if (bits === 8 && stride === columns) return packed;
  const codes = kernels.borrow(rows * columns);
  kernels.ofScheme<ScaledKernels>().spread_codes(packed, stride, codes, rows, columns, bits);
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
  loader.kernels.ofScheme<ScaledKernels>().make_unsigned(codes, band.rows * packing.columns);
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
    loader.kernels
      .ofScheme<ScaledKernels>()
      .pick_nibbles(own, bits * awqNibble(row + index), codes + index * columns, columns);
  }
  return codes;
};

const CODE_LOADERS: Readonly<Record<CodeLayout, CodeLoader>> = { rows: alongRows, signed, gptq, awq };

/** A band's scales or zeros: a line of them for each row of tiles that it touches. */
interface Lines {
  readonly matrix: number;
  /** Within the matrix. */
  readonly first: number;
  readonly count: number;
  /** Tiles in each. */
  readonly groups: number;
}

function linesOf({ tile, columns }: Scaled, { matrix, row, rows }: Band): Lines {
  const first = Math.floor(row / tile.rows);
  const count = Math.ceil((row + rows) / tile.rows) - first;
  return { matrix, first, count, groups: Math.ceil(columns / tile.columns) };
}

function firstTile({ rows, tile }: Scaled, { matrix, first, groups }: Lines): number {
  return (matrix * Math.ceil(rows / tile.rows) + first) * groups;
}

/** A U8 scale is an exponent. */
function loadByteFloats(loader: Loader, values: Values, first: number, count: number): number {
  const { kernels } = loader;
  const levels = levelsOf(values.dtype === 'F8_E4M3' ? 'F8_E4M3' : 'F8_E8M0');
  const stored = loader.stored(values, first, count);
  const address = kernels.borrow(byteLength('F32', count));
  const [bytes, floats] = [kernels.bytes(stored, count), kernels.floats(address, count)];
  for (let index = 0; index < count; index++) floats[index] = levels[bytes[index] as number] as number;
  return address;
}

function loadScales(packing: Scaled, loader: Loader, lines: Lines): number {
  const { scales, global } = packing.operands;
  const [first, count] = [firstTile(packing, lines), lines.count * lines.groups];
  const address = encodingOf(scales.dtype).decodes
    ? loader.floats(scales, first, count)
    : loadByteFloats(loader, scales, first, count);
  if (!global) return address;
  const [overall = 1] = loader.kernels.floats(loader.floats(global, 0, 1), 1);
  const floats = loader.kernels.floats(address, count);
  for (let index = 0; index < count; index++) {
    const scale = floats[index] as number;
    floats[index] = packing.dividesByGlobal ? scale / overall : scale * overall;
  }
  return address;
}

function unpackZeros(packing: Scaled, loader: Loader, lines: Lines, address: number): void {
  const { bits, zeroLayout } = packing;
  const { matrix, first, count, groups } = lines;
  const firstWord = Math.floor((first * bits) / WORD_BITS);
  const wordCount = (wordsFor(first + count, bits) - firstWord) * groups;
  const start = (matrix * wordsFor(packing.rows, bits) + firstWord) * groups;
  const stored = loader.stored(packing.operands.zeros as Values, start, wordCount);
  const words = loader.kernels.integers(stored, wordCount);
  const zeros = loader.kernels.floats(address, count * groups);
  const mask = (1 << bits) - 1;
  const addedToWord = zeroLayout === 'less-one-borrowing' ? 0xffff_ffff / mask : 0;
  const added = zeroLayout === 'less-one' ? 1 : 0;
  for (let line = 0; line < count; line++) {
    const row = first + line;
    const at = (Math.floor((row * bits) / WORD_BITS) - firstWord) * groups;
    const shift = zeroLayout === 'awq' ? awqNibble(row) * bits : (row * bits) % WORD_BITS;
    const crossesWords = shift + bits > WORD_BITS;
    for (let group = 0; group < groups; group++) {
      const low = ((words[at + group] as number) + addedToWord) >>> shift;
      const high = crossesWords ? (words[at + groups + group] as number) << (WORD_BITS - shift) : 0;
      zeros[line * groups + group] = ((low | high) + added) & mask;
    }
  }
}

function loadZeros(packing: Scaled, loader: Loader, lines: Lines): number {
  const { kernels } = loader;
  const count = lines.count * lines.groups;
  const middle = packing.levels === 'INTEGER' ? 2 ** (packing.bits - 1) : 0;
  const address = kernels.borrow(byteLength('F32', count));
  if (!packing.zeroLayout) {
    kernels.floats(address, count).fill(middle);
    return address;
  }
  if (packing.zeroLayout === 'signed') {
    const stored = loader.stored(packing.operands.zeros as Values, firstTile(packing, lines), count);
    const offsets = new Int8Array(kernels.bytes(stored, count));
    kernels.floats(address, count).set(Float32Array.from(offsets, (offset) => middle + offset));
  } else unpackZeros(packing, loader, lines, address);

  // A symmetric grid is repacked without its zeros.
  const stray = packing.grid?.isSymmetric ? kernels.floats(address, count).find((zero) => zero !== middle) : undefined;
  if (stray === undefined) return address;
  throw new WeightsmithError(
    'bad-quantization',
    `${packing.label} has a zero point of ${stray}, but its config says that all are ${middle}. Mark it as not symmetric there, or download it again.`,
  );
}

type RowWriter = (...row: RowAddresses) => void;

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
  const byCode = levelsOf(levels);
  return (codesAt, scalesAt, _zerosAt, target) => {
    const codes = kernels.bytes(codesAt, columns);
    const values = kernels.floats(target, columns);
    for (const [group, scale] of kernels.floats(scalesAt, Math.ceil(columns / tile.columns)).entries()) {
      const end = Math.min(columns, (group + 1) * tile.columns);
      for (let column = group * tile.columns; column < end; column++) {
        values[column] = (byCode[codes[column] as number] as number) / scale;
      }
    }
  };
}

function rowWriter(packing: Scaled, loader: Loader): RowWriter {
  if (packing.dividesByScales) return dividingWriter(packing, loader);
  const { kernels } = loader;
  const own = kernels.ofScheme<ScaledKernels>();
  const { columns, tile, factor = 1 } = packing;
  const groups = loadGroups(packing, loader);
  if (packing.grid) return (...row) => own.row_to_grid(...row, columns, tile.columns);
  if (groups !== undefined) return (...row) => own.reordered_row_to_floats(...row, columns, groups);
  const byCode = levelsOf(packing.levels);
  const levels = kernels.borrow(byCode.byteLength);
  kernels.floats(levels, byCode.length).set(byCode);
  return (...row) => own.row_to_floats(...row, columns, tile.columns, levels, factor);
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
