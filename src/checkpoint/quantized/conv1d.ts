import { gather } from '../../encodings/packings/gathered.js';
import type { Packing } from '../../encodings/packings/packing.js';
import { architectureOfConfig } from '../../models/architectures/index.js';
import type { Config } from '../../models/config.js';
import type { Weight } from '../checkpoint.js';
import { packedWeight, valuesOfWeight } from '../weight-values.js';

/** Quantizers store a Conv1D as a linear layer. This gives such a packed weight, loaded as F32, its own layout back. */
export function asConv1d(linear: Weight): Weight {
  const [outputs = 1, inputs = 1] = linear.shape;
  const shape = [inputs, outputs];
  const [run] = gather(valuesOfWeight(linear), { shape, strides: [1, inputs], start: 0 }).runs;
  return packedWeight({ ...linear, shape }, linear.parts as [Weight, ...Weight[]], run?.packed?.packing as Packing);
}

export function conv1dTest(config: Config): (name: string) => boolean {
  const pattern = architectureOfConfig(config)?.conv1d;
  return (name) => pattern?.test(name) ?? false;
}
