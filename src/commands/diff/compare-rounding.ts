// How far float types, and the arithmetic between dialects, can part two copies of a value.
import { encodingOf } from '../../tensor/encoding.js';
import type { Arithmetic } from './compare-task.js';

/** The largest relative error of one rounding. F32's also covers a few operations in another order. */
const PRECISION = { BF16: 2 ** -8, F16: 2 ** -11, F32: 2 ** -20 } as const;
/** Half the step between F16's subnormal values. */
export const F16_UNDERFLOW = 2 ** -25;
/** The lowest bit of an f32 that each narrower type can set. */
const LOWEST_BITS: ReadonlyMap<number, number> = new Map([
  [2 ** 16, PRECISION.BF16],
  [2 ** 13, PRECISION.F16],
]);
const FEWEST_TELLING_VALUES = 8;
const MOST_TELLING_VALUES = 1024;
/** Two casts of one value to one type agree, but for rare ties and underflows. A light fine-tune does not. */
const SAME_TYPE_SHARE = 1 / 4;
/** Rounding x moves exp(x) by |x| times as much, relatively. */
const EXPONENT_REACH = 4;

export interface Rounding {
  /** As a share of each value. */
  readonly ofValue: number;
  readonly floor: number;
}

export function precisionOf(floatType: string): number {
  return floatType === 'BF16' || floatType === 'F16' ? PRECISION[floatType] : PRECISION.F32;
}

/** Widened values keep the precision of the type that they came from, and their unused bits show it. */
export function precisionShown(dtype: string, values: Float32Array): number {
  if (encodingOf(dtype).kind !== 'float') return 0;
  if (values.length < FEWEST_TELLING_VALUES) return precisionOf(dtype);
  const words = new Int32Array(values.buffer, values.byteOffset, Math.min(values.length, MOST_TELLING_VALUES));
  const used = words.reduce((bits, word) => bits | word, 0);
  return Math.max(precisionOf(dtype), LOWEST_BITS.get(used & -used) ?? 0);
}

export function roundingBetween(precisionA: number, precisionB: number, arithmetic: Arithmetic | undefined): Rounding {
  const both = precisionA + precisionB;
  const coarser = Math.max(precisionA, precisionB);
  // A shifted value is rounded near one, however small it is itself.
  if (arithmetic === 'shift') return { ofValue: both, floor: coarser };
  if (arithmetic === 'exponential') return { ofValue: EXPONENT_REACH * both, floor: coarser };
  return {
    ofValue: precisionA === precisionB ? SAME_TYPE_SHARE * coarser : both,
    floor: coarser > PRECISION.F32 ? F16_UNDERFLOW : 0,
  };
}
