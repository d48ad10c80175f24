// Sums over two arrays of f32, and over the blocks of one. They are kept in f64, where no square overflows.
//
//   a   | a0 a1 | a2 a3 |  →  | a0 | a1 |  and  | a2 | a3 |   each half is widened, and adds to two lanes of each sum
//         4 × f32               2 × f64           2 × f64
import { FLOAT_BYTES, largestLane, smallestLane, VECTOR_BYTES, zeros } from './vectors';

/** Six f64: Σa², Σb², Σab, Σ(b − a), Σ(b − a)², and the largest |b − a|. */
const SUMS = memory.data(6 * 8, 8);
const PADDED_TAIL = memory.data(16, 16);

/** The next four floats, filled up with zeros past `end`. */
function loadBefore(source: usize, end: usize): v128 {
  if (end - source >= VECTOR_BYTES) return v128.load(source);
  v128.store(PADDED_TAIL, zeros());
  memory.copy(PADDED_TAIL, source, end - source);
  return v128.load(PADDED_TAIL);
}

function widenedBack(floats: v128): v128 {
  return f64x2.promote_low_f32x4(v128.shuffle<u64>(floats, floats, 1, 1));
}

function addProducts(sum: v128, front: v128, otherFront: v128, back: v128, otherBack: v128): v128 {
  return f64x2.add(sum, f64x2.add(f64x2.mul(front, otherFront), f64x2.mul(back, otherBack)));
}

function total(doubles: v128): f64 {
  return f64x2.extract_lane(doubles, 0) + f64x2.extract_lane(doubles, 1);
}

/** Gives the address of the sums, which the next call overwrites. They are not finite if any value is not. */
export function compare(a: usize, b: usize, count: usize): usize {
  const bytes = count * FLOAT_BYTES;
  let squaresA = zeros();
  let squaresB = zeros();
  let products = zeros();
  let errors = zeros();
  let errorSquares = zeros();
  let largest = zeros();

  for (let at: usize = 0; at < bytes; at += VECTOR_BYTES) {
    const floatsA = loadBefore(a + at, a + bytes);
    const floatsB = loadBefore(b + at, b + bytes);
    const frontA = f64x2.promote_low_f32x4(floatsA);
    const frontB = f64x2.promote_low_f32x4(floatsB);
    const backA = widenedBack(floatsA);
    const backB = widenedBack(floatsB);
    const frontError = f64x2.sub(frontB, frontA);
    const backError = f64x2.sub(backB, backA);
    squaresA = addProducts(squaresA, frontA, frontA, backA, backA);
    squaresB = addProducts(squaresB, frontB, frontB, backB, backB);
    products = addProducts(products, frontA, frontB, backA, backB);
    errors = f64x2.add(errors, f64x2.add(frontError, backError));
    errorSquares = addProducts(errorSquares, frontError, frontError, backError, backError);
    largest = f64x2.pmax(largest, f64x2.pmax(f64x2.abs(frontError), f64x2.abs(backError)));
  }

  store<f64>(SUMS, total(squaresA), 0);
  store<f64>(SUMS, total(squaresB), 8);
  store<f64>(SUMS, total(products), 16);
  store<f64>(SUMS, total(errors), 24);
  store<f64>(SUMS, total(errorSquares), 32);
  store<f64>(SUMS, max(f64x2.extract_lane(largest, 0), f64x2.extract_lane(largest, 1)), 40);
  return SUMS;
}

/**
 * Σ over finite values of the squared range of each one's block. A range includes zero, and a symmetric one
 * reaches equally far to both sides of it. The last block may be short.
 */
export function squared_ranges(source: usize, count: usize, block: usize, isSymmetric: bool): f64 {
  let sum: f64 = 0;
  for (let first: usize = 0; first < count; first += block) {
    const length = min(block, count - first);
    const start = source + first * FLOAT_BYTES;
    const end = start + length * FLOAT_BYTES;
    let lows = zeros();
    let highs = zeros();
    for (let at = start; at < end; at += VECTOR_BYTES) {
      const values = loadBefore(at, end);
      lows = f32x4.pmin(lows, values);
      highs = f32x4.pmax(highs, values);
    }
    let range: f64;
    if (isSymmetric) range = 2 * f64(largestLane(f32x4.pmax(highs, f32x4.neg(lows))));
    else range = f64(largestLane(highs)) - f64(smallestLane(lows));
    sum += f64(length) * range * range;
  }
  return sum;
}
