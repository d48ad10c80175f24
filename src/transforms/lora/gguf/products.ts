// Rearranges low-rank products without multiplying them out. What moves a product's rows moves those of its left
// factor, and what moves its columns moves the rows of its right one.
import { zeros } from '../../../tensor/listed.js';
import { applySteps, applyStepsToAll, shapesAfter } from '../../../tensor/rearrange.js';
import type { Step } from '../../../tensor/steps.js';
import type { Extent } from '../../../tensor/values.js';
import type { View } from '../../../tensor/view.js';

/** `scale` × `left` × the transpose of `right`. The last axis of both is the rank. */
export interface Product {
  readonly left: View;
  readonly right: View;
  readonly scale: number;
}

type Shape = readonly number[];

/** A weight's shape, and what the adapter adds to it, if anything. */
export interface Delta {
  readonly shape: Shape;
  readonly product?: Product;
}

export const rankOf = ({ left }: Product): number => left.shape.at(-1) as number;

export function transposed(view: View): View {
  const step: Step = view.shape.length === 2 ? { kind: 'transpose' } : { kind: 'permute', axes: [0, 2, 1] };
  return applySteps(view, [step]);
}

function zerosLike({ dtype, extents }: View, shape: Shape): View {
  return zeros(extents[0] as Extent, dtype, shape);
}

function concatenated(views: readonly View[], axis: number): View {
  const present = views.filter(({ shape }) => shape[axis] !== 0);
  if (present.length === 1) return present[0] as View;
  const sizes = present.map(({ shape }) => shape[axis] as number);
  return applyStepsToAll(present, [{ kind: 'concatenate', axis, sizes }])[0] as View;
}

/** Widens a factor to `rank` with zeros, of which `before` come first. */
function padded(factor: View, before: number, rank: number): View {
  const axis = factor.shape.length - 1;
  const after = rank - before - (factor.shape[axis] as number);
  const [first, last] = [before, after].map((width) => zerosLike(factor, factor.shape.with(axis, width)));
  return concatenated([first as View, factor, last as View], axis);
}

/** The same product under another scale. Its left factor makes up the difference. */
export function withScale(product: Product, scale: number): Product {
  const factor = product.scale / scale;
  if (product.scale === scale || Math.fround(factor) === 1) return { ...product, scale };
  return { ...product, scale, left: applySteps(product.left, [{ kind: 'scale', factors: [factor] }]) };
}

/** The products that there are, under one scale. */
function alike(deltas: readonly Delta[]): (Product | undefined)[] {
  const scale = deltas.find(({ product }) => product?.scale)?.product?.scale ?? 0;
  return deltas.map(({ product }) => product && withScale(product, scale));
}

/**
 * Joins weights along an axis of their rows. Each different right factor gets a stretch of the rank, in which the other
 * weights' left factors are zero.
 */
export function joinedRows(deltas: readonly Delta[], axis = 0): Delta {
  const [{ shape: firstShape }] = deltas as [Delta];
  const length = deltas.reduce((sum, { shape }) => sum + (shape[axis] as number), 0);
  const shape = firstShape.with(axis, length);
  const products = alike(deltas);
  const first = products.find((product) => product !== undefined);
  if (!first) return { shape };

  const starts = new Map<View, number>();
  let rank = 0;
  for (const product of products) {
    if (!product || starts.has(product.right)) continue;
    starts.set(product.right, rank);
    rank += rankOf(product);
  }
  const lefts = products.map((product, place) =>
    product
      ? padded(product.left, starts.get(product.right) as number, rank)
      : zerosLike(first.left, (deltas[place] as Delta).shape.with(-1, rank)),
  );
  const right = transposed(concatenated([...starts.keys()].map(transposed), 0));
  return { shape, product: { left: concatenated(lefts, axis), right, scale: first.scale } };
}

/** A layer's experts, along a new first axis. Zeros fill in for those that have a lower rank, or no product. */
export function stacked(deltas: readonly Delta[]): Delta {
  const shape = [deltas.length, ...(deltas[0] as Delta).shape];
  const products = alike(deltas);
  const first = products.find((product) => product !== undefined);
  if (!first) return { shape };
  const rank = Math.max(...products.map((product) => (product ? rankOf(product) : 0)));
  const factorsOn = (side: 'left' | 'right'): View[] =>
    products.map((product) =>
      product ? padded(product[side], 0, rank) : zerosLike(first[side], first[side].shape.with(-1, rank)),
    );
  const stack = (views: readonly View[]): View => applyStepsToAll(views, [{ kind: 'stack', axis: 0 }])[0] as View;
  // Right factors are stored transposed, so that is how they are read in order.
  const right = transposed(stack(factorsOn('right').map(transposed)));
  return { shape, product: { left: stack(factorsOn('left')), right, scale: first.scale } };
}

/** Whether a step leaves the last of so many axes alone. */
function movesOnlyRows(step: Step, axes: number): boolean {
  switch (step.kind) {
    case 'interleave':
    case 'interleave-row-heads':
    case 'scale':
      return true;
    case 'permute':
      return step.axes.at(-1) === axes - 1;
    case 'flatten':
      return step.axis < axes - 2;
    default:
      return 'axis' in step && step.kind !== 'stack' && step.axis < axes - 1;
  }
}

/** One product for each tensor that the step makes of this one. Undefined if factors cannot take the step. */
function productsAfter(product: Product, step: Step): Product[] | undefined {
  const { left, right } = product;
  if (step.kind === 'transpose') return [{ ...product, left: right, right: left }];
  if (step.kind === 'interleave-column-heads') {
    return [{ ...product, right: applySteps(right, [{ ...step, kind: 'interleave-row-heads' }]) }];
  }
  if (!movesOnlyRows(step, left.shape.length)) return undefined;
  return applyStepsToAll([left], [step]).map((each) => ({ ...product, left: each }));
}

function afterStep(deltas: readonly Delta[], step: Step): Delta[] | undefined {
  if (step.kind === 'concatenate') {
    return movesOnlyRows(step, (deltas[0] as Delta).shape.length) ? [joinedRows(deltas, step.axis)] : undefined;
  }
  const { only, ...rest } = { only: undefined, ...step };
  const own = rest as Step;
  const results: Delta[] = [];
  for (const [place, delta] of deltas.entries()) {
    if ((only ?? place) !== place) {
      results.push(delta);
      continue;
    }
    const products = delta.product ? productsAfter(delta.product, own) : [];
    if (!products) return undefined;
    results.push(...shapesAfter([delta.shape], [own]).map((shape, index) => ({ shape, product: products[index] })));
  }
  return results;
}

/** From one layout to another. Undefined where the results would be no products of two matrices. */
export function afterSteps(deltas: readonly Delta[], steps: readonly Step[]): readonly Delta[] | undefined {
  // ggml takes a vector for a matrix of one row, so its product stays one of matrices.
  const moving = steps.filter(({ kind }) => kind !== 'drop-axis' && kind !== 'add-axis');
  const results = moving.reduce<readonly Delta[] | undefined>((each, step) => each && afterStep(each, step), deltas);
  return results?.every(({ shape, product }) => !product || shape.length === 2) ? results : undefined;
}
