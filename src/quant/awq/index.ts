// AWQ: 4-bit integers in groups, rounded after the most active inputs have been scaled up.

import { integerTypes } from '../shared/integers.js';
import type { QuantScheme } from '../shared/scheme.js';

export const awq: QuantScheme = {
  types: integerTypes({ family: 'AWQ', widths: [4], mayBeReordered: false, errorFactor: 1 }),
  methods: [
    {
      name: 'awq',
      settingsFile: { name: 'quant_config.json', sign: /\.qweight$/ },
      scalesActivations: false,
      floatModulesKey: 'modules_to_not_convert',
      load: async () => (await import('./read.js')).reader,
    },
  ],
};
