// bf16 is the upper half of an f32:   s eeeeeeee mmmmmmm
import { where } from '../vectors';
import { raiseBack, raiseFront, upperHalves } from './half-words';
import { BATCH, convertWithTail } from './tails';

const QUIET_NAN_BIT = 0x00400000;

/** Rounds to nearest even in the upper half. A NaN is made quiet instead: rounding could turn it into infinity. */
function roundUpperHalf(values: v128): v128 {
  const lastKeptBit = v128.and(i32x4.shr_u(values, 16), i32x4.splat(1));
  const rounded = i32x4.add(values, i32x4.add(lastKeptBit, i32x4.splat(0x7fff)));
  return where(f32x4.eq(values, values), rounded, v128.or(values, i32x4.splat(QUIET_NAN_BIT)));
}

/** Rounds to the nearest bf16, ties to even, and keeps the results as f32. It takes whole batches. */
export function roundToBf16(source: usize, destination: usize, count: usize): void {
  const upperHalf = i32x4.splat(0xffff0000);
  for (const end = source + 4 * count; source < end; source += 4 * BATCH, destination += 4 * BATCH) {
    v128.store(destination, v128.and(roundUpperHalf(v128.load(source)), upperHalf));
    v128.store(destination, v128.and(roundUpperHalf(v128.load(source, 16)), upperHalf), 16);
  }
}

function encodeBatches(source: usize, destination: usize, count: usize): void {
  for (const end = source + 4 * count; source < end; source += 4 * BATCH, destination += 2 * BATCH) {
    v128.store(destination, upperHalves(roundUpperHalf(v128.load(source)), roundUpperHalf(v128.load(source, 16))));
  }
}

function decodeBatches(source: usize, destination: usize, count: usize): void {
  for (let index: usize = 0; index < count; index += BATCH) {
    const halfWords = v128.load(source + 2 * index);
    v128.store(destination + 4 * index, raiseFront(halfWords));
    v128.store(destination + 4 * index, raiseBack(halfWords), 16);
  }
}

export function encode_bf16(source: usize, destination: usize, rows: usize, columns: usize): void {
  convertWithTail<f32, u16>(source, destination, rows * columns, encodeBatches);
}

export function decode_bf16(source: usize, destination: usize, count: usize): void {
  convertWithTail<u16, f32>(source, destination, count, decodeBatches);
}
