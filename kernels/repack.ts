// Moves codes, scales and biases between an encoding and the common grid of grid.ts. No code is chosen anew.
import { bytesOfFloat, FloatType, narrowFloats, widenFloats } from './affine/float-types';
import { packCodes as packStream, unpackCodes as unpackStream } from './affine/packing';
import { loadF16, storeF16 } from './floats/f16';
import { highNibbles, joinNibbles, lowNibbles } from './ggml/codes';
import { blockBytes, FIFTH_BIT_BYTES, NIBBLE_BYTES, packCodes, spreadFifthBits } from './ggml/small-block-codes';
import { GRID_BIAS, GRID_BYTES, GRID_SCALE, GRID_VALUES } from './grid';
import { VECTOR_BYTES } from './vectors';

/** Packing runs a vector past the end of its stream. */
const STREAM = memory.data(i32(GRID_VALUES + VECTOR_BYTES), 16);

/** Q8_0's codes are signed. Flipping the top bit adds 128, or takes it away. */
function copyFlipped(source: usize, destination: usize): void {
  v128.store(destination, v128.xor(v128.load(source, 0), i8x16.splat(-128)), 0);
  v128.store(destination, v128.xor(v128.load(source, 16), i8x16.splat(-128)), 16);
}

function unpackGgmlCodes(blockEnd: usize, grid: usize, bits: i32): void {
  const nibbles = blockEnd - NIBBLE_BYTES;
  let front = lowNibbles(v128.load(nibbles));
  let back = highNibbles(v128.load(nibbles));
  if (bits === 5) {
    front = v128.or(front, spreadFifthBits(nibbles - FIFTH_BIT_BYTES));
    back = v128.or(back, spreadFifthBits(nibbles - FIFTH_BIT_BYTES / 2));
  }
  v128.store(grid, front, 0);
  v128.store(grid, back, 16);
}

/** For Q4_0, Q4_1, Q5_0, Q5_1 and Q8_0, which ggml/small-blocks.ts and ggml/q8-0.ts draw. */
export function ggml_to_grid(block: usize, grid: usize, count: usize, bits: i32, hasMinimum: bool): void {
  const middleCode = f32(1 << (bits - 1));
  for (; count > 0; count -= GRID_VALUES, grid += GRID_BYTES) {
    const blockEnd = block + blockBytes(bits, hasMinimum);
    if (bits === 8) copyFlipped(blockEnd - GRID_VALUES, grid);
    else unpackGgmlCodes(blockEnd, grid, bits);
    const scale = loadF16(block);
    store<f32>(grid + GRID_SCALE, scale);
    store<f32>(grid + GRID_BIAS, hasMinimum ? loadF16(block + 2) : -middleCode * scale);
    block = blockEnd;
  }
}

/** Without a minimum, the grid must be symmetric. */
export function grid_to_ggml(grid: usize, block: usize, count: usize, bits: i32, hasMinimum: bool): void {
  for (; count > 0; count -= GRID_VALUES, grid += GRID_BYTES) {
    const blockEnd = block + blockBytes(bits, hasMinimum);
    storeF16(block, load<f32>(grid + GRID_SCALE));
    if (hasMinimum) storeF16(block + 2, load<f32>(grid + GRID_BIAS));
    if (bits === 8) copyFlipped(grid, blockEnd - GRID_VALUES);
    else packCodes(blockEnd, v128.load(grid, 0), v128.load(grid, 16), bits);
    block = blockEnd;
  }
}

/** For the blocks of affine/blocks.ts. Each 32 values of a group get its scale and bias. */
export function affine_to_grid(
  block: usize,
  grid: usize,
  count: usize,
  bits: i32,
  group: usize,
  type: FloatType,
): void {
  const pieceBytes = (GRID_VALUES * usize(bits)) / 8;
  for (; count > 0; count -= group) {
    const scaleAndBias = block + (group / GRID_VALUES) * pieceBytes;
    for (; block < scaleAndBias; block += pieceBytes, grid += GRID_BYTES) {
      unpackStream(block, grid, GRID_VALUES, bits);
      widenFloats(type, scaleAndBias, grid + GRID_SCALE, 2);
    }
    block += 2 * bytesOfFloat(type);
  }
}

/** All of a group must have one scale and one bias. */
export function grid_to_affine(
  grid: usize,
  block: usize,
  count: usize,
  bits: i32,
  group: usize,
  type: FloatType,
): void {
  const pieceBytes = (GRID_VALUES * usize(bits)) / 8;
  for (; count > 0; count -= group) {
    const scaleAndBias = block + (group / GRID_VALUES) * pieceBytes;
    narrowFloats(type, grid + GRID_SCALE, scaleAndBias, 2);
    for (; block < scaleAndBias; block += pieceBytes, grid += GRID_BYTES) {
      packStream(grid, STREAM, GRID_VALUES, bits);
      memory.copy(block, STREAM, pieceBytes);
    }
    block += 2 * bytesOfFloat(type);
  }
}

//   ggml's MXFP4   | exponent: u8 | 16 bytes of | code i + 16 | code i |
//   MLX's          | 16 bytes of | code 2i + 1 | code 2i | | exponent: u8 |
export function mxfp4_to_mlx(source: usize, destination: usize, count: usize): void {
  const bytes = NIBBLE_BYTES + 1;
  for (; count > 0; count -= GRID_VALUES, source += bytes, destination += bytes) {
    const front = lowNibbles(v128.load(source, 1));
    const back = highNibbles(v128.load(source, 1));
    const even = i8x16.shuffle(front, back, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    const odd = i8x16.shuffle(front, back, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
    v128.store(destination, joinNibbles(even, odd));
    store<u8>(destination + NIBBLE_BYTES, load<u8>(source));
  }
}
