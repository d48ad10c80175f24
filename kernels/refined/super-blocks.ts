// The refined search of the K types, whose lines are whole multiples of a super-block's two f16 units:
//
//   scale = scale unit × a multiple        offset = −depth unit × a multiple
//
// It finds each sub-block's line as floats, takes the units from those, and tries whole multiples near each line. Then
// it fits the units to the multiples, and tries their neighbours again.
import { FloatType, roundLanes } from '../affine/float-types';
import { storeF16 } from '../floats/f16';
import { Batch } from '../ggml/batch';
import { lowBytes } from '../ggml/codes';
import { clearFoundCodes } from '../ggml/found';
import { SUPER_BLOCK_VALUES } from '../ggml/super-block';
import { largestLane, reciprocalOrZero, smallestLane, VECTOR_BYTES, where, zeros } from '../vectors';
import { Group, gatherGroup, groupAt, hasOffset, restart, sumMisses, tryLine } from './groups';
import { searchLine } from './lines';

// One float for each sub-block.
const SCALE_MULTIPLES = memory.data(64, 16);
const DEPTH_MULTIPLES = memory.data(64, 16);

// Six times as many trials, or twice the reach, take off less than 1% more of the error.
const TRIALS = 10;
const FIRST_REACH = 3;
/** A refit that would move a unit by a larger share rests on a few values alone. */
const LARGEST_CHANGE: f32 = 0.25;

// The super-block in hand.
let groups: usize = 0;
let lowestMultiple: f32 = 0;
let highestMultiple: f32 = 0;
let scaleUnit: f32 = 0;
let depthUnit: f32 = 0;

function asF16(value: f32): f32 {
  return f32x4.extract_lane(roundLanes(FloatType.F16, f32x4.splat(value)), 0);
}

function sumOfLanes(lanes: v128): f64 {
  const front = f64(f32x4.extract_lane(lanes, 0)) + f64(f32x4.extract_lane(lanes, 1));
  return front + f64(f32x4.extract_lane(lanes, 2)) + f64(f32x4.extract_lane(lanes, 3));
}

function firstUnits(): void {
  let least = zeros();
  let most = zeros();
  let deepest = zeros();
  for (let index: usize = 0; index < groups; index++) {
    const group = groupAt(index);
    least = f32x4.pmin(least, group.scale);
    most = f32x4.pmax(most, group.scale);
    deepest = f32x4.pmin(deepest, group.offset);
  }
  const lowest = smallestLane(least);
  const highest = largestLane(most);
  if (lowestMultiple === 0) scaleUnit = asF16(highest / highestMultiple);
  else scaleUnit = asF16((-lowest > highest ? lowest : highest) / lowestMultiple);
  depthUnit = asF16(abs(smallestLane(deepest)) / highestMultiple);
}

function multipleNear(exact: v128, steps: i32): v128 {
  const whole = f32x4.add(f32x4.nearest(exact), f32x4.splat(f32(steps)));
  return f32x4.pmin(f32x4.splat(highestMultiple), f32x4.pmax(f32x4.splat(lowestMultiple), whole));
}

function tryMultiples(group: Group, at: usize, scales: v128, depths: v128): void {
  const isBetter = tryLine(
    group,
    f32x4.mul(scales, f32x4.splat(scaleUnit)),
    f32x4.mul(depths, f32x4.splat(-depthUnit)),
  );
  v128.store(at, where(isBetter, scales, v128.load(at, SCALE_MULTIPLES)), SCALE_MULTIPLES);
  v128.store(at, where(isBetter, depths, v128.load(at, DEPTH_MULTIPLES)), DEPTH_MULTIPLES);
}

/** Tries the multiples near a group's line: up to `reach` away for the scale, and for each the nearest three depths. */
function searchMultiples(index: usize, reach: i32): void {
  const group = groupAt(index);
  const at = index * VECTOR_BYTES;
  const exactScales = f32x4.mul(group.scale, reciprocalOrZero(f32x4.splat(scaleUnit)));
  const halfway = f32x4.mul(group.highestLevel, f32x4.splat(0.5));
  const middle = f32x4.add(group.offset, f32x4.mul(group.scale, halfway));
  restart(group, zeros(), zeros());
  v128.store(at, zeros(), SCALE_MULTIPLES);
  v128.store(at, zeros(), DEPTH_MULTIPLES);
  for (let step = -reach; step <= reach; step++) {
    const scales = multipleNear(exactScales, step);
    if (!hasOffset(group)) {
      tryMultiples(group, at, scales, zeros());
      tryMultiples(group, at, multipleNear(f32x4.neg(exactScales), step), zeros());
      continue;
    }
    // The depth that keeps the middle of the line where it was.
    const depth = f32x4.sub(f32x4.mul(f32x4.mul(scales, f32x4.splat(scaleUnit)), halfway), middle);
    const exactDepths = f32x4.mul(depth, reciprocalOrZero(f32x4.splat(depthUnit)));
    for (let other = -1; other <= 1; other++) tryMultiples(group, at, scales, multipleNear(exactDepths, other));
  }
}

