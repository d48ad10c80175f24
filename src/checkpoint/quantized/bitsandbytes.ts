import { WeightsmithError } from '../../errors.js';
import type { QuantizationMethod } from './method.js';

export const bitsandbytes: QuantizationMethod = async (stored, quantization, config) => {
  if (quantization.flag('load_in_8bit', false)) {
    throw new WeightsmithError('unsupported', 'its config says bitsandbytes int8');
  }
  const { groupBnb4 } = await import('./bnb4.js');
  return groupBnb4(stored, config);
};
