// The packing of a few F32 values that are known while planning. It reads nothing.
import { type Extent, type Packing, packedValues, type Unpacker, type Values } from './values.js';

interface Listed extends Packing {
  readonly numbers: readonly number[];
}

/** They take the name and place of `origin`. */
export function listedValues(origin: Omit<Extent, 'values'>, numbers: readonly number[]): Values {
  const packing: Listed = { kind: 'listed', operands: {}, numbers };
  return packedValues('F32', origin, numbers.length, packing);
}

export const listed: Unpacker<Listed> = {
  geometry: ({ numbers }) => ({ granule: 1, values: numbers.length }),
  unpack({ numbers }, { kernels }, { first, count, target }) {
    kernels.floats(target, count).set(numbers.slice(first, first + count));
  },
};
