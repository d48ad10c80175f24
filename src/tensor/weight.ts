import { extended } from '../extended.js';
import type { Source } from '../io/source.js';
import { valueCount } from './encoding.js';
import { gather } from './gathered.js';
import { type Extent, extentAt, type Packing, type Values } from './values.js';

export interface TensorInfo {
  readonly name: string;
  /** The container's own name for the type, in capitals. */
  readonly dtype: string;
  /** Row-major, for GGUF too. */
  readonly shape: readonly number[];
}

/** What a container holds. */
export interface StoredTensor extends TensorInfo {
  /** From the start of the file. */
  readonly offset: number;
  readonly bytes: number;
  /** Set where it is interleaved with others: the bytes from one slice along its first axis to the next. */
  readonly stride?: number;
  /** Set for a view of a storage: the values from one index to the next on each axis. `bytes` is then its size if dense. */
  readonly strides?: readonly number[];
}

/** One logical tensor, with the file that holds it. */
export interface Weight extends StoredTensor {
  readonly source: Source;
  /** Where its encoding has several, the stored tensors. The weight then has the first one's name and place. */
  readonly subtensors?: readonly Weight[];
  /** Set where its values are unpacked or put together, and are not simply the bytes at its place. */
  readonly extents?: readonly Extent[];
}

function stridedValues({ name, dtype, shape, source, offset }: Weight, strides: readonly number[]): Values {
  const reach = shape.reduce((sum, size, axis) => sum + (size - 1) * (strides[axis] ?? 0), 1);
  const storage = { dtype, extents: [extentAt(name, [{ file: source.name, offset }], reach)] };
  return gather(storage, { shape, strides, start: 0 });
}

/** Where a weight's values are, in row-major order. */
export function valuesOfWeight(weight: Weight): Values {
  const { name, dtype, shape, stride, strides, extents } = weight;
  if (extents) return { dtype, extents };
  if (strides) return stridedValues(weight, strides);
  const slices = stride === undefined ? 1 : (shape[0] ?? 1);
  const sliceExtents = Array.from({ length: slices }, (_, slice) => {
    const places = (weight.subtensors ?? [weight]).map(({ source, offset }) => ({
      file: source.name,
      offset: offset + slice * (stride ?? 0),
    }));
    return extentAt(name, places, valueCount(shape) / slices);
  });
  return { dtype, extents: sliceExtents };
}

function isSameExtent(some: readonly Extent[], others: readonly Extent[]): boolean {
  return some[0]?.tensor === others[0]?.tensor && JSON.stringify(some) === JSON.stringify(others);
}

/** The weight that a packing makes of the tensors in which it is stored. It takes the place of the first. */
export function packedWeight(
  { name, dtype, shape }: TensorInfo,
  subtensors: readonly [Weight, ...Weight[]],
  packing: Packing,
): Weight {
  const [{ source, offset }] = subtensors;
  const values = valueCount(shape);
  // Most subtensors are also operands, and need no second description.
  const operands = Object.values(packing.operands);
  const stored = subtensors.map((each) => {
    const { dtype, extents } = valuesOfWeight(each);
    const same = operands.find((operand) => isSameExtent(operand.extents, extents));
    return { name: each.name, shape: each.shape, dtype, extents: same?.extents ?? extents };
  });
  const packed = { packing: extended(packing, { stored: { subtensors: stored, values } }), first: 0 };
  const bytes = subtensors.reduce((sum, subtensor) => sum + subtensor.bytes, 0);
  const extents = [{ tensor: name, file: source.name, offset, values, packed }];
  // A list that was built by spreading has room for sixteen more, and a copy has none.
  return { name, dtype, shape, source, offset, bytes, subtensors: subtensors.slice(), extents };
}

/** ggml does not count outer dimensions of 1, so a GGUF may have them or not. */
function withoutOuterOnes(shape: readonly number[]): readonly number[] {
  const first = shape.findIndex((size) => size !== 1);
  return first === -1 ? [] : shape.slice(first);
}

export function hasShape(tensor: TensorInfo, shape: readonly number[]): boolean {
  return withoutOuterOnes(tensor.shape).join() === withoutOuterOnes(shape).join();
}
