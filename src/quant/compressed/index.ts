// compressed-tensors, which llm-compressor writes and vLLM loads: integers, NVFP4, and the types of FP8 and MXFP4.

import { F32 } from '../../tensor/encoding.js';
import { integerTypes } from '../shared/integers.js';
import { bitsOf, bitsPerWeight } from '../shared/scaled-blocks.js';
import { packedTypes, type QuantScheme, SERVER_CARD } from '../shared/scheme.js';
import { COMPRESSED_TYPES, type CompressedType, encodingsOf, NVFP4_NOISE } from './types.js';

const typeNamed = (text: string): CompressedType | undefined =>
  COMPRESSED_TYPES.find(({ name }) => name === text.toLowerCase().replace(/(a16)-g128$/, '$1'));

export const compressedTensors: QuantScheme = {
  types: [
    ...integerTypes({ family: 'INT', widths: [2, 3, 4, 5, 6, 7, 8], mayBeReordered: true, errorFactor: 1 }),
    ...packedTypes('NVFP4', F32, () => NVFP4_NOISE),
    ...COMPRESSED_TYPES.flatMap(encodingsOf),
  ],
  methods: [
    {
      name: 'compressed-tensors',
      scalesActivations: true,
      floatModulesKey: 'ignore',
      load: async () => (await import('./read.js')).reader,
    },
  ],
  writing: {
    format: 'hf',
    label: 'compressed-tensors',
    help: ['fp8', 'w8a16', 'w4a16 (both also with -g64 or -g32)', 'nvfp4a16', 'mxfp4a16'],
    usualBits: Object.fromEntries(
      COMPRESSED_TYPES.filter(({ name }) => !name.includes('-g')).map((type) => [type.name, bitsPerWeight(type)]),
    ),
    card: { ...SERVER_CARD, tags: ['compressed-tensors', ...SERVER_CARD.tags] },
    hasDoubleQuant: false,
    takesExpertsApart: true,
    parse(text) {
      const type = typeNamed(text);
      return type && { name: type.name, bits: bitsOf(type) };
    },
    async quantizer(type, model) {
      const { compressedQuantizer } = await import('./write.js');
      return compressedQuantizer(typeNamed(type) as CompressedType, model);
    },
  },
};
