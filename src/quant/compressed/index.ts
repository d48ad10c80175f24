// compressed-tensors, which llm-compressor writes: integers, NVFP4, and the types of FP8 and MXFP4.

import { F32 } from '../../tensor/encoding.js';
import { integerTypes } from '../shared/integers.js';
import { packedTypes, type QuantScheme, symmetric } from '../shared/scheme.js';

export const compressedTensors: QuantScheme = {
  types: [
    ...integerTypes({ family: 'INT', widths: [2, 3, 4, 5, 6, 7, 8], mayBeReordered: true, errorFactor: 1 }),
    ...packedTypes('NVFP4', F32, () => ({ ...symmetric(16, 11), scalesAcrossRows: true })),
  ],
  methods: [
    {
      name: 'compressed-tensors',
      scalesActivations: true,
      floatModulesKey: 'ignore',
      load: async () => (await import('./read.js')).reader,
    },
  ],
};
