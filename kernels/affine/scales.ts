// Each group's scale and bias, from its minimum and maximum. n is the highest code, and every step rounds to f32.
import { FLOAT_BYTES, largestLane, smallestLane, VECTOR_BYTES, where, zeros } from '../vectors';
import { BIASES, MAXIMA, MINIMA, SCALES, STORED } from './batch';
import { FloatType, roundFloats } from './float-types';

const SMALLEST_MLX_STEP: f32 = 1e-7;
const X86_NAN = 0xffc00000;
const MLX_BF16_NAN: u16 = 0x7fc0;
const MLX_F16_NAN: u16 = 0x7d00;

/** NaN is passed over: pmin and pmax keep their first operand beside one. */
export function findExtremes(values: usize, groups: usize, group: usize): void {
  const infinity = f32x4.splat(Infinity);
  const negativeInfinity = f32x4.splat(-Infinity);
  for (let at: usize = 0; at < groups * FLOAT_BYTES; at += FLOAT_BYTES) {
    let frontMinima = infinity;
    let backMinima = infinity;
    let frontMaxima = negativeInfinity;
    let backMaxima = negativeInfinity;
    for (const end = values + group * FLOAT_BYTES; values < end; values += 4 * VECTOR_BYTES) {
      const first = v128.load(values, 0);
      const second = v128.load(values, 16);
      const third = v128.load(values, 32);
      const fourth = v128.load(values, 48);
      frontMinima = f32x4.pmin(f32x4.pmin(frontMinima, first), second);
      frontMaxima = f32x4.pmax(f32x4.pmax(frontMaxima, first), second);
      backMinima = f32x4.pmin(f32x4.pmin(backMinima, third), fourth);
      backMaxima = f32x4.pmax(f32x4.pmax(backMaxima, third), fourth);
    }
    store<f32>(at, smallestLane(f32x4.pmin(frontMinima, backMinima)), MINIMA);
    store<f32>(at, largestLane(f32x4.pmax(frontMaxima, backMaxima)), MAXIMA);
  }
}

/**
 * mlx puts code 0 on the extreme farther from zero, and stretches the step so that zero falls on a level too.
 *
 *   edge = the minimum if it is the larger in magnitude, else the maximum
 *   step = max((maximum − minimum) / n, 1e-7), negated if the edge is the maximum
 *   z    = round(edge / step)
 *   scale = edge / z, bias = edge;   or, where z is 0:   scale = step, bias = 0
 */
export function findMlxScales(groups: usize, highestCode: f32): void {
  for (let at: usize = 0; at < groups * FLOAT_BYTES; at += VECTOR_BYTES) {
    const minimum = v128.load(at, MINIMA);
    const maximum = v128.load(at, MAXIMA);
    const fromMinimum = f32x4.gt(f32x4.abs(minimum), f32x4.abs(maximum));
    const edge = where(fromMinimum, minimum, maximum);
    const evenStep = f32x4.div(f32x4.sub(maximum, minimum), f32x4.splat(highestCode));
    const stepSize = f32x4.pmax(evenStep, f32x4.splat(SMALLEST_MLX_STEP));
    const step = where(fromMinimum, stepSize, f32x4.neg(stepSize));
    const stepsToEdge = f32x4.nearest(f32x4.div(edge, step));
    const stretched = f32x4.ne(stepsToEdge, zeros());
    const scale = where(stretched, f32x4.div(edge, stepsToEdge), step);

    // An infinity gives NaN, whose sign would depend on the processor. It gets x86's, negated along with a NaN step.
    const nan = i32x4.splat(X86_NAN);
    const signedNan = where(f32x4.eq(step, step), nan, f32x4.neg(nan));
    v128.store(at, where(f32x4.eq(scale, scale), scale, signedNan), SCALES);
    v128.store(at, v128.and(edge, stretched), BIASES);
  }
}

/** mlx has its own 16-bit patterns for NaN. This puts them among the stored scales. */
export function respellNanScales(type: FloatType, groups: usize): void {
  if (type === FloatType.F32) return;
  for (let index: usize = 0; index < groups; index++) {
    if (!F32.isNaN(load<f32>(index * FLOAT_BYTES, SCALES))) continue;
    const sign = load<u16>(2 * index, STORED) & 0x8000;
    store<u16>(2 * index, type === FloatType.BF16 ? MLX_BF16_NAN : sign | MLX_F16_NAN, STORED);
  }
}

/** scale = (maximum − minimum) / n and bias = minimum, both as their stored type holds them. */
export function findFlashScales(groups: usize, highestCode: f32, type: FloatType): void {
  for (let at: usize = 0; at < groups * FLOAT_BYTES; at += VECTOR_BYTES) {
    // Adding 0 turns −0 into +0, so the order of a group's zeros does not matter.
    const minimum = f32x4.add(v128.load(at, MINIMA), zeros());
    const range = f32x4.sub(v128.load(at, MAXIMA), minimum);
    v128.store(at, f32x4.abs(f32x4.div(range, f32x4.splat(highestCode))), SCALES);
    v128.store(at, minimum, BIASES);
  }
  if (type === FloatType.F32) return;
  roundFloats(type, SCALES, SCALES, groups);
  roundFloats(type, BIASES, BIASES, groups);
}
