// GPTQ: integers in groups, chosen column by column against calibration data.

import { integerTypes } from '../shared/integers.js';
import type { QuantScheme } from '../shared/scheme.js';

/** GPTQ moves each column to make up for the rounding of those before it. */
const COMPENSATION = 1.5;

export const gptq: QuantScheme = {
  types: integerTypes({ family: 'GPTQ', widths: [2, 3, 4, 8], mayBeReordered: true, errorFactor: COMPENSATION }),
  methods: [
    {
      name: 'gptq',
      impliedBy: 'desc_act',
      settingsFile: { name: 'quantize_config.json', sign: /\.(qweight|weight_scale_inv)$/ },
      scalesActivations: false,
      floatModulesKey: undefined,
      load: async () => (await import('./read.js')).reader,
    },
  ],
};
