// Intel's AutoRound. Its integers are packed as GPTQ's or AWQ's are, and have their types.
import type { QuantScheme } from '../shared/scheme.js';

export const autoRound: QuantScheme = {
  types: [],
  methods: [
    {
      name: 'auto-round',
      aliases: /^(intel\/)?auto[-_]round$/,
      settingsFile: { name: 'quantization_config.json', sign: /\.qweight$/ },
      scalesActivations: false,
      floatModulesKey: undefined,
      load: async () => (await import('./read.js')).reader,
    },
  ],
};
