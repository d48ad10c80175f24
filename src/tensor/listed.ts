// The packings of values that are known while planning: a few that are listed, or zeros. They read nothing.
import { byteLength, valueCount } from './encoding.js';
import { type Extent, type Packing, packedValues, type Unpacker, type Values } from './values.js';
import type { View } from './view.js';

interface Listed extends Packing {
  readonly bytes: readonly number[];
  /** The bytes of one value. */
  readonly width: number;
}

/** They take the name and place of `origin`. */
export function listedValues(origin: Omit<Extent, 'values'>, numbers: Float32Array | BigInt64Array): Values {
  const dtype = numbers instanceof Float32Array ? 'F32' : 'I64';
  const bytes = [...new Uint8Array(numbers.buffer)];
  const packing: Listed = { kind: 'listed', operands: {}, bytes, width: byteLength(dtype, 1) };
  return packedValues(dtype, origin, numbers.length, packing);
}

export const listed: Unpacker<Listed> = {
  geometry: ({ bytes, width }) => ({ granule: 1, values: bytes.length / width }),
  unpack({ bytes, width }, { kernels }, { first, count, target }) {
    kernels.bytes(target, count * width).set(bytes.slice(first * width, (first + count) * width));
  },
};

interface Zeroed extends Packing {
  readonly dtype: string;
  readonly values: number;
}

/** Of a float type. They take the name and place of `origin`. */
export function zeros(origin: Omit<Extent, 'values'>, dtype: string, shape: readonly number[]): View {
  const packing: Zeroed = { kind: 'zeroed', operands: {}, dtype, values: valueCount(shape) };
  return { ...packedValues(dtype, origin, packing.values, packing), shape };
}

export const zeroed: Unpacker<Zeroed> = {
  geometry: ({ values }) => ({ granule: 1, values }),
  unpack({ dtype }, { kernels }, { count, target }) {
    kernels.bytes(target, byteLength(dtype, count)).fill(0);
  },
};
