// 8-bit floats with scales, as DeepSeek, transformers and FBGEMM store them.

import { F32 } from '../../tensor/encoding.js';
import { packedTypes, type QuantScheme, SERVER_CARD, symmetric } from '../shared/scheme.js';
import { BLOCK_STEM, TILED } from './tiles.js';

/** Every scale is shared widely, but steps grow with the value. The subnormal ones are even. */
export const E4M3_NOISE = { ...symmetric(Infinity, 2 * 448 * 2 ** 9), ofValue: 2 ** -4 };
const E5M2_NOISE = { ...symmetric(Infinity, 2 * 57_344 * 2 ** 16), ofValue: 2 ** -3 };

const BLOCK_TYPE = 'fp8-block';
/** What it stores is read back as `FP8_E4M3`. */
const WRITTEN = { typeName: BLOCK_TYPE, decodes: false, finishing: TILED };

export const fp8: QuantScheme = {
  types: [
    ...packedTypes('FP8_E4M3', F32, () => E4M3_NOISE),
    ...packedTypes('FP8_E5M2', F32, () => E5M2_NOISE),
    ...packedTypes(BLOCK_STEM, F32, () => E4M3_NOISE).map((type) => ({ ...type, ...WRITTEN })),
  ],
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
  writing: {
    format: 'hf',
    label: 'FP8',
    help: [BLOCK_TYPE],
    usualBits: { [BLOCK_TYPE]: 8 },
    card: { ...SERVER_CARD, tags: ['fp8', ...SERVER_CARD.tags] },
    hasDoubleQuant: false,
    takesExpertsApart: true,
    parse: (text) => (text.toLowerCase() === BLOCK_TYPE ? { name: BLOCK_TYPE, bits: 8 } : undefined),
    quantizer: async (_, model) => (await import('./write.js')).fp8Quantizer(model),
  },
};
