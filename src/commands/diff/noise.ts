// The error that may part two sound copies of a weight: from float types, from the arithmetic between dialects, and
// from the levels of a quantized type.

import { quantTypeOf } from '../../quant/index.js';
import { encodingOf } from '../../tensor/encoding.js';
import type { Packing } from '../../tensor/values.js';
import type { Weight } from '../../tensor/weight.js';

/** The error that a quantized encoding may have, as an RMS. Its three terms add as squares. */
export interface GridNoise {
  /** How many values of a row share a scale. Infinity where rows share it too: the whole weight then counts as a block. */
  readonly block: number;
  readonly isSymmetric: boolean;
  /** As a share of each block's range. */
  readonly ofRange: number;
  /** As a share of each value. */
  readonly ofValue: number;
  /** Whatever the values: where scales are too small for their type. */
  readonly floor: number;
  /** Set where an importance matrix can make the encoder give up a block's largest value for the sake of others. */
  readonly givesUpOutliers: boolean;
  /** Set where a block's scale hangs on other rows' values, so that a faint row may honestly be lost. */
  readonly sharesScales: boolean;
}

/** Arithmetic that lies between two dialects, and that either may have done in its own float type. */
export type Arithmetic = 'shift' | 'exponential';

/** All that may part two sound copies of one weight. */
export interface Noise {
  readonly grids: readonly GridNoise[];
  /** The finer side, whose values stand in for the original's. */
  readonly reference: 'a' | 'b';
  readonly arithmetic?: Arithmetic;
}

/** The largest relative error of one rounding. F32's also covers a few operations in another order. */
const PRECISION = { BF16: 2 ** -8, F16: 2 ** -11, F32: 2 ** -20 } as const;
/** Half the step between F16's subnormal values. */
const F16_UNDERFLOW = 2 ** -25;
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

function precisionOf(floatType: string): number {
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

/** Rounding to an even grid errs by step / √12 on average, and by at most √3 times that. The most is allowed. */
const STEP_SHARE = 1 / 2;

/** Past any rearranging, the packing that decodes a weight. */
function decodingOf(packing: Packing | undefined): Packing | undefined {
  return packing?.kind === 'gathered' ? decodingOf(packing.operands.source?.extents[0]?.packed?.packing) : packing;
}

/** Undefined for a type that is not quantized. */
export function encodingNoise({ dtype, extents }: Pick<Weight, 'dtype' | 'extents'>): GridNoise | undefined {
  const type = quantTypeOf(dtype);
  if (!type) return undefined;
  const model = type.noise(decodingOf(extents?.[0]?.packed?.packing));
  const { block, steps, isSymmetric, reach = 0, ofValue = 0, scalesAcrossRows = false } = model;
  // Scales and decoded values are rounded to the float type, which counts beside an 8-bit step.
  const rounding = type.floatType === undefined ? 0 : precisionOf(type.floatType);
  // With an offset, even a value near zero is the sum of two large ones.
  const [inRange, inValue] = isSymmetric ? [0, rounding] : [rounding / 2, 0];

  return {
    block,
    isSymmetric,
    ofRange: Math.hypot(STEP_SHARE / steps, inRange),
    ofValue: Math.hypot(ofValue, inValue),
    floor: reach * F16_UNDERFLOW,
    givesUpOutliers: type.importance !== 'ignored',
    sharesScales: !Number.isFinite(block) || scalesAcrossRows,
  };
}

export function noiseBetween(a: Weight, b: Weight | undefined, arithmetic: Arithmetic | undefined): Noise {
  const [gridA, gridB] = [encodingNoise(a), b && encodingNoise(b)];
  const coarseness = (grid: GridNoise | undefined): number => (grid ? grid.ofRange + grid.ofValue : 0);
  return {
    grids: [gridA, gridB].filter((grid) => grid !== undefined),
    reference: coarseness(gridA) <= coarseness(gridB) ? 'a' : 'b',
    arithmetic,
  };
}
