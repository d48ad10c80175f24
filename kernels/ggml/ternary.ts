// TQ1_0 and TQ2_0: 256 values under one scale.
//
//   TQ1_0  54 bytes  | 160 codes: 32 | 80 codes: 16 | 16 codes: 4 | scale: f16 |
//   TQ2_0  66 bytes  | codes: 64 | scale: f16 |        a field of 2 bits, in runs of 32
//
//   value = scale × (code − 1),   scale = largest magnitude
//
// A TQ1_0 byte is a fraction of 256, and its first digits in base 3 are codes. Byte i of a part of n bytes holds that
// part's codes i, i + n, i + 2n and so on. Tripling a byte drops its leading digit.
import { loadF16, storeF16 } from '../floats/f16';
import { FLOAT_BYTES, largestLane, zeros } from '../vectors';
import { packField, unpackField } from './bit-fields';
import { CODES_PER_VECTOR, storeScaled } from './codes';
import { CODES, decodeSuperBlocks, SUPER_BLOCK_SPAN, SUPER_BLOCK_VALUES } from './super-block';

const TQ1_BLOCK_BYTES: usize = 54;
const TQ1_SCALE_AT: usize = 52;
const TQ2_BLOCK_BYTES: usize = 66;
const TQ2_SCALE_AT: usize = 64;
/** The least bytes that reach one and two thirds of 256. */
const ONE_THIRD: u8 = 86;
const TWO_THIRDS: u8 = 171;
/** 2²² / 243, which is near enough to divide every number that `excessOf` meets. */
const RECIPROCAL_OF_243: i16 = 17260;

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

function largestMagnitude(values: usize): f32 {
  let front = zeros();
  let back = zeros();
  for (let at = values; at < values + SUPER_BLOCK_SPAN; at += 64) {
    front = f32x4.pmax(front, f32x4.pmax(f32x4.abs(v128.load(at, 0)), f32x4.abs(v128.load(at, 16))));
    back = f32x4.pmax(back, f32x4.pmax(f32x4.abs(v128.load(at, 32)), f32x4.abs(v128.load(at, 48))));
  }
  return largestLane(f32x4.pmax(front, back));
}

/** −1, 0 or 1 for four values, with ties away from zero. */
function levelsOf(values: usize, factor: v128): v128 {
  const scaled = f32x4.mul(v128.load(values), factor);
  return i32x4.sub(f32x4.le(scaled, f32x4.splat(-0.5)), f32x4.ge(scaled, f32x4.splat(0.5)));
}

/** Fills CODES, and gives the scale. */
function findCodes(values: usize): f32 {
  const scale = largestMagnitude(values);
  const reciprocal: f32 = 1 / scale;
  // Where the reciprocal overflows, x86 converts every product to the level 0.
  const factor = f32x4.splat(reciprocal < Infinity ? reciprocal : 0);
  for (let index: usize = 0; index < SUPER_BLOCK_VALUES; index += CODES_PER_VECTOR, values += 64) {
    const front = i16x8.narrow_i32x4_s(levelsOf(values, factor), levelsOf(values + 16, factor));
    const back = i16x8.narrow_i32x4_s(levelsOf(values + 32, factor), levelsOf(values + 48, factor));
    v128.store(index, i8x16.add(i8x16.narrow_i16x8_s(front, back), i8x16.splat(1)), CODES);
  }
  return scale;
}

/** Sixteen numbers in base 3, whose digits are runs of CODES that start `stride` codes apart. */
function joinFiveDigits(firstCode: usize, stride: usize): v128 {
  let numbers = zeros();
  for (let digit: usize = 0; digit < 5; digit++) {
    numbers = i8x16.add(tripled(numbers), v128.load(firstCode + digit * stride, CODES));
  }
  return numbers;
}

/** Four such numbers, with a fifth digit of 0. */
function joinFourDigits(firstCode: usize): v128 {
  let numbers = zeros();
  for (let digit: usize = 0; digit < 4; digit++) {
    numbers = tripled(i8x16.add(numbers, v128.load32_zero(firstCode + digit * 4, CODES)));
  }
  return numbers;
}

/** ⌈n × 13 / 243⌉ for eight numbers. */
function excessOf(numbers: v128): v128 {
  const dividends = i16x8.add(i16x8.mul(numbers, i16x8.splat(13)), i16x8.splat(242));
  return i16x8.shr_u(i16x8.q15mulr_sat_s(dividends, i16x8.splat(RECIPROCAL_OF_243)), 22 - 15);
}

/** ⌈n × 256 / 243⌉ for sixteen numbers of five digits. */
function fractionsOf(numbers: v128): v128 {
  const front = excessOf(i16x8.extend_low_i8x16_u(numbers));
  const back = excessOf(i16x8.extend_high_i8x16_u(numbers));
  return i8x16.add(numbers, i8x16.narrow_i16x8_u(front, back));
}

function encodeTq1Block(values: usize, block: usize): void {
  storeF16(block + TQ1_SCALE_AT, findCodes(values));
  v128.store(block, fractionsOf(joinFiveDigits(0, 32)));
  v128.store(block + 16, fractionsOf(joinFiveDigits(16, 32)));
  v128.store(block + 32, fractionsOf(joinFiveDigits(160, 16)));
  v128.store32_lane(block + 48, fractionsOf(joinFourDigits(240)), 0);
}

function encodeTq2Block(values: usize, block: usize): void {
  storeF16(block + TQ2_SCALE_AT, findCodes(values));
  packField(block, 0, 2, 32);
}

export function encode_tq1_0(source: usize, destination: usize, rows: usize, columns: usize): void {
  for (let index: usize = 0; index < (rows * columns) / SUPER_BLOCK_VALUES; index++) {
    encodeTq1Block(source + index * SUPER_BLOCK_SPAN, destination + index * TQ1_BLOCK_BYTES);
  }
}

export function encode_tq2_0(source: usize, destination: usize, rows: usize, columns: usize): void {
  for (let index: usize = 0; index < (rows * columns) / SUPER_BLOCK_VALUES; index++) {
    encodeTq2Block(source + index * SUPER_BLOCK_SPAN, destination + index * TQ2_BLOCK_BYTES);
  }
}

export function decode_tq1_0(source: usize, destination: usize, count: usize): void {
  decodeSuperBlocks(source, destination, count, TQ1_BLOCK_BYTES, decodeTq1Block);
}

export function decode_tq2_0(source: usize, destination: usize, count: usize): void {
  decodeSuperBlocks(source, destination, count, TQ2_BLOCK_BYTES, decodeTq2Block);
}
