// A piece is one matrix or vector of each checkpoint, in one layout: a whole weight, or one expert of a stack.

import { encodingOf, rowLength, valueCount } from '../../tensor/encoding.js';
import { denseStrides } from '../../tensor/gathered.js';
import { applySteps, flattened } from '../../tensor/rearrange.js';
import type { View } from '../../tensor/view.js';
import type { Weight } from '../../tensor/weight.js';
import { formatShape } from '../../text/phrases.js';
import type { Pair } from './compare.js';
import type { Arithmetic } from './compare-task.js';
import { noiseBetween } from './noise.js';
import type { Cause } from './verdict.js';

export interface Piece {
  /** What it is part of in A and in B. Where one side computes its values, `weight` is the other's. */
  readonly weight: Weight;
  readonly counterpart: Weight | undefined;
  /** Its own name, with its expert's number. */
  readonly label: string;
  readonly a: View;
  readonly b: View;
  readonly arithmetic?: Arithmetic;
  /** Set where the headers show a difference. */
  readonly misfit?: Cause;
}

export const withoutOnes = (shape: readonly number[]): number[] => shape.filter((size) => size !== 1);

/** Quantizers store a Conv1D as a linear layer, and it is read through a transpose. This gives it as it is stored. */
function asLinear({ dtype, shape, extents, transposed }: View): View | undefined {
  const packing = extents[0]?.packed?.packing;
  const source = packing?.operands.source;
  if (!source || !('strides' in packing) || encodingOf(dtype).kind !== 'quantized' || extents.length > 1)
    return undefined;
  const linear = transposed ? shape : shape.toReversed();
  const isTranspose = shape.length === 2 && String(packing.strides) === String(denseStrides(linear).toReversed());
  return isTranspose && source.extents[0]?.values === valueCount(shape) ? { ...source, shape: linear } : undefined;
}

/** An encoding's noise follows from the blocks along its rows, so both views are turned if a quantized one lies across. */
function alongBlocks(a: View, b: View): [View, View] {
  const liesAcross = [a, b].some((view) => !view.transposed && asLinear(view));
  const turn = (view: View): View => {
    const turned = liesAcross ? applySteps(view, [{ kind: 'transpose' }]) : view;
    return (turned.transposed && asLinear(turned)) || flattened(turned);
  };
  return [turn(a), turn(b)];
}

export function shapeMisfit(a: readonly number[], b: readonly number[]): Cause {
  return { cause: 'shape', explanation: `A has the shape ${formatShape(a)} and B has ${formatShape(b)}.` };
}

export function misfitOf({ a, b, misfit, weight, counterpart }: Piece): Cause | undefined {
  if (misfit) return misfit;
  if (String(withoutOnes(a.shape)) !== String(withoutOnes(b.shape)))
    return shapeMisfit(weight.shape, counterpart?.shape ?? b.shape);
  if (a.dtype === b.dtype || isNumeric({ a, b })) return undefined;
  return { cause: 'type', explanation: `A is ${a.dtype} and B is ${b.dtype}, which cannot be compared as numbers.` };
}

export function isNumeric({ a, b }: Pick<Piece, 'a' | 'b'>): boolean {
  return encodingOf(a.dtype).decodes && encodingOf(b.dtype).decodes;
}

/** For a piece whose sides have equally many values. */
export function pairOf(piece: Piece): Pair & { readonly shape: readonly number[] } {
  const [a, b] = alongBlocks(piece.a, piece.b);
  const shape = withoutOnes(a.shape);
  const noise = noiseBetween(piece.weight, piece.counterpart, piece.arithmetic);
  return { a, b, shape, count: valueCount(shape), columns: Math.max(1, rowLength(shape)), noise };
}
