// What the searches for value ≈ scale × level have in common. Levels go from −reach to reach − 1.
//
// For given levels, the weighted least-squares scale is correlation / energy, and the error falls as
// correlation² / energy grows, where
//
//   correlation = Σ weight × value × level        energy = Σ weight × level²
//
// The searches read VALUES and WEIGHTS, and write SCALES and LEVELS. The order of every product is llama.cpp's.
import { VECTOR_BYTES, where, zeros } from '../../vectors';
import { clampSigned } from '../rounding';
import { LEVELS, VALUES } from '../super-block';

/** A sub-block, or a set of scales, whose magnitudes are all below this counts as zero. */
export const NEGLIGIBLE: f32 = 1e-15;

/** How often a descent may visit each value. */
export const MOST_SWEEPS = 5;

function firstPeaks(start: usize, end: usize): v128 {
  let peak = zeros();
  let magnitude = zeros();
  for (let at = start; at < end; at += VECTOR_BYTES) {
    const value = v128.load(at, VALUES);
    peak = where(f32x4.gt(f32x4.abs(value), magnitude), value, peak);
    magnitude = f32x4.pmax(magnitude, f32x4.abs(value));
  }
  return peak;
}

/** In each lane, the first value that lies farthest from zero, with its sign. */
export function peakValues(start: usize, end: usize): v128 {
  let minimum = zeros();
  let maximum = zeros();
  for (let at = start; at < end; at += VECTOR_BYTES) {
    const value = v128.load(at, VALUES);
    minimum = f32x4.pmin(minimum, value);
    maximum = f32x4.pmax(maximum, value);
  }
  const depth = f32x4.neg(minimum);
  // Only a tie needs the order of the values.
  if (v128.any_true(f32x4.eq(depth, maximum))) return firstPeaks(start, end);
  return where(f32x4.gt(depth, maximum), minimum, maximum);
}

/** A factor puts the peak near the lowest level, so these products are far too small to wrap. */
export function nearestLevel(exact: v128, lowest: v128, highest: v128): v128 {
  return clampSigned(f32x4.nearest(exact), lowest, highest);
}

export function correlationTerm(weight: v128, value: v128, level: v128): v128 {
  return f32x4.mul(f32x4.mul(weight, value), level);
}

export function energyTerm(weight: v128, level: v128): v128 {
  return f32x4.mul(f32x4.mul(weight, level), level);
}

/** Compares correlation² / energy without dividing. */
export function improvesFit(newCorrelation: v128, newEnergy: v128, correlation: v128, energy: v128): v128 {
  const newGain = f32x4.mul(f32x4.mul(newCorrelation, newCorrelation), energy);
  return f32x4.gt(newGain, f32x4.mul(f32x4.mul(correlation, correlation), newEnergy));
}

export function isNegligible(peak: v128): v128 {
  return f32x4.lt(f32x4.abs(peak), f32x4.splat(NEGLIGIBLE));
}

/** Gives a group's scales. Negligible sub-blocks get the scale 0 and the lowest level, whatever their search found. */
export function finishGroup(start: usize, end: usize, peak: v128, scale: v128, lowest: v128): v128 {
  const negligible = isNegligible(peak);
  if (!v128.any_true(negligible)) return scale;
  for (let at = start; at < end; at += VECTOR_BYTES) {
    v128.store(at, where(negligible, lowest, v128.load(at, LEVELS)), LEVELS);
  }
  return v128.andnot(scale, negligible);
}
