// NVIDIA's Model Optimizer. Its weights have the types of FP8 and of compressed-tensors' NVFP4.
import type { QuantScheme } from '../shared/scheme.js';

export const modelopt: QuantScheme = {
  types: [],
  methods: [
    {
      name: 'modelopt',
      impliedBy: 'quant_algo',
      settingsFile: { name: 'hf_quant_config.json', sign: /\.weight_scale$/ },
      scalesActivations: true,
      floatModulesKey: undefined,
      load: async () => (await import('./read.js')).reader,
    },
  ],
};
