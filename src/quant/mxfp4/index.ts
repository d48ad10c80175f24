// MXFP4 as gpt-oss stores it: 4-bit floats in blocks of 32, each with a power of two.

import { F32 } from '../../tensor/encoding.js';
import { GGML_MXFP4 } from '../ggml/index.js';
import { packedTypes, type QuantScheme, symmetric } from '../shared/scheme.js';
import { partedMxfp4 } from './part.js';
import { joinedMxfp4, transposedMxfp4 } from './unpack.js';

export const mxfp4: QuantScheme = {
  types: [
    ...packedTypes('MXFP4', GGML_MXFP4, GGML_MXFP4.noise),
    // Stored transposed, so that its blocks run down the columns, across those that `diff` measures.
    ...packedTypes('MXFP4_T', F32, () => ({ ...symmetric(32, 8), scalesAcrossRows: true })),
  ],
  unpackers: { mxfp4: joinedMxfp4, transposedMxfp4, partedMxfp4 },
  methods: [
    {
      name: 'mxfp4',
      scalesActivations: false,
      floatModulesKey: undefined,
      load: async () => (await import('./read.js')).reader,
    },
  ],
};
