import type { QuantizationMethod } from '../shared/scheme.js';

export const bitsandbytes: QuantizationMethod = async (stored, quantization, config) => {
  if (quantization.flag('load_in_8bit', false)) return (await import('./read-8bit.js')).groupBnb8(stored, config);
  return (await import('./read-4bit.js')).groupBnb4(stored, config);
};
