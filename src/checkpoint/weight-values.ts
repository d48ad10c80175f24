import { gather } from '../encodings/packings/gathered.js';
import type { Packing } from '../encodings/packings/packing.js';
import { valueCount } from '../encodings/registry.js';
import { runAt, type Values } from '../encodings/values.js';
import type { Weight } from './checkpoint.js';

function stridedValues({ name, dtype, shape, source, offset }: Weight, strides: readonly number[]): Values {
  const reach = shape.reduce((sum, size, axis) => sum + (size - 1) * (strides[axis] ?? 0), 1);
  const storage = { dtype, runs: [runAt(name, [{ file: source.name, offset }], reach)] };
  return gather(storage, { shape, strides, start: 0 });
}

/** Where a weight's values are, in row-major order. */
export function valuesOfWeight(weight: Weight): Values {
  const { name, dtype, shape, stride, strides, runs } = weight;
  if (runs) return { dtype, runs };
  if (strides) return stridedValues(weight, strides);
  const slices = stride === undefined ? 1 : (shape[0] ?? 1);
  const sliceRuns = Array.from({ length: slices }, (_, slice) => {
    const places = (weight.parts ?? [weight]).map(({ source, offset }) => ({
      file: source.name,
      offset: offset + slice * (stride ?? 0),
    }));
    return runAt(name, places, valueCount(shape) / slices);
  });
  return { dtype, runs: sliceRuns };
}

/** The weight that a packing makes of the tensors in which it was published. It takes the place of the first. */
export function packedWeight(
  { name, dtype, shape }: Pick<Weight, 'name' | 'dtype' | 'shape'>,
  parts: readonly [Weight, ...Weight[]],
  packing: Packing,
): Weight {
  const [{ source, offset }] = parts;
  const values = valueCount(shape);
  const stored = parts.map((part) => ({ name: part.name, shape: part.shape, ...valuesOfWeight(part) }));
  const packed = { packing: { ...packing, stored: { parts: stored, values } }, first: 0 };
  const bytes = parts.reduce((sum, part) => sum + part.bytes, 0);
  const runs = [{ tensor: name, file: source.name, offset, values, packed }];
  return { name, dtype, shape, source, offset, bytes, parts, runs };
}
