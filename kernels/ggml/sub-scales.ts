// The second level of the K types: sub-block scales and depths are stored as small multiples of one f16 unit.
import { loadF16, storeF16 } from '../floats/f16';
import { FLOAT_BYTES, largestLane, smallestLane, VECTOR_BYTES, where, zeros } from '../vectors';
import { CODES_PER_VECTOR, lowBytes, storeScaled, storeShifted } from './codes';
import { wrappedInteger, wrappedNearest } from './rounding';
import { CODES, DEPTHS, groupSpan, LEVELS, SCALES, SUPER_BLOCK_SPAN, SUPER_BLOCK_VALUES, VALUES } from './super-block';

/** The low bytes of sixteen floats times `factor`, rounded and capped. */
export function roundedMultiples(floats: usize, factor: f32, ceiling: i32 = i32.MAX_VALUE): v128 {
  return lowBytes(
    cappedProduct(floats, factor, ceiling),
    cappedProduct(floats + 16, factor, ceiling),
    cappedProduct(floats + 32, factor, ceiling),
    cappedProduct(floats + 48, factor, ceiling),
  );
}

function cappedProduct(floats: usize, factor: f32, ceiling: i32): v128 {
  return i32x4.min_s(wrappedInteger(f32x4.mul(v128.load(floats), f32x4.splat(factor))), i32x4.splat(ceiling));
}

/**
 * Stores the unit that makes the largest of `count` floats the multiple `highest`, and gives all their multiples.
 * A negative float wraps around, and bytes past `count` mean nothing.
 */
export function unsignedMultiples(floats: usize, count: usize, highest: f32, unit: usize): v128 {
  let lanes = zeros();
  for (let at: usize = 0; at < count * FLOAT_BYTES; at += VECTOR_BYTES) {
    lanes = f32x4.pmax(lanes, v128.load(floats + at));
  }
  const largest = largestLane(lanes);
  storeF16(unit, largest / highest);
  return roundedMultiples(floats, largest > 0 ? highest / largest : 0);
}

/** The first of `count` SCALES that lies farthest from zero, with its sign. `count` is a multiple of 4. */
export function peakScale(count: usize): f32 {
  let minima = zeros();
  let maxima = zeros();
  for (let at: usize = 0; at < count * FLOAT_BYTES; at += VECTOR_BYTES) {
    minima = f32x4.pmin(minima, v128.load(at, SCALES));
    maxima = f32x4.pmax(maxima, v128.load(at, SCALES));
  }
  const minimum = smallestLane(minima);
  const maximum = largestLane(maxima);
  if (-minimum !== maximum) return -minimum > maximum ? minimum : maximum;

  // Only a tie needs the order of the scales.
  let peak: f32 = 0;
  for (let at: usize = 0; at < count * FLOAT_BYTES; at += FLOAT_BYTES) {
    const scale = load<f32>(at, SCALES);
    if (abs(scale) > abs(peak)) peak = scale;
  }
  return peak;
}

/** Sets SCALES or DEPTHS to what a block stores: signed multiples of the f16 at `unit`. */
export function restoreMultiples(floats: usize, multiples: v128, unit: usize): void {
  storeScaled(floats, multiples, f32x4.splat(loadF16(unit)));
}

/** Rounds VALUES again, now to the stored scales. Where one came out as zero, the search's LEVELS stay. */
export function refitLevels(length: usize, lowest: f32, highest: f32, hasDepths: bool): void {
  for (let group: usize = 0; group < SUPER_BLOCK_SPAN; group += groupSpan(length)) {
    const scale = v128.load(group / length, SCALES);
    const depth = hasDepths ? v128.load(group / length, DEPTHS) : zeros();
    const vanished = f32x4.eq(scale, zeros());
    const someVanished = v128.any_true(vanished);
    for (let at = group; at < group + groupSpan(length); at += VECTOR_BYTES) {
      const exact = f32x4.div(f32x4.add(v128.load(at, VALUES), depth), scale);
      const level = f32x4.pmin(f32x4.pmax(wrappedNearest(exact), f32x4.splat(lowest)), f32x4.splat(highest));
      v128.store(at, someVanished ? where(vanished, v128.load(at, LEVELS), level) : level, LEVELS);
    }
  }
}

/** Writes scale × (code − zeroCode) for all CODES, in sub-blocks of 16. */
export function expandSymmetric(destination: usize, zeroCode: i8): void {
  for (let index: usize = 0; index < SUPER_BLOCK_VALUES; index += CODES_PER_VECTOR) {
    const levels = i8x16.sub(v128.load(index, CODES), i8x16.splat(zeroCode));
    storeScaled(destination + index * FLOAT_BYTES, levels, v128.load32_splat((index / 16) * FLOAT_BYTES, SCALES));
  }
}

/** Writes scale × code − depth for all CODES. */
export function expandAffine(destination: usize, length: usize): void {
  for (let index: usize = 0; index < SUPER_BLOCK_VALUES; index += CODES_PER_VECTOR) {
    const subBlock = (index >> ctz(length)) * FLOAT_BYTES;
    const scale = v128.load32_splat(subBlock, SCALES);
    const offset = f32x4.neg(v128.load32_splat(subBlock, DEPTHS));
    storeShifted(destination + index * FLOAT_BYTES, v128.load(index, CODES), scale, offset);
  }
}
