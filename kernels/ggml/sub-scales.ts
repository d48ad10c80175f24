// The second level of the K types: sub-block scales and depths are stored as small multiples of one f16 unit.
import { loadF16, storeF16 } from '../floats/f16';
import { FLOAT_BYTES, largestLane, smallestLane, VECTOR_BYTES, zeros } from '../vectors';
import { Batch } from './batch';
import { CODES_PER_VECTOR, lowBytes, storeScaled, storeShifted } from './codes';
import { foundAt, foundCodes, Side, takeUnit } from './found';
import { wrappedInteger } from './rounding';
import { CODES, DEPTHS, SCALES, SUPER_BLOCK_VALUES } from './super-block';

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
function unsignedMultiples(floats: usize, count: usize, highest: f32, unit: usize): v128 {
  let lanes = zeros();
  for (let at: usize = 0; at < count * FLOAT_BYTES; at += VECTOR_BYTES) {
    lanes = f32x4.pmax(lanes, v128.load(floats + at));
  }
  const largest = largestLane(lanes);
  storeF16(unit, largest / highest);
  return roundedMultiples(floats, largest > 0 ? highest / largest : 0);
}

/** Stores the unit of one side of the affine super-block at `first`, and gives its multiples. */
export function fitSide(batch: Batch, side: Side, first: usize, length: usize, highest: f32, unit: usize): v128 {
  if (batch.importance) return takeUnit(side, first, length, unit);
  return unsignedMultiples(foundAt(side, first, length), SUPER_BLOCK_VALUES >> ctz(length), highest, unit);
}

/** The first of `count` scales that lies farthest from zero, with its sign. `count` is a multiple of 4. */
export function peakScale(scales: usize, count: usize): f32 {
  let minima = zeros();
  let maxima = zeros();
  for (let at: usize = 0; at < count * FLOAT_BYTES; at += VECTOR_BYTES) {
    minima = f32x4.pmin(minima, v128.load(scales + at));
    maxima = f32x4.pmax(maxima, v128.load(scales + at));
  }
  const minimum = smallestLane(minima);
  const maximum = largestLane(maxima);
  if (-minimum !== maximum) return -minimum > maximum ? minimum : maximum;

  // Only a tie needs the order of the scales.
  let peak: f32 = 0;
  for (let at: usize = 0; at < count * FLOAT_BYTES; at += FLOAT_BYTES) {
    const scale = load<f32>(scales + at);
    if (abs(scale) > abs(peak)) peak = scale;
  }
  return peak;
}

/** Sets SCALES or DEPTHS to what a block stores: signed multiples of the f16 at `unit`. */
export function restoreMultiples(floats: usize, multiples: v128, unit: usize): void {
  storeScaled(floats, multiples, f32x4.splat(loadF16(unit)));
}

function eightLevels(values: usize, scale: v128, depth: v128): v128 {
  const front = f32x4.div(f32x4.add(v128.load(values), depth), scale);
  const back = f32x4.div(f32x4.add(v128.load(values, 16), depth), scale);
  return i16x8.narrow_i32x4_s(wrappedInteger(front), wrappedInteger(back));
}

/**
 * Fills CODES for the super-block at `first` by rounding its values again, now to the stored SCALES. Where one of those
 * came out as zero, the search's codes stay. Levels that start at 0 have DEPTHS too.
 */
export function refitCodes(batch: Batch, first: usize, length: usize, lowestLevel: i8, highestLevel: i8): void {
  const lowest = i8x16.splat(lowestLevel);
  const highest = i8x16.splat(highestLevel);
  let values = batch.values + first * FLOAT_BYTES;
  for (let index: usize = 0; index < SUPER_BLOCK_VALUES; index += CODES_PER_VECTOR, values += 4 * VECTOR_BYTES) {
    const subBlock = (index >> ctz(length)) * FLOAT_BYTES;
    if (load<f32>(subBlock, SCALES) === 0) {
      v128.store(index, v128.load(foundCodes(first + index)), CODES);
      continue;
    }
    const scale = v128.load32_splat(subBlock, SCALES);
    const depth = lowestLevel === 0 ? v128.load32_splat(subBlock, DEPTHS) : zeros();
    const front = inline.always(eightLevels(values, scale, depth));
    const levels = i8x16.narrow_i16x8_s(front, inline.always(eightLevels(values + 32, scale, depth)));
    v128.store(index, i8x16.sub(i8x16.min_s(i8x16.max_s(levels, lowest), highest), lowest), CODES);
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
