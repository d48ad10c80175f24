// The IQ1 types have three levels, so a sub-block's best levels split its sorted values in three. Every split is tried,
// with every way to shift its octets:
//
//   sorted values   | below `low`: −1 | below `high`: 0 | the rest: 1 |        each plus or minus an eighth
//
// The sums depend on the order of equal values. llama.cpp leaves that to qsort. Here they keep the source's order, as
// under the merge sort of glibc 2.36.
import { FLOAT_BYTES, VECTOR_BYTES, where, zeros } from '../../vectors';
import { groupSpan, VALUES, WEIGHTS } from '../super-block';

export const SHIFT: f32 = 0.125;
/** A split is named by   | low: 8 | high: 8 | the first octet is shifted down: 1 | the others are: 1 | */
export const FIRST_DOWN = 0b10;
export const OTHERS_DOWN = 0b01;
export const LOW_AT = 10;
export const HIGH_AT = 2;
export const NO_SPLIT = -1;

const LONGEST: usize = 32;
const SORTED_SPAN = i32((LONGEST + 1) * VECTOR_BYTES);
/** Each value's place in the order, for the group in hand. */
export const RANKS = memory.data(SORTED_SPAN, 64);
const SORTED_VALUES = memory.data(SORTED_SPAN, 64);
const SORTED_WEIGHTS = memory.data(SORTED_SPAN, 64);
/** A mask of those that came from the first octet. */
const SORTED_FIRSTS = memory.data(SORTED_SPAN, 64);

/** 33 × 34 / 2 pairs of bounds, shifted up or down. Sub-blocks of 16 have fewer. */
const MOST_SPLITS: usize = 1122;
const CORRELATIONS = memory.data(i32(MOST_SPLITS * VECTOR_BYTES), 64);
const ENERGIES = memory.data(i32(MOST_SPLITS * VECTOR_BYTES), 64);
const NAMES = memory.data(i32(MOST_SPLITS * FLOAT_BYTES), 64);

/** For each level, a term for each sorted value; or in the first row, their running sums. */
const LEVEL_ROW = usize(SORTED_SPAN);
const CORRELATION_TERMS = memory.data(3 * SORTED_SPAN, 64);
const ENERGY_TERMS = memory.data(3 * SORTED_SPAN, 64);

/** The scale of the split that the last search gave. It can be negative. */
export let splitScale = zeros();

/** Counts what comes before each value, which needs no branch. A comparison that holds gives −1. */
function rankValues(group: usize, span: usize): void {
  for (let along: usize = 0; along < span; along += VECTOR_BYTES) {
    const value = v128.load(group + along, VALUES);
    let rank = zeros();
    for (let other: usize = 0; other < along; other += VECTOR_BYTES) {
      rank = i32x4.sub(rank, f32x4.le(v128.load(group + other, VALUES), value));
    }
    for (let other = along + VECTOR_BYTES; other < span; other += VECTOR_BYTES) {
      rank = i32x4.sub(rank, f32x4.lt(v128.load(group + other, VALUES), value));
    }
    v128.store(along, rank, RANKS);
  }
}

function sortGroup(group: usize, length: usize): void {
  rankValues(group, groupSpan(length));
  for (let from: usize = 0; from < groupSpan(length); from += FLOAT_BYTES) {
    const to = usize(load<u32>(from, RANKS)) * VECTOR_BYTES + (from % VECTOR_BYTES);
    store<f32>(to, load<f32>(group + from, VALUES), SORTED_VALUES);
    store<f32>(to, load<f32>(group + from, WEIGHTS), SORTED_WEIGHTS);
    store<i32>(to, -i32(from < groupSpan(8)), SORTED_FIRSTS);
  }
}

/** `low` and `high` are positions. */
function storeSplit(index: usize, low: usize, high: usize, shifts: i32, correlation: v128, energy: v128): void {
  v128.store(index * VECTOR_BYTES, correlation, CORRELATIONS);
  v128.store(index * VECTOR_BYTES, energy, ENERGIES);
  const bounds = ((low / VECTOR_BYTES) << LOW_AT) | ((high / VECTOR_BYTES) << HIGH_AT);
  store<i32>(index * FLOAT_BYTES, i32(bounds) | shifts, NAMES);
}

/** The earliest wins a tie. */
function bestSplit(count: usize): v128 {
  let name = i32x4.splat(NO_SPLIT);
  let bestScale = zeros();
  let bestGain = f32x4.splat(-F32.MAX_VALUE);
  for (let index: usize = 0; index < count; index++) {
    const correlation = v128.load(index * VECTOR_BYTES, CORRELATIONS);
    const energy = v128.load(index * VECTOR_BYTES, ENERGIES);
    const gains = f32x4.gt(f32x4.mul(correlation, correlation), f32x4.mul(bestGain, energy));
    const better = v128.and(f32x4.gt(energy, zeros()), gains);
    const scale = f32x4.div(correlation, energy);
    name = where(better, v128.load32_splat(index * FLOAT_BYTES, NAMES), name);
    bestScale = where(better, scale, bestScale);
    bestGain = where(better, f32x4.mul(scale, correlation), bestGain);
  }
  splitScale = bestScale;
  return name;
}

