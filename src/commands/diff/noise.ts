// The error that each quantized encoding explains, from the geometry of its grid.

import { bnbTypeOf } from '../../quant/bnb/types.js';
import type { Bnb4 } from '../../quant/bnb/unpack.js';
import type { Scaled } from '../../quant/shared/scaled-layout.js';
import { encodingOf } from '../../tensor/encoding.js';
import type { Packing } from '../../tensor/packing.js';
import type { Weight } from '../../tensor/weight.js';
import { F16_UNDERFLOW, precisionOf } from './compare-rounding.js';
import type { Arithmetic, GridNoise, Noise } from './compare-task.js';

interface Geometry {
  /** How many values share a scale. */
  readonly block: number;
  /** How many steps of an even grid span a block's range. For an uneven one, the even grid of equal error. */
  readonly steps: number;
  readonly isSymmetric: boolean;
  /** The largest multiple of an F16 scale that a value can be. */
  readonly reach?: number;
  /** The largest relative error, where steps grow with the value. */
  readonly ofValue?: number;
}

const symmetric = (block: number, steps: number, reach?: number): Geometry => ({
  block,
  steps,
  isSymmetric: true,
  reach,
});
const offset = (block: number, steps: number, reach?: number): Geometry => ({
  block,
  steps,
  isSymmetric: false,
  reach,
});

/** By encoding, or by a packed type's method. */
const GEOMETRIES: Readonly<Record<string, Geometry>> = {
  Q4_0: symmetric(32, 15, 8),
  Q4_1: offset(32, 15, 15),
  Q5_0: symmetric(32, 31, 16),
  Q5_1: offset(32, 31, 31),
  Q8_0: symmetric(32, 254, 127),
  Q8_1: symmetric(32, 254, 127),
  Q8_K: symmetric(256, 254),
  Q2_K: offset(16, 3, 3 * 15),
  Q3_K: symmetric(16, 7, 4 * 32),
  Q4_K: offset(32, 15, 15 * 63),
  Q5_K: offset(32, 31, 31 * 63),
  Q6_K: symmetric(16, 63, 32 * 128),
  Q1_0: symmetric(128, 1, 1),
  TQ1_0: symmetric(256, 2, 1),
  TQ2_0: symmetric(256, 2, 1),
  IQ1_S: symmetric(32, 2.5, 15),
  IQ1_M: symmetric(16, 2.5, 15),
  IQ2_XXS: symmetric(32, 3.5, 166),
  IQ2_XS: symmetric(16, 3.5, 166),
  IQ2_S: symmetric(16, 4, 166),
  IQ3_XXS: symmetric(32, 6, 480),
  IQ3_S: symmetric(32, 7, 15 * 31),
  IQ4_NL: symmetric(32, 15, 127),
  IQ4_XS: symmetric(32, 15, 127 * 32),
  MXFP4: symmetric(32, 10),
  // Its blocks run across those that are measured.
  MXFP4_T: symmetric(32, 8),
  NVFP4: symmetric(16, 11),
  FP4: symmetric(64, 11),
  NF4: symmetric(64, 15),
};

/** Rounding to an even grid errs by step / √12 on average, and by at most √3 times that. The most is allowed. */
const STEP_SHARE = 1 / 2;
/** The types whose encoders take an importance matrix. */
const WEIGHS_COLUMNS = /^(IQ\d|Q[2-6])_/;
/** The types whose scales are themselves scaled, or whose blocks run down the columns. */
const SCALES_ACROSS_ROWS = /^(NVFP4|MXFP4_T)_/;
/** GPTQ moves each column to make up for the rounding of those before it. */
const GPTQ_COMPENSATION = 1.5;

/** Every scale is shared widely, but steps grow with the value. The subnormal ones are even. */
const FP8_GEOMETRIES: Readonly<Record<string, Geometry>> = {
  FP8_E4M3: { ...symmetric(Infinity, 2 * 448 * 2 ** 9), ofValue: 2 ** -4 },
  FP8_E5M2: { ...symmetric(Infinity, 2 * 57_344 * 2 ** 16), ofValue: 2 ** -3 },
};

function gridNoise({ block, steps, isSymmetric, reach = 0, ofValue = 0 }: Geometry, dtype: string): GridNoise {
  const { floatType } = encodingOf(dtype);
  // Scales and decoded values are rounded to the float type, which counts beside an 8-bit step.
  const rounding = floatType === undefined ? 0 : precisionOf(floatType);
  // With an offset, even a value near zero is the sum of two large ones.
  const [inRange, inValue] = isSymmetric ? [0, rounding] : [rounding / 2, 0];
  const ofRange = Math.hypot(STEP_SHARE / steps, inRange);
  return {
    block,
    isSymmetric,
    ofRange,
    ofValue: Math.hypot(ofValue, inValue),
    floor: reach * F16_UNDERFLOW,
    givesUpOutliers: WEIGHS_COLUMNS.test(dtype),
    sharesScales: !Number.isFinite(block) || SCALES_ACROSS_ROWS.test(dtype) || bnbTypeOf(dtype)?.isNested === true,
  };
}

/** As in `GPTQ4_ACT`, `INT8` and `BNB_INT8`. */
function integerGeometry(method: string, packing: Packing | undefined): Geometry | undefined {
  const [, family, bits, variant] = /^(?:BNB_)?(GPTQ|AWQ|INT)(\d)(_ACT|_ODD)?$/.exec(method) ?? [];
  if (bits === undefined) return undefined;
  const steps = (2 ** Number(bits) - 1) / (family === 'GPTQ' ? GPTQ_COMPENSATION : 1);
  const { tile, columns = Infinity, grid } = (packing ?? {}) as Partial<Scaled>;
  // With act-order, a group's columns lie anywhere in the row.
  const inRow = variant === '_ACT' ? columns : (tile?.columns ?? columns);
  return { block: tile?.rows === 1 ? inRow : Infinity, steps, isSymmetric: grid?.isSymmetric ?? true };
}

function geometryOf(dtype: string, packing: Packing | undefined): Geometry | undefined {
  const { affine, loadedAs } = encodingOf(dtype);
  if (affine) {
    const steps = 2 ** affine.bits - 1;
    return offset(affine.group, steps, affine.floatType === 'F16' ? steps : 0);
  }
  const book = bnbTypeOf(dtype)?.book;
  if (book) return { ...(GEOMETRIES[book] as Geometry), ...(packing && { block: (packing as Bnb4).block }) };
  const method = loadedAs === undefined ? dtype : dtype.replace(/_[^_]+$/, '');
  return GEOMETRIES[method] ?? FP8_GEOMETRIES[method] ?? integerGeometry(method, packing);
}

/** Past any rearranging, the packing that decodes a weight. */
function decodingOf(packing: Packing | undefined): Packing | undefined {
  return packing?.kind === 'gathered' ? decodingOf(packing.operands.source?.extents[0]?.packed?.packing) : packing;
}

/** Undefined for a type that is not quantized. */
export function encodingNoise({ dtype, extents }: Pick<Weight, 'dtype' | 'extents'>): GridNoise | undefined {
  const geometry = geometryOf(dtype, decodingOf(extents?.[0]?.packed?.packing));
  return geometry && gridNoise(geometry, dtype);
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
