// The error that each quantized encoding explains, from the geometry of its grid.
import type { Weight } from '../../checkpoint/checkpoint.js';
import type { Packing } from '../../encodings/packings/packing.js';
import { encodingOf } from '../../encodings/registry.js';
import { F16_UNDERFLOW, precisionOf } from '../../engine/compare-rounding.js';
import type { Arithmetic, GridNoise, Noise } from '../../engine/compare-task.js';

interface Geometry {
  /** How many values share a scale. */
  readonly block: number;
  /** How many steps of an even grid span a block's range. For an uneven one, the even grid of equal error. */
  readonly steps: number;
  readonly isSymmetric: boolean;
  /** The largest multiple of an F16 scale that a value can be. */
  readonly reach?: number;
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
  NVFP4: symmetric(16, 11),
  FP4: symmetric(64, 11),
  NF4: symmetric(64, 15),
};

/** Rounding to an even grid errs by step / √12 on average, and by at most √3 times that. The most is allowed. */
const STEP_SHARE = 1 / 2;

function gridNoise({ block, steps, isSymmetric, reach = 0 }: Geometry, floatType: string | undefined): GridNoise {
  // Scales and decoded values are rounded to the float type, which counts beside an 8-bit step.
  const rounding = floatType === undefined ? 0 : precisionOf(floatType) / 2;
  return {
    block,
    isSymmetric,
    ofRange: Math.hypot(STEP_SHARE / steps, rounding),
    ofValue: 0,
    floor: reach * F16_UNDERFLOW,
  };
}

function geometryOf(dtype: string, packing: Packing | undefined): Geometry | undefined {
  const { affine, loadedAs } = encodingOf(dtype);
  if (affine) {
    const steps = 2 ** affine.bits - 1;
    return offset(affine.group, steps, affine.floatType === 'F16' ? steps : 0);
  }
  const method = loadedAs === undefined ? dtype : dtype.replace(/^BNB_|(_DQ)?_[^_]+$/g, '');
  const geometry = GEOMETRIES[method];
  return geometry && packing && 'block' in packing ? { ...geometry, block: Number(packing.block) } : geometry;
}

/** Past any rearranging, the packing that decodes a weight. */
function decodingOf(packing: Packing | undefined): Packing | undefined {
  return packing?.kind === 'gathered' ? decodingOf(packing.operands.source?.runs[0]?.packed?.packing) : packing;
}

/** Undefined for a type that is not quantized. */
export function encodingNoise({ dtype, runs }: Pick<Weight, 'dtype' | 'runs'>): GridNoise | undefined {
  const geometry = geometryOf(dtype, decodingOf(runs?.[0]?.packed?.packing));
  return geometry && gridNoise(geometry, encodingOf(dtype).floatType);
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
