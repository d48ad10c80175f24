// NVFP4: 4-bit floats in blocks of 16, each with an FP8 scale, under one more scale for the whole tensor.

import { valuesOfWeight, type Weight } from '../../tensor/weight.js';
import { describeTiles, tileCounts } from '../fp8/read.js';
import { AFFINE_FLOAT_TYPES } from '../mlx/types.js';
import type { Scaled } from '../shared/scaled-layout.js';
import { notDecoded, type Subtensors, stackOf } from '../shared/subtensors.js';

const TILE = { rows: 1, columns: 16 };

/** ModelOpt's `weight_scale_2` multiplies. compressed-tensors' `weight_global_scale` divides. */
export function nvfp4Weight(
  subtensors: Subtensors,
  global: 'weight_scale_2' | 'weight_global_scale',
  floatType: string,
): Weight {
  const { codes } = subtensors;
  if (codes.shape.length > 2) throw notDecoded(`${codes.name} holds fused NVFP4 experts, which are not decoded`);
  const { rows, columns: bytes } = stackOf(codes.shape);
  const shape = [rows, 2 * bytes];
  const scales = subtensors.check(
    subtensors.take('weight_scale'),
    ['F8_E4M3'],
    tileCounts(shape, TILE),
    describeTiles(TILE),
  );
  const packing: Scaled = {
    kind: 'scaled',
    operands: {
      codes: valuesOfWeight(subtensors.check(codes, ['U8'], codes.shape)),
      scales: valuesOfWeight(scales),
      global: valuesOfWeight(subtensors.check(subtensors.take(global), AFFINE_FLOAT_TYPES, [1])),
    },
    label: subtensors.label,
    ...stackOf(shape),
    tile: TILE,
    bits: 4,
    levels: 'E2M1',
    codeLayout: 'rows',
    dividesByGlobal: global === 'weight_global_scale',
  };
  return subtensors.weight('NVFP4', floatType, shape, packing);
}