function fillRunningSums(end: usize): void {
  v128.store(CORRELATION_TERMS, zeros());
  v128.store(ENERGY_TERMS, zeros());
  for (let at: usize = 0; at < end; at += VECTOR_BYTES) {
    const weight = v128.load(at, SORTED_WEIGHTS);
    const product = f32x4.mul(weight, v128.load(at, SORTED_VALUES));
    v128.store(at + VECTOR_BYTES, f32x4.add(v128.load(at, CORRELATION_TERMS), product), CORRELATION_TERMS);
    v128.store(at + VECTOR_BYTES, f32x4.add(v128.load(at, ENERGY_TERMS), weight), ENERGY_TERMS);
  }
}

function partCorrelation(from: usize, to: usize, level: v128): v128 {
  return f32x4.mul(f32x4.sub(v128.load(to, CORRELATION_TERMS), v128.load(from, CORRELATION_TERMS)), level);
}

function partEnergy(from: usize, to: usize, level: v128): v128 {
  return f32x4.mul(f32x4.mul(f32x4.sub(v128.load(to, ENERGY_TERMS), v128.load(from, ENERGY_TERMS)), level), level);
}

function sumWholeSplits(end: usize, isDown: bool): void {
  const middle = f32x4.splat(isDown ? -SHIFT : SHIFT);
  const bottom = f32x4.sub(middle, f32x4.splat(1));
  const top = f32x4.add(middle, f32x4.splat(1));
  const shifts = isDown ? FIRST_DOWN | OTHERS_DOWN : 0;
  let index = usize(isDown);
  for (let low: usize = 0; low <= end; low += VECTOR_BYTES) {
    const bottomCorrelation = partCorrelation(0, low, bottom);
    const bottomEnergy = partEnergy(0, low, bottom);
    for (let high = low; high <= end; high += VECTOR_BYTES, index += 2) {
      const lowerCorrelation = f32x4.add(bottomCorrelation, partCorrelation(low, high, middle));
      const lowerEnergy = f32x4.add(bottomEnergy, partEnergy(low, high, middle));
      const correlation = f32x4.add(lowerCorrelation, partCorrelation(high, end, top));
      storeSplit(index, low, high, shifts, correlation, f32x4.add(lowerEnergy, partEnergy(high, end, top)));
    }
  }
}

/** For sub-blocks of 32, whose octets shift together. Each part's sums are differences of running sums. */
export function splitWithOneShift(group: usize): v128 {
  const end = groupSpan(32);
  sortGroup(group, 32);
  fillRunningSums(end);
  sumWholeSplits(end, false);
  sumWholeSplits(end, true);
  return bestSplit(MOST_SPLITS);
}

function fillTerms(end: usize, shifts: i32): void {
  const firstShift = f32x4.splat(shifts & FIRST_DOWN ? -SHIFT : SHIFT);
  const otherShift = f32x4.splat(shifts & OTHERS_DOWN ? -SHIFT : SHIFT);
  for (let row: usize = 0; row < 3; row++) {
    for (let at: usize = 0; at < end; at += VECTOR_BYTES) {
      const level = f32x4.add(f32x4.splat(f32(row) - 1), where(v128.load(at, SORTED_FIRSTS), firstShift, otherShift));
      const weighted = f32x4.mul(v128.load(at, SORTED_WEIGHTS), level);
      v128.store(row * LEVEL_ROW + at, f32x4.mul(weighted, v128.load(at, SORTED_VALUES)), CORRELATION_TERMS);
      v128.store(row * LEVEL_ROW + at, f32x4.mul(weighted, level), ENERGY_TERMS);
    }
  }
}

/** Terms are added in sorted order, so splits that begin alike share their first additions. */
function sumHalfSplits(end: usize, shifts: i32): void {
  let index = usize(shifts);
  let bottomCorrelation = zeros();
  let bottomEnergy = zeros();
  for (let low: usize = 0; low <= end; low += VECTOR_BYTES) {
    let lowerCorrelation = bottomCorrelation;
    let lowerEnergy = bottomEnergy;
    for (let high = low; high <= end; high += VECTOR_BYTES, index += 4) {
      let correlation = lowerCorrelation;
      let energy = lowerEnergy;
      for (let at = high; at < end; at += VECTOR_BYTES) {
        correlation = f32x4.add(correlation, v128.load(at, CORRELATION_TERMS + 2 * LEVEL_ROW));
        energy = f32x4.add(energy, v128.load(at, ENERGY_TERMS + 2 * LEVEL_ROW));
      }
      storeSplit(index, low, high, shifts, correlation, energy);
      lowerCorrelation = f32x4.add(lowerCorrelation, v128.load(high, CORRELATION_TERMS + LEVEL_ROW));
      lowerEnergy = f32x4.add(lowerEnergy, v128.load(high, ENERGY_TERMS + LEVEL_ROW));
    }
    bottomCorrelation = f32x4.add(bottomCorrelation, v128.load(low, CORRELATION_TERMS));
    bottomEnergy = f32x4.add(bottomEnergy, v128.load(low, ENERGY_TERMS));
  }
}

/** For sub-blocks of 16, whose two octets shift apart. */
export function splitWithTwoShifts(group: usize): v128 {
  const end = groupSpan(16);
  sortGroup(group, 16);
  for (let shifts = 0; shifts < 4; shifts++) {
    fillTerms(end, shifts);
    sumHalfSplits(end, shifts);
  }
  return bestSplit((4 * 17 * 18) / 2);
}
