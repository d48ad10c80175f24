// Loads the scales and zeros of a band as f32: a line of them for each row of tiles that it touches.
import { WeightsmithError } from '../../errors.js';
import { byteLength, encodingOf } from '../../tensor/encoding.js';
import type { Loader } from '../../tensor/packing.js';
import type { Values } from '../../tensor/values.js';
import { levelsOf } from './levels.js';
import { awqNibble, type Band, type Scaled, WORD_BITS, wordsFor } from './scaled-layout.js';

interface Lines {
  readonly matrix: number;
  /** Within the matrix. */
  readonly first: number;
  readonly count: number;
  /** Tiles in each. */
  readonly groups: number;
}

export function linesOf({ tile, columns }: Scaled, { matrix, row, rows }: Band): Lines {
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

export function loadScales(packing: Scaled, loader: Loader, lines: Lines): number {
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

export function loadZeros(packing: Scaled, loader: Loader, lines: Lines): number {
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
