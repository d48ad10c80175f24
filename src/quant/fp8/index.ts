// 8-bit floats with scales, as DeepSeek, transformers and FBGEMM store them.

import { F32 } from '../../tensor/encoding.js';
import { packedTypes, type QuantScheme, symmetric } from '../shared/scheme.js';

/** Every scale is shared widely, but steps grow with the value. The subnormal ones are even. */
const E4M3_NOISE = { ...symmetric(Infinity, 2 * 448 * 2 ** 9), ofValue: 2 ** -4 };
const E5M2_NOISE = { ...symmetric(Infinity, 2 * 57_344 * 2 ** 16), ofValue: 2 ** -3 };

export const fp8: QuantScheme = {
  types: [...packedTypes('FP8_E4M3', F32, () => E4M3_NOISE), ...packedTypes('FP8_E5M2', F32, () => E5M2_NOISE)],
  methods: [
    {
      name: 'fp8',
      scalesActivations: true,
      floatModulesKey: 'modules_to_not_convert',
      load: async () => (await import('./read.js')).reader,
    },
    {
      name: 'fbgemm_fp8',
      scalesActivations: true,
      floatModulesKey: undefined,
      load: async () => (await import('./read.js')).fbgemmReader,
    },
  ],
};
