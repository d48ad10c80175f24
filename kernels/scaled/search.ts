// The refined search for the scale of a group of 4-bit floats. Few scales can be stored, so it tries those near the plain one.
import { FLOAT_BYTES, VECTOR_BYTES, zeros } from '../vectors';
import { nearestE2m1Magnitudes, nearestE4m3Magnitudes } from './levels';
import { atLeastLowestPower, Scales, Scheme } from './scales';

/** Steps of E4M3, from one that clips the largest value to one that puts it near the level 3. */
const LOWEST_STEP = -2;
const HIGHEST_STEP = 7;
/** One step of a normal E4M3, in the bits of an f32. */
const E4M3_STEP = 1 << 20;

/** `weights` is 0 where all values count alike. The error is in units of `plain`, which keeps its squares in range. */
function errorOf(scheme: Scheme, values: usize, weights: usize, scale: f32, plain: f32): f32 {
  const factor = f32x4.splat(scheme.global / scale);
  let sums = zeros();
  for (let at: usize = 0; at < scheme.group * FLOAT_BYTES; at += VECTOR_BYTES) {
    const exact = f32x4.abs(f32x4.mul(v128.load(values + at), factor));
    const miss = f32x4.sub(exact, nearestE2m1Magnitudes(exact));
    const square = f32x4.mul(miss, miss);
    sums = f32x4.add(sums, weights ? f32x4.mul(square, v128.load(weights + at)) : square);
  }
  const front = f32x4.extract_lane(sums, 0) + f32x4.extract_lane(sums, 1);
  const back = f32x4.extract_lane(sums, 2) + f32x4.extract_lane(sums, 3);
  return (front + back) * (scale / plain) * (scale / plain);
}

function neighbourOf(scheme: Scheme, plain: f32, step: i32): f32 {
  if (scheme.scales === Scales.POWER) {
    return f32x4.extract_lane(atLeastLowestPower(f32x4.splat(step < 0 ? plain / 2 : plain * 2)), 0);
  }
  return f32x4.extract_lane(nearestE4m3Magnitudes(i32x4.splat(reinterpret<i32>(plain) + step * E4M3_STEP)), 0);
}

/** The plain scale stays unless it is beaten. One of zero has an error of NaN, and neither wins nor loses. */
export function bestScale(scheme: Scheme, values: usize, weights: usize, plain: f32): f32 {
  const isPower = scheme.scales === Scales.POWER;
  let best = plain;
  let leastError = errorOf(scheme, values, weights, plain, plain);
  for (let step = isPower ? -1 : LOWEST_STEP; step <= (isPower ? 1 : HIGHEST_STEP); step++) {
    if (step === 0) continue;
    const scale = neighbourOf(scheme, plain, step);
    const error = errorOf(scheme, values, weights, scale, plain);
    if (error < leastError) {
      best = scale;
      leastError = error;
    }
  }
  return best;
}
