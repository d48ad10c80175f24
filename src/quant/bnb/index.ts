// bitsandbytes: FP4 and NF4, which are read and written, and int8, which is read.

import { blockEncoding, type Encoding, F32, FLOAT_TYPES, packedEncoding } from '../../tensor/encoding.js';
import { integerNoise } from '../shared/integers.js';
import { packedTypes, type QuantScheme, type QuantType, roundedType, symmetric } from '../shared/scheme.js';
import { type Bnb4, bnb4, bnbFinishing, bnbStem, CODEBOOKS, type CodebookName, selectCodebook } from './four-bit.js';

const BY_TYPE_NAME: ReadonlyMap<string, CodebookName> = new Map([
  ['bnb-fp4', 'FP4'],
  ['bnb-nf4', 'NF4'],
]);

const BLOCK = 64;

/** How many steps of an even grid give the same error. */
const STEPS: Readonly<Record<CodebookName, number>> = { FP4: 11, NF4: 15 };

/** Blocks as the workers encode them, before the weight is finished. The last may be short. */
function blocksType(codebook: CodebookName): QuantType {
  const encoding: Encoding = {
    ...blockEncoding(codebook, 'quantized', BLOCK, BLOCK / 2 + 4),
    kernel: 'codebook',
    select: (kernels) => selectCodebook(kernels, CODEBOOKS[codebook]),
    subtensors: [
      { suffix: 'weight', dtype: 'U8', blockBytes: BLOCK / 2 },
      { suffix: 'weight.absmax', dtype: 'F32', blockBytes: 4 },
    ],
  };
  return roundedType(encoding, undefined, () => symmetric(BLOCK, STEPS[codebook]));
}

function storedTypes(typeName: string, codebook: CodebookName, isNested: boolean): QuantType[] {
  const noise: QuantType['noise'] = (packing) => ({
    ...symmetric(packing ? (packing as Bnb4).block : BLOCK, STEPS[codebook]),
    scalesAcrossRows: isNested,
  });
  return FLOAT_TYPES.map((floatType) => {
    const finishing = bnbFinishing({ codebook, isNested, floatType });
    return roundedType({ ...packedEncoding(bnbStem(codebook, isNested), floatType, F32), finishing }, typeName, noise);
  });
}

export const bitsandbytes: QuantScheme = {
  types: [
    ...[...BY_TYPE_NAME].flatMap(([typeName, codebook]) => [
      blocksType(codebook),
      ...[false, true].flatMap((isNested) => storedTypes(typeName, codebook, isNested)),
    ]),
    ...packedTypes('BNB_INT8', F32, (packing) => integerNoise(255, packing)),
  ],
  unpackers: { bnb4 },
  methods: [
    {
      name: 'bitsandbytes',
      impliedBy: 'load_in_8bit',
      scalesActivations: false,
      floatModulesKey: 'llm_int8_skip_modules',
      load: async () => (await import('./read.js')).reader,
    },
  ],
  writing: {
    format: 'hf',
    label: 'bitsandbytes',
    help: [...BY_TYPE_NAME.keys()],
    // A block's scale is one byte, and 256 of those share an f32.
    usualBits: Object.fromEntries([...BY_TYPE_NAME.keys()].map((name) => [name, 4 + (8 + 32 / 256) / BLOCK])),
    card: {
      library: 'transformers',
      tags: ['bitsandbytes', '4-bit'],
      runtime: 'transformers with bitsandbytes',
      example: {
        language: 'python',
        lines: ['from transformers import pipeline', '', 'run = pipeline("text-generation", model=".")'],
      },
    },
    hasDoubleQuant: true,
    parse: (text) => (BY_TYPE_NAME.has(text.toLowerCase()) ? { name: text.toLowerCase(), bits: 4 } : undefined),
    async quantizer(type, model) {
      const { bnbQuantizer } = await import('./write.js');
      return bnbQuantizer(BY_TYPE_NAME.get(type) as CodebookName, model);
    },
  },
};
