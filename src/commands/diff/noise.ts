// The error that each quantized type explains, from its scheme's model of its levels.

import { quantTypeOf } from '../../quant/index.js';
import type { NoiseModel, QuantType } from '../../quant/shared/scheme.js';
import type { Packing } from '../../tensor/values.js';
import type { Weight } from '../../tensor/weight.js';
import { F16_UNDERFLOW, precisionOf } from './compare-rounding.js';
import type { Arithmetic, GridNoise, Noise } from './compare-task.js';

/** Rounding to an even grid errs by step / √12 on average, and by at most √3 times that. The most is allowed. */
const STEP_SHARE = 1 / 2;

function gridNoise({ floatType, importance }: QuantType, model: NoiseModel): GridNoise {
  const { block, steps, isSymmetric, reach = 0, ofValue = 0, scalesAcrossRows = false } = model;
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
    givesUpOutliers: importance !== 'ignored',
    sharesScales: !Number.isFinite(block) || scalesAcrossRows,
  };
}

/** Past any rearranging, the packing that decodes a weight. */
function decodingOf(packing: Packing | undefined): Packing | undefined {
  return packing?.kind === 'gathered' ? decodingOf(packing.operands.source?.extents[0]?.packed?.packing) : packing;
}

/** Undefined for a type that is not quantized. */
export function encodingNoise({ dtype, extents }: Pick<Weight, 'dtype' | 'extents'>): GridNoise | undefined {
  const type = quantTypeOf(dtype);
  return type && gridNoise(type, type.noise(decodingOf(extents?.[0]?.packed?.packing)));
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
