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
import { groupSpan, LEVELS, SCALES, VALUES } from '../super-block';

/** A sub-block, or a set of scales, whose magnitudes are all below this counts as zero. */
export const NEGLIGIBLE: f32 = 1e-15;

/** In each lane, the first value that lies farthest from zero, with its sign. */
export function peakValues(start: usize, end: usize): v128 {
  let peak = zeros();
  let magnitude = zeros();
  for (let at = start; at < end; at += VECTOR_BYTES) {
    const value = v128.load(at, VALUES);
    peak = where(f32x4.gt(f32x4.abs(value), magnitude), value, peak);
    magnitude = f32x4.pmax(magnitude, f32x4.abs(value));
  }
  return peak;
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

/** Gives negligible sub-blocks the scale 0 and the lowest level, whatever their search found. */
export function finishGroup(start: usize, length: usize, peak: v128, scale: v128, lowest: v128): void {
  const negligible = f32x4.lt(f32x4.abs(peak), f32x4.splat(NEGLIGIBLE));
  v128.store(start / length, v128.andnot(scale, negligible), SCALES);
  if (!v128.any_true(negligible)) return;
  for (let at = start; at < start + groupSpan(length); at += VECTOR_BYTES) {
    v128.store(at, where(negligible, lowest, v128.load(at, LEVELS)), LEVELS);
  }
}
