// TQ1_0 and TQ2_0: 256 values under one scale.
//
//   TQ1_0  54 bytes  | 160 codes: 32 | 80 codes: 16 | 16 codes: 4 | scale: f16 |
//   TQ2_0  66 bytes  | codes: 64 | scale: f16 |        a field of 2 bits, in runs of 32
//
//   value = scale × (code − 1)
//
// A TQ1_0 byte is a fraction of 256, and its first digits in base 3 are codes. Byte i of a part of n bytes holds that
// part's codes i, i + n, i + 2n and so on. Tripling a byte drops its leading digit.
import { loadF16 } from '../floats/f16';
import { FLOAT_BYTES } from '../vectors';
import { unpackField } from './bit-fields';
import { CODES_PER_VECTOR, storeScaled } from './codes';
import { CODES, decodeSuperBlocks, SUPER_BLOCK_VALUES } from './super-block';

const TQ1_BLOCK_BYTES: usize = 54;
const TQ1_SCALE_AT: usize = 52;
const TQ2_BLOCK_BYTES: usize = 66;
const TQ2_SCALE_AT: usize = 64;
/** The least bytes that reach one and two thirds of 256. */
const ONE_THIRD: u8 = 86;
const TWO_THIRDS: u8 = 171;

function leadingDigits(fractions: v128): v128 {
  const reachesOne = i8x16.ge_u(fractions, i8x16.splat(ONE_THIRD));
  const reachesTwo = i8x16.ge_u(fractions, i8x16.splat(TWO_THIRDS));
  // A comparison that holds gives −1.
  return i8x16.neg(i8x16.add(reachesOne, reachesTwo));
}

function tripled(fractions: v128): v128 {
  return i8x16.add(fractions, i8x16.add(fractions, fractions));
}

/** Writes five digits of each of sixteen bytes to CODES, as runs that start `stride` codes apart. */
function unpackFiveDigits(bytes: usize, firstCode: usize, stride: usize): void {
  let fractions = v128.load(bytes);
  for (let digit: usize = 0; digit < 5; digit++) {
    v128.store(firstCode + digit * stride, leadingDigits(fractions), CODES);
    fractions = tripled(fractions);
  }
}

/** Writes four digits of each of four bytes to CODES. */
function unpackFourDigits(bytes: usize, firstCode: usize): void {
  let fractions = v128.load32_zero(bytes);
  for (let digit: usize = 0; digit < 4; digit++) {
    v128.store32_lane(CODES + firstCode + digit * 4, leadingDigits(fractions), 0);
    fractions = tripled(fractions);
  }
}

function expandTernary(values: usize, scale: f32): void {
  for (let index: usize = 0; index < SUPER_BLOCK_VALUES; index += CODES_PER_VECTOR) {
    const levels = i8x16.sub(v128.load(index, CODES), i8x16.splat(1));
    storeScaled(values + index * FLOAT_BYTES, levels, f32x4.splat(scale));
  }
}

function decodeTq1Block(values: usize, block: usize): void {
  unpackFiveDigits(block, 0, 32);
  unpackFiveDigits(block + 16, 16, 32);
  unpackFiveDigits(block + 32, 160, 16);
  unpackFourDigits(block + 48, 240);
  expandTernary(values, loadF16(block + TQ1_SCALE_AT));
}

function decodeTq2Block(values: usize, block: usize): void {
  unpackField(block, 0, 2, 32);
  expandTernary(values, loadF16(block + TQ2_SCALE_AT));
}

export function decode_tq1_0(source: usize, destination: usize, count: usize): void {
  decodeSuperBlocks(source, destination, count, TQ1_BLOCK_BYTES, decodeTq1Block);
}

export function decode_tq2_0(source: usize, destination: usize, count: usize): void {
  decodeSuperBlocks(source, destination, count, TQ2_BLOCK_BYTES, decodeTq2Block);
}
