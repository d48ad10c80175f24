import type { QuantizationMethod } from './method.js';

export const bitsandbytes: QuantizationMethod = async (stored, quantization, config) => {
  if (quantization.flag('load_in_8bit', false)) return (await import('./bnb8.js')).groupBnb8(stored, config);
  return (await import('./bnb4.js')).groupBnb4(stored, config);
};
