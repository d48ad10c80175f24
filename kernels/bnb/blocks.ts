// bitsandbytes' 4-bit blocks: value = codebook[code] × absmax. They run over the whole tensor, across rows.
//
//   block of 64 values, 36 bytes in memory:   | 0 1 | 2 3 | … | 62 63 | absmax |      byte:  7      4 3      0
//                                               u8    u8        u8      f32                 | first  | second |
import { FLOAT_BYTES, largestLane, VECTOR_BYTES, zeros } from '../vectors';
import { ENTRIES, entry, MIDPOINTS, PLANES, RANKED_CODES } from './codebook';

const BLOCK_VALUES: usize = 64;
const CODE_BYTES: usize = BLOCK_VALUES / 2;
const BLOCK_BYTES: usize = CODE_BYTES + FLOAT_BYTES;
const SMALLEST_DIVISOR: f32 = 1e-38;

const LAST_BLOCK = memory.data(64 * 4, 16);

function largestMagnitude(source: usize): f32 {
  let largest = zeros();
  for (let at: usize = 0; at < BLOCK_VALUES * FLOAT_BYTES; at += VECTOR_BYTES) {
    largest = f32x4.pmax(largest, f32x4.abs(v128.load(source + at)));
  }
  return largestLane(largest);
}

/** A value's rank is the number of midpoints strictly below it. A comparison that holds gives −1. */
function sixteenCodes(source: usize, factor: v128): v128 {
  const a = f32x4.mul(v128.load(source, 0), factor);
  const b = f32x4.mul(v128.load(source, 16), factor);
  const c = f32x4.mul(v128.load(source, 32), factor);
  const d = f32x4.mul(v128.load(source, 48), factor);
  let ranks = zeros();
  for (let at: usize = 0; at < (ENTRIES - 1) * VECTOR_BYTES; at += VECTOR_BYTES) {
    const midpoint = v128.load(MIDPOINTS + at);
    const front = i16x8.narrow_i32x4_s(f32x4.lt(midpoint, a), f32x4.lt(midpoint, b));
    const back = i16x8.narrow_i32x4_s(f32x4.lt(midpoint, c), f32x4.lt(midpoint, d));
    ranks = i8x16.sub(ranks, i8x16.narrow_i16x8_s(front, back));
  }
  return i8x16.swizzle(v128.load(RANKED_CODES), ranks);
}

/** Each 16-bit lane has two codes, and comes out with their byte. */
function paired(codes: v128): v128 {
  return v128.and(v128.or(i16x8.shl(codes, 4), i16x8.shr_u(codes, 8)), i16x8.splat(0xff));
}

function storeBlock(source: usize, factor: f32, absmax: f32, destination: usize): void {
  for (let half: usize = 0; half < 2; half++) {
    const values = source + half * 32 * FLOAT_BYTES;
    const front = paired(sixteenCodes(values, f32x4.splat(factor)));
    const back = paired(sixteenCodes(values + 16 * FLOAT_BYTES, f32x4.splat(factor)));
    v128.store(destination + half * VECTOR_BYTES, i8x16.narrow_i16x8_u(front, back));
  }
  store<f32>(destination + CODE_BYTES, absmax);
}

/** bitsandbytes divides here, where whole blocks multiply by the reciprocal. The rest of the block codes zeros. */
function encodeShortBlock(source: usize, destination: usize, count: usize): void {
  memory.fill(LAST_BLOCK, 0, BLOCK_VALUES * FLOAT_BYTES);
  memory.copy(LAST_BLOCK, source, count * FLOAT_BYTES);
  const absmax = max(largestMagnitude(LAST_BLOCK), SMALLEST_DIVISOR);
  for (let at = LAST_BLOCK; at < LAST_BLOCK + count * FLOAT_BYTES; at += FLOAT_BYTES) {
    store<f32>(at, load<f32>(at) / absmax);
  }
  storeBlock(LAST_BLOCK, 1, absmax, destination);
}

/** The last block may be short. */
export function encode_codebook(source: usize, destination: usize, rows: usize, columns: usize): void {
  let count = rows * columns;
  for (; count >= BLOCK_VALUES; count -= BLOCK_VALUES) {
    const absmax = largestMagnitude(source);
    storeBlock(source, 1 / max(absmax, SMALLEST_DIVISOR), absmax, destination);
    source += BLOCK_VALUES * FLOAT_BYTES;
    destination += BLOCK_BYTES;
  }
  if (count > 0) encodeShortBlock(source, destination, count);
}

function lowBytesInTurn(a: v128, b: v128): v128 {
  return i8x16.shuffle(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
}

function highBytesInTurn(a: v128, b: v128): v128 {
  return i8x16.shuffle(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
}

/** Takes the low and the high halves of eight f32. */
function storeEight(low: v128, high: v128, scale: v128, destination: usize): void {
  v128.store(destination, f32x4.mul(v128.shuffle<u16>(low, high, 0, 8, 1, 9, 2, 10, 3, 11), scale), 0);
  v128.store(destination, f32x4.mul(v128.shuffle<u16>(low, high, 4, 12, 5, 13, 6, 14, 7, 15), scale), 16);
}

function decodeSixteen(source: usize, scale: v128, destination: usize): void {
  const bytes = v128.load64_zero(source);
  const codes = lowBytesInTurn(i8x16.shr_u(bytes, 4), v128.and(bytes, i8x16.splat(15)));
  const byte0 = i8x16.swizzle(v128.load(PLANES, 0), codes);
  const byte1 = i8x16.swizzle(v128.load(PLANES, 16), codes);
  const byte2 = i8x16.swizzle(v128.load(PLANES, 32), codes);
  const byte3 = i8x16.swizzle(v128.load(PLANES, 48), codes);
  storeEight(lowBytesInTurn(byte0, byte1), lowBytesInTurn(byte2, byte3), scale, destination);
  storeEight(highBytesInTurn(byte0, byte1), highBytesInTurn(byte2, byte3), scale, destination + 8 * FLOAT_BYTES);
}

function decodeBlock(codes: usize, absmax: f32, destination: usize, count: usize): void {
  let index: usize = 0;
  for (; index + 16 <= count; index += 16) {
    decodeSixteen(codes + index / 2, f32x4.splat(absmax), destination + index * FLOAT_BYTES);
  }
  for (; index < count; index++) {
    const pair = load<u8>(codes + index / 2);
    const code: usize = index % 2 === 0 ? pair >> 4 : pair & 15;
    store<f32>(destination + index * FLOAT_BYTES, entry(code) * absmax);
  }
}

export function decode_codebook(source: usize, destination: usize, count: usize): void {
  for (let done: usize = 0; done < count; done += BLOCK_VALUES, source += BLOCK_BYTES) {
    const absmax = load<f32>(source + CODE_BYTES);
    decodeBlock(source, absmax, destination + done * FLOAT_BYTES, min(BLOCK_VALUES, count - done));
  }
}

/** Decodes blocks of any size, whose codes and absmax values lie apart as they do in a file. */
export function decode_codebook_apart(
  codes: usize,
  scales: usize,
  block: usize,
  destination: usize,
  count: usize,
): void {
  for (let done: usize = 0; done < count; done += block, scales += FLOAT_BYTES) {
    decodeBlock(codes + done / 2, load<f32>(scales), destination + done * FLOAT_BYTES, min(block, count - done));
  }
}
