// The search of the IQ1 types, for   value ≈ scale × level,   where   level = coordinate − 1 ± an eighth.
//
// It takes the best split of each sub-block, moves its octets to the grid, and fits the scale again if any had to move.
import { FLOAT_BYTES, VECTOR_BYTES, where, zeros } from '../../vectors';
import { peakValues } from '../search/symmetric';
import { groupSpan, LEVELS, SCALES, SUPER_BLOCK_SPAN, VALUES, WEIGHTS } from '../super-block';
import { coordinateOf, keepIndices, moveToGrid, NEIGHBOUR_WEIGHTS, OFFSETS, POINTS, STRAYS } from './cells';
import {
  FIRST_DOWN,
  HIGH_AT,
  LOW_AT,
  NO_SPLIT,
  OTHERS_DOWN,
  RANKS,
  SHIFT,
  splitScale,
  splitWithOneShift,
  splitWithTwoShifts,
} from './splits';

const OCTET_SPAN: usize = 8 * VECTOR_BYTES;
const WIDTH = 2;

/** One i32 a sub-block, with the bits FIRST_DOWN and OTHERS_DOWN. */
const SHIFTS = memory.data(64, 16);

/** Fills POINTS. Under a negative scale, the levels of `mirrored` lanes change their signs. */
function pointsOfSplit(split: v128, span: usize, mirrored: v128): void {
  const low = v128.and(i32x4.shr_u(split, LOW_AT), i32x4.splat(0xff));
  const high = v128.and(i32x4.shr_u(split, HIGH_AT), i32x4.splat(0xff));
  for (let octet: usize = 0; octet < span; octet += OCTET_SPAN) {
    let points = zeros();
    for (let after = octet + OCTET_SPAN; after > octet; after -= VECTOR_BYTES) {
      const rank = v128.load(after - VECTOR_BYTES, RANKS);
      // A comparison that holds gives −1.
      const coordinate = i32x4.neg(i32x4.add(i32x4.ge_s(rank, low), i32x4.ge_s(rank, high)));
      points = v128.or(i32x4.shl(points, WIDTH), coordinate);
    }
    v128.store(octet / 8, where(mirrored, i32x4.sub(i32x4.splat(0xaaaa), points), points), POINTS);
  }
}

function fillOffsets(shifts: v128, span: usize): void {
  for (let octet: usize = 0; octet < span; octet += OCTET_SPAN) {
    const isUp = i32x4.eq(v128.and(shifts, i32x4.splat(octet === 0 ? FIRST_DOWN : OTHERS_DOWN)), zeros());
    v128.store(octet / 8, where(isUp, f32x4.splat(SHIFT - 1), f32x4.splat(-SHIFT - 1)), OFFSETS);
  }
}

/** Fills a group's LEVELS from POINTS, and gives the lanes where any of them had moved. */
function fillLevels(group: usize, span: usize): v128 {
  let hasMoved = zeros();
  for (let octet: usize = 0; octet < span; octet += OCTET_SPAN) {
    hasMoved = v128.or(hasMoved, v128.load(octet / 8, STRAYS));
    let points = v128.load(octet / 8, POINTS);
    for (let at = group + octet; at < group + octet + OCTET_SPAN; at += VECTOR_BYTES) {
      v128.store(at, f32x4.add(coordinateOf(points, WIDTH), v128.load(octet / 8, OFFSETS)), LEVELS);
      points = i32x4.shr_u(points, WIDTH);
    }
  }
  return hasMoved;
}

function refittedScale(group: usize, span: usize, scale: v128): v128 {
  const hasMoved = fillLevels(group, span);
  let correlation = zeros();
  let energy = zeros();
  for (let at = group; at < group + span; at += VECTOR_BYTES) {
    const weighted = f32x4.mul(v128.load(at, WEIGHTS), v128.load(at, LEVELS));
    correlation = f32x4.add(correlation, f32x4.mul(weighted, v128.load(at, VALUES)));
    energy = f32x4.add(energy, f32x4.mul(weighted, v128.load(at, LEVELS)));
  }
  const fits = v128.and(f32x4.gt(correlation, zeros()), f32x4.gt(energy, zeros()));
  return where(v128.and(hasMoved, fits), f32x4.div(correlation, energy), scale);
}

function searchGroup(group: usize, length: usize, negligible: f32): void {
  const span = groupSpan(length);
  const split = length === 32 ? splitWithOneShift(group) : splitWithTwoShifts(group);
  const isTiny = f32x4.lt(f32x4.abs(peakValues(group, group + span)), f32x4.splat(negligible));
  const blank = v128.or(isTiny, i32x4.eq(split, i32x4.splat(NO_SPLIT)));
  const mirrored = f32x4.lt(splitScale, zeros());
  const shifts = v128.andnot(v128.and(v128.xor(split, mirrored), i32x4.splat(FIRST_DOWN | OTHERS_DOWN)), blank);
  const scale = f32x4.abs(splitScale);

  pointsOfSplit(split, span, mirrored);
  fillOffsets(shifts, span);
  moveToGrid(group, group + span, scale);
  keepIndices(group, length, blank);
  v128.store(group / length, v128.andnot(refittedScale(group, span, scale), blank), SCALES);
  v128.store(group / length, shifts, SHIFTS);
}

/** Reads VALUES and WEIGHTS. Fills SCALES, INDICES and LEVELS. Sub-blocks below `negligible` get scale and indices 0. */
export function searchShiftedLevels(length: usize, negligible: f32): void {
  memory.copy(NEIGHBOUR_WEIGHTS, WEIGHTS, SUPER_BLOCK_SPAN);
  for (let group: usize = 0; group < SUPER_BLOCK_SPAN; group += groupSpan(length)) {
    searchGroup(group, length, negligible);
  }
}

/** 1 if an octet of a sub-block is shifted down, or else 0. */
export function isShiftedDown(subBlock: usize, octet: usize): u32 {
  return u32((load<i32>(subBlock * FLOAT_BYTES, SHIFTS) & (octet === 0 ? FIRST_DOWN : OTHERS_DOWN)) !== 0);
}
