import { FLOAT_BYTES, largestLane, smallestLane, sumOfCounts, VECTOR_BYTES, where, zeros } from './vectors';

/** Seven f64: min, max, sum, sum of squares, and the counts of zeros, NaN and infinities. */
const STATISTICS = memory.data(7 * 8, 8);
const PADDED_TAIL = memory.data(16, 16);

/** Without their signs, floats sort as integers do, with infinity and then NaN on top. */
function largerMagnitude(first: usize, second: usize): v128 {
  return i32x4.max_s(f32x4.abs(v128.load(first)), f32x4.abs(v128.load(second)));
}

/** The largest magnitude among `count` floats. It is not finite if any of them is not. */
export function largest_magnitude(source: usize, count: usize): f32 {
  const end = source + count * FLOAT_BYTES;
  let lanes = zeros();
  for (; end - source >= 4 * VECTOR_BYTES; source += 4 * VECTOR_BYTES) {
    const front = largerMagnitude(source, source + VECTOR_BYTES);
    const back = largerMagnitude(source + 2 * VECTOR_BYTES, source + 3 * VECTOR_BYTES);
    lanes = i32x4.max_s(lanes, i32x4.max_s(front, back));
  }
  for (; source < end; source += FLOAT_BYTES) {
    lanes = i32x4.max_s(lanes, f32x4.abs(v128.load32_zero(source)));
  }
  return v128.any_true(f32x4.ne(lanes, lanes)) ? NaN : largestLane(lanes);
}

function sumOfDoubles(doubles: v128): f64 {
  return f64x2.extract_lane(doubles, 0) + f64x2.extract_lane(doubles, 1);
}

/** The last one to three floats, filled up with NaN, which enters no statistic but its own count. */
function loadTail(source: usize, bytes: usize): v128 {
  v128.store(PADDED_TAIL, f32x4.splat(NaN));
  memory.copy(PADDED_TAIL, source, bytes);
  return v128.load(PADDED_TAIL);
}

/** Measures `count` floats and gives the address of the results, which the next call overwrites. */
export function measure(source: usize, count: usize): usize {
  const bytes = count * FLOAT_BYTES;
  const tail = loadTail(source + bytes - (bytes % VECTOR_BYTES), bytes % VECTOR_BYTES);
  const infinity = f32x4.splat(Infinity);
  let smallest = infinity;
  let largest = f32x4.neg(infinity);
  let sum = zeros();
  let sumOfSquares = zeros();
  let zeroCounts = zeros();
  let finiteCounts = zeros();
  let infiniteCounts = zeros();

  for (let at: usize = 0; at < bytes; at += VECTOR_BYTES) {
    let values = tail;
    if (bytes - at >= VECTOR_BYTES) values = v128.load(source + at);
    const finiteLanes = f32x4.lt(f32x4.abs(values), infinity);
    // A comparison that holds gives −1.
    zeroCounts = i32x4.sub(zeroCounts, f32x4.eq(values, zeros()));
    finiteCounts = i32x4.sub(finiteCounts, finiteLanes);
    infiniteCounts = i32x4.sub(infiniteCounts, f32x4.eq(f32x4.abs(values), infinity));
    smallest = f32x4.pmin(smallest, where(finiteLanes, values, infinity));
    largest = f32x4.pmax(largest, where(finiteLanes, values, f32x4.neg(infinity)));

    const finite = v128.and(values, finiteLanes);
    const front = f64x2.promote_low_f32x4(finite);
    const back = f64x2.promote_low_f32x4(v128.shuffle<u64>(finite, finite, 1, 1));
    sum = f64x2.add(sum, f64x2.add(front, back));
    sumOfSquares = f64x2.add(sumOfSquares, f64x2.add(f64x2.mul(front, front), f64x2.mul(back, back)));
  }

  const infinite = sumOfCounts(infiniteCounts);
  store<f64>(STATISTICS, smallestLane(smallest), 0);
  store<f64>(STATISTICS, largestLane(largest), 8);
  store<f64>(STATISTICS, sumOfDoubles(sum), 16);
  store<f64>(STATISTICS, sumOfDoubles(sumOfSquares), 24);
  store<f64>(STATISTICS, sumOfCounts(zeroCounts), 32);
  store<f64>(STATISTICS, f64(count) - sumOfCounts(finiteCounts) - infinite, 40);
  store<f64>(STATISTICS, infinite, 48);
  return STATISTICS;
}
