import { architectureOfConfig } from '../../models/index.js';
import { gather } from '../../tensor/gathered.js';
import type { Packing } from '../../tensor/packing.js';
import { packedWeight, valuesOfWeight, type Weight } from '../../tensor/weight.js';
import type { Config } from '../../text/config.js';

/** Quantizers store a Conv1D as a linear layer. This gives such a packed weight, loaded as F32, its own layout back. */
export function asConv1d(linear: Weight): Weight {
  const [outputs = 1, inputs = 1] = linear.shape;
  const shape = [inputs, outputs];
  const [extent] = gather(valuesOfWeight(linear), { shape, strides: [1, inputs], start: 0 }).extents;
  return packedWeight(
    { ...linear, shape },
    linear.subtensors as [Weight, ...Weight[]],
    extent?.packed?.packing as Packing,
  );
}

export function conv1dTest(config: Config): (name: string) => boolean {
  const pattern = architectureOfConfig(config)?.conv1d;
  return (name) => pattern?.test(name) ?? false;
}
