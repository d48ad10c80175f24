// The packing of a few values that are known while planning. It reads nothing.
import { byteLength } from './encoding.js';
import { type Extent, type Packing, packedValues, type Unpacker, type Values } from './values.js';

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
