// f16:   s eeeee mmmmmmmmmm   = ±2^(e − 15) × 1.m, or ±2^−14 × 0.m where e is 0; e = 31 is infinity or NaN
//
// Neither direction branches or multiplies an f32 subnormal, which is slow on many processors.
import { raiseBack, raiseFront, upperHalves } from './half-words';
import { BATCH, convertWithTail } from './tails';

const SIGN_BIT = 1 << 31;
const F32_EXPONENT_BITS = 0xff << 23;
/** f32 has this many more mantissa bits. */
const EXTRA_BITS = 13;
const QUIET_NAN_BIT = 0x0200;
const X86_NAN: u16 = 0xfe00;

/** 2^exponent in every lane. */
function powerOfTwo(exponent: i32): v128 {
  return i32x4.splat((127 + exponent) << 23);
}

/** The f32 values of the f16 in the upper half of each lane. */
function widen(raised: v128): v128 {
  const sign = v128.and(raised, i32x4.splat(SIGN_BIT));
  const aligned = i32x4.shr_u(raised, 16 - EXTRA_BITS);
  // Setting the three spare exponent bits lets e = 31 reach 255, where the multiplication leaves it.
  const asNormal = f32x4.mul(v128.or(aligned, i32x4.splat(0b111 << 28)), powerOfTwo(-112));
  // This takes the implied 1 out again. It is the smaller of the two exactly where e is 0.
  const asSubnormal = f32x4.sub(f32x4.add(asNormal, asNormal), powerOfTwo(-14));
  return v128.or(sign, f32x4.pmin(asNormal, asSubnormal));
}

/** The nearest f16, ties to even, in the upper half of each lane. Every NaN becomes the quiet one of its sign. */
export function narrowToF16(values: v128): v128 {
  const magnitude = i32x4.min_s(f32x4.abs(values), powerOfTwo(16));
  const binade = i32x4.max_s(v128.and(magnitude, i32x4.splat(F32_EXPONENT_BITS)), powerOfTwo(-14));
  // Beside this larger number the magnitude keeps just f16's precision, so the addition does the rounding.
  const anchor = i32x4.add(binade, i32x4.splat(EXTRA_BITS << 23));
  const significand = i32x4.shl(f32x4.add(magnitude, anchor), 16);
  // The significand's leading 1 carries into the exponent, which therefore starts one too low.
  const exponent = i32x4.shl(i32x4.sub(binade, powerOfTwo(-14)), 16 - EXTRA_BITS);
  const quiet = v128.and(f32x4.ne(values, values), i32x4.splat(QUIET_NAN_BIT << 16));
  const sign = v128.and(values, i32x4.splat(SIGN_BIT));
  return v128.or(i32x4.add(exponent, significand), v128.or(sign, quiet));
}

/** Rounds to the nearest f16, ties to even, and keeps the results as f32. It takes whole vectors. */
export function roundToF16(source: usize, destination: usize, count: usize): void {
  for (let at: usize = 0; at < 4 * count; at += 16) {
    const values = v128.load(source + at);
    const magnitude = f32x4.abs(values);
    const binade = i32x4.max_s(v128.and(values, i32x4.splat(F32_EXPONENT_BITS)), powerOfTwo(-14));
    const anchor = i32x4.add(i32x4.min_s(binade, powerOfTwo(16)), i32x4.splat(EXTRA_BITS << 23));
    const rounded = f32x4.sub(f32x4.add(magnitude, anchor), anchor);
    // Whatever reached 2^16 overflows on the way up, and so comes back infinite.
    const bounded = f32x4.mul(f32x4.mul(rounded, powerOfTwo(112)), powerOfTwo(-112));
    v128.store(destination + at, v128.or(bounded, v128.xor(values, magnitude)));
  }
}

export function loadF16(address: usize): f32 {
  return f32x4.extract_lane(widen(i32x4.splat(i32(load<u16>(address)) << 16)), 0);
}

export function storeF16(address: usize, value: f32): void {
  v128.store16_lane(address, narrowToF16(f32x4.splat(value)), 1);
}

/** For a result that can be NaN. Its sign would depend on the processor, so it gets x86's. */
export function storeComputedF16(address: usize, value: f32): void {
  if (F32.isNaN(value)) store<u16>(address, X86_NAN);
  else storeF16(address, value);
}

function encodeBatches(source: usize, destination: usize, count: usize): void {
  for (const end = source + 4 * count; source < end; source += 4 * BATCH, destination += 2 * BATCH) {
    v128.store(destination, upperHalves(narrowToF16(v128.load(source)), narrowToF16(v128.load(source, 16))));
  }
}

function decodeBatches(source: usize, destination: usize, count: usize): void {
  for (let index: usize = 0; index < count; index += BATCH) {
    const halfWords = v128.load(source + 2 * index);
    v128.store(destination + 4 * index, widen(raiseFront(halfWords)));
    v128.store(destination + 4 * index, widen(raiseBack(halfWords)), 16);
  }
}

export function encode_f16(source: usize, destination: usize, rows: usize, columns: usize): void {
  convertWithTail<f32, u16>(source, destination, rows * columns, encodeBatches);
}

export function decode_f16(source: usize, destination: usize, count: usize): void {
  convertWithTail<u16, f32>(source, destination, count, decodeBatches);
}
