// Values cast to a float type on their way to further steps.
import { WeightsmithError } from '../errors.js';
import { encodingOf } from './encoding.js';
import { countOf, type Packing, packedValues, type Unpacker, type Values } from './values.js';

interface Rounded extends Packing {
  readonly operands: { readonly source: Values };
  readonly dtype: string;
  readonly values: number;
  /** The message for a value that the type cannot hold. */
  readonly overflow: string;
}

/** The largest F16. Every float type holds what is no larger. */
const SURELY_IN_RANGE = 65_504;

export function roundedTo(dtype: string, source: Values, overflow: string): Values {
  const [first] = source.extents;
  if (!first) return { dtype, extents: [] };
  const values = countOf(source);
  const operands = { source: { dtype: source.dtype, extents: source.extents } };
  const packing: Rounded = { kind: 'rounded', operands, dtype, values, overflow };
  return packedValues(dtype, first, values, packing);
}

export const rounded: Unpacker<Rounded> = {
  geometry: ({ values }) => ({ granule: 1, values }),

  unpack({ operands, dtype, overflow }, loader, { first, count, target }) {
    const { kernels } = loader;
    const floats = loader.floats(operands.source, first, count);
    kernels.encode(encodingOf(dtype), floats, target, 1, count);
    const before = kernels.scan(floats, count);
    if (before.largest <= SURELY_IN_RANGE) return;
    kernels.decode(encodingOf(dtype), target, floats, count);
    if (kernels.scan(floats, count).infinite > before.infinite) throw new WeightsmithError('overflow', overflow);
  },
};
