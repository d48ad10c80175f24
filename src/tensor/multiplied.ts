// A packing that multiplies stretches of a tensor by constants, in f32.

import { encodingOf, valueCount } from './encoding.js';
import { movableType } from './gathered.js';
import { type Packing, packedValues, type Unpacker, type Values } from './values.js';
import type { View } from './view.js';

interface Multiplied extends Packing {
  readonly operands: { readonly source: Values };
  /** Each stretch begins where the one before it ends. */
  readonly stretches: readonly { readonly end: number; readonly factor: number }[];
}

/** For a view with nothing left to move. Each factor is for so many `rows`, or a single one for all. */
export function multipliedBy(
  view: View,
  factors: readonly number[],
  rows: readonly number[] = view.shape.slice(0, 1),
): View {
  const { dtype, extents, shape } = view;
  const [first] = extents;
  if (!first) return view;
  let end = 0;
  const stretches = factors.map((factor, place) => {
    end += (rows[place] as number) * valueCount(shape.slice(1));
    return { end, factor };
  });
  const packing: Multiplied = { kind: 'multiplied', operands: { source: { dtype, extents } }, stretches };
  if (encodingOf(dtype).kind === 'quantized')
    return { ...packedValues(movableType(dtype), first, end, packing), shape };
  const widenedFrom = view.widenedFrom ?? (dtype === 'F64' ? 'F32' : dtype);
  return { ...packedValues('F32', first, end, packing), shape, widenedFrom };
}

export const multiplied: Unpacker<Multiplied> = {
  geometry: ({ stretches }) => ({ granule: 1, values: stretches.at(-1)?.end ?? 0 }),

  unpack({ operands, stretches }, loader, { first, count, target }) {
    const address = loader.floats(operands.source, first, count);
    const [source, products] = [loader.kernels.floats(address, count), loader.kernels.floats(target, count)];
    let at = 0;
    for (const { end, factor } of stretches) {
      const single = Math.fround(factor);
      for (const stop = Math.min(end - first, count); at < stop; at++) products[at] = (source[at] as number) * single;
    }
  },
};
