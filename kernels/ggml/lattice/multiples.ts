// A lattice type stores each sub-block's scale as an odd multiple of one unit:   scale ≈ unit × (2 × multiple + 1)
import { FLOAT_BYTES, largestLane, VECTOR_BYTES, zeros } from '../../vectors';
import { wrappedInteger } from '../rounding';
import { SCALES } from '../super-block';

/** One i32 a sub-block. */
const MULTIPLES = memory.data(64, 16);

/** The whole number from 0 to `highest` whose double plus one is nearest. */
export function nearestHalf(odd: v128, highest: v128): v128 {
  const exact = f32x4.mul(f32x4.splat(0.5), f32x4.sub(odd, f32x4.splat(1)));
  return i32x4.min_s(i32x4.max_s(wrappedInteger(exact), zeros()), highest);
}

export function largestScale(count: usize): f32 {
  let largest = zeros();
  for (let at: usize = 0; at < count * FLOAT_BYTES; at += VECTOR_BYTES) {
    largest = f32x4.pmax(largest, v128.load(at, SCALES));
  }
  return largestLane(largest);
}

/** Rounds SCALES so that the largest gets the highest multiple, and gives the unit. */
export function findMultiples(count: usize, highest: i32): f32 {
  const unit = largestScale(count) / (2 * f32(highest) + 1);
  const factor = f32x4.splat(1 / unit);
  for (let at: usize = 0; at < count * FLOAT_BYTES; at += VECTOR_BYTES) {
    v128.store(at, nearestHalf(f32x4.mul(factor, v128.load(at, SCALES)), i32x4.splat(highest)), MULTIPLES);
  }
  return unit;
}

export function multipleAt(subBlock: usize): u32 {
  return load<u32>(subBlock * FLOAT_BYTES, MULTIPLES);
}

/** Writes `count` multiples of 4 bits. */
export function packMultiples(destination: usize, count: usize): void {
  for (let pair: usize = 0; pair < count / 2; pair++) {
    store<u8>(destination + pair, multipleAt(2 * pair) | (multipleAt(2 * pair + 1) << 4));
  }
}