/** By least squares, with the levels and the multiples as they are. */
function refitUnits(): void {
  let scaleSquares: f64 = 0;
  let depthSquares: f64 = 0;
  let cross: f64 = 0;
  let scaleMiss: f64 = 0;
  let depthMiss: f64 = 0;
  for (let index: usize = 0; index < groups; index++) {
    const group = groupAt(index);
    const sums = sumMisses(group, group.scale, group.offset);
    const scales = v128.load(index * VECTOR_BYTES, SCALE_MULTIPLES);
    const depths = f32x4.neg(v128.load(index * VECTOR_BYTES, DEPTH_MULTIPLES));
    scaleSquares += sumOfLanes(f32x4.mul(f32x4.mul(scales, scales), sums.squaredLevels));
    depthSquares += sumOfLanes(f32x4.mul(f32x4.mul(depths, depths), group.weight));
    cross += sumOfLanes(f32x4.mul(f32x4.mul(scales, depths), sums.levels));
    scaleMiss += sumOfLanes(f32x4.mul(f32x4.mul(scales, group.scale), sums.products));
    depthMiss += sumOfLanes(f32x4.mul(f32x4.mul(depths, group.scale), sums.misses));
  }
  if (depthSquares === 0) depthSquares = 1;
  const determinant = scaleSquares * depthSquares - cross * cross;
  if (!(determinant > 1e-6 * scaleSquares * depthSquares)) return;
  const scaleChange = f32((scaleMiss * depthSquares - depthMiss * cross) / determinant);
  const depthChange = f32((depthMiss * scaleSquares - scaleMiss * cross) / determinant);
  if (!(abs(scaleChange) <= LARGEST_CHANGE * abs(scaleUnit) && abs(depthChange) <= LARGEST_CHANGE * depthUnit)) return;
  scaleUnit = asF16(scaleUnit + scaleChange);
  depthUnit = asF16(depthUnit + depthChange);
  for (let index: usize = 0; index < groups; index++) {
    const group = groupAt(index);
    group.scale = f32x4.mul(v128.load(index * VECTOR_BYTES, SCALE_MULTIPLES), f32x4.splat(scaleUnit));
    group.offset = f32x4.mul(v128.load(index * VECTOR_BYTES, DEPTH_MULTIPLES), f32x4.splat(-depthUnit));
  }
}

/** For the 256 values of a weighed batch from `first` on. Levels that start at 0 have depths, and the others signed multiples. */
export function searchSuperBlock(
  batch: Batch,
  first: usize,
  length: usize,
  lowestLevel: f32,
  highestLevel: f32,
  largestMultiple: f32,
): void {
  groups = SUPER_BLOCK_VALUES / (4 * length);
  highestMultiple = largestMultiple;
  lowestMultiple = lowestLevel === 0 ? 0 : -largestMultiple - 1;
  for (let index: usize = 0; index < groups; index++) {
    searchLine(gatherGroup(index, batch, first + 4 * index * length, length, lowestLevel, highestLevel), TRIALS);
  }
  firstUnits();
  for (let index: usize = 0; index < groups; index++) searchMultiples(index, FIRST_REACH);
  refitUnits();
  for (let index: usize = 0; index < groups; index++) searchMultiples(index, 1);
  clearFoundCodes(first);
}

function asBytes(multiples: usize): v128 {
  return lowBytes(
    i32x4.trunc_sat_f32x4_s(v128.load(multiples, 0)),
    i32x4.trunc_sat_f32x4_s(v128.load(multiples, 16)),
    i32x4.trunc_sat_f32x4_s(v128.load(multiples, 32)),
    i32x4.trunc_sat_f32x4_s(v128.load(multiples, 48)),
  );
}

/** Stores the unit that was found, and gives its multiples as signed bytes. Those past the sub-blocks mean nothing. */
export function takeScales(unit: usize): v128 {
  storeF16(unit, scaleUnit);
  return asBytes(SCALE_MULTIPLES);
}

export function takeDepths(unit: usize): v128 {
  storeF16(unit, depthUnit);
  return asBytes(DEPTH_MULTIPLES);
}
