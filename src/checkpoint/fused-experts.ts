// Tensors that hold all of a layer's experts: where each expert's matrix lies in one, and how one is put together.

import type { FusedExperts } from '../models/shared/rules.js';
import { valueCount } from '../tensor/encoding.js';
import { everyNthRow, gather } from '../tensor/gathered.js';
import { applySteps, applyStepsToAll, sliceOf, stackOf } from '../tensor/rearrange.js';
import type { Step } from '../tensor/steps.js';
import { type Packing, packedValues, type Values } from '../tensor/values.js';
import type { View } from '../tensor/view.js';

type Shape = readonly number[];

const TRANSPOSE: readonly Step[] = [{ kind: 'transpose' }];

/** `shape` is that of one expert's matrix, or of its bias. */
export function fusedShape(count: number, [rows = 1, ...columns]: Shape, fused: FusedExperts): Shape {
  const expert = [fused.matrices * rows, ...columns];
  const [outer = 1, ...inner] = fused.isTransposed ? expert.toReversed() : expert;
  return fused.isFlat ? [count * outer, ...inner] : [count, outer, ...inner];
}

/** Whether each matrix is one stretch of the tensor's values. */
export function liesTogether({ matrices, isTransposed, alternates }: FusedExperts): boolean {
  return matrices === 1 || !(isTransposed || alternates);
}

/** Where one expert's matrix begins, if it lies together. */
export function expertStart(shape: Shape, { place, matrices }: FusedExperts, expert: number): number {
  return (expert * matrices + place) * valueCount(shape);
}

/** One matrix of every expert, end to end, from among the values of the others. */
function pickedMatrices(whole: View, count: number, shape: Shape, fused: FusedExperts): Values {
  const { place, matrices, isTransposed, alternates } = fused;
  const [rows = 1, columns = 1] = shape;
  if (!isTransposed && shape.length > 1) return everyNthRow(whole, columns, matrices, place);
  const [rowStep, columnStep] = isTransposed ? [1, matrices * rows] : [columns, 1];
  return gather(whole, {
    shape: [count, rows, columns],
    strides: [matrices * rows * columns, alternates ? matrices * rowStep : rowStep, columnStep],
    start: (alternates ? place : place * rows) * rowStep,
  });
}

/** Each expert's matrix. Quantized ones keep their codes unless they are stored transposed. */
export function expertsWithin(whole: View, count: number, shape: Shape, fused: FusedExperts): View[] {
  const upright = fused.isTransposed && untransposed(whole);
  if (upright) return expertsWithin(upright, count, shape, { ...fused, isTransposed: false });
  const experts = Array.from({ length: count }, (_, expert) => expert);
  if (!liesTogether(fused)) {
    const stack = { ...pickedMatrices(whole, count, shape, fused), shape: [count, ...shape] };
    return experts.map((expert) => sliceOf(stack, expert * valueCount(shape), shape));
  }
  const stored = fused.isTransposed ? shape.toReversed() : shape;
  const matrices = experts.map((expert) => sliceOf(whole, expertStart(shape, fused, expert), stored));
  return fused.isTransposed ? matrices.map((matrix) => applySteps(matrix, TRANSPOSE)) : matrices;
}

/** One expert's share of a fused tensor. */
function fusedExpert(matrices: readonly View[], { isTransposed, alternates }: FusedExperts): View {
  const [first] = matrices as [View];
  if (matrices.length === 1) return isTransposed ? applySteps(first, TRANSPOSE) : first;
  // The axes are now the matrix, the row and, but for a bias, the column.
  const stack = applyStepsToAll(matrices, [{ kind: 'stack', axis: 0 }]);
  const rowAxes = alternates ? [1, 0] : [0, 1];
  const columnAxes = first.shape.length > 1 ? [2] : [];
  const axes = isTransposed ? [...columnAxes, ...rowAxes] : [...rowAxes, ...columnAxes];
  return applySteps(stack[0] as View, [{ kind: 'permute', axes }]);
}

/** The reverse of `expertsWithin`. `members` has, in the order of their places, each matrix of every expert. */
export function fuseExperts(members: readonly (readonly View[])[], fused: FusedExperts): View {
  const [first = []] = members;
  const matricesOf = (expert: number): View[] => members.map((views) => views[expert] as View);
  const stack = stackOf(first.map((_, expert) => fusedExpert(matricesOf(expert), fused)));
  return { ...stack, shape: fusedShape(first.length, first[0]?.shape ?? [], { ...fused, matrices: members.length }) };
}

/** A whole stack of matrices that are transposed as they are unpacked, as they were before. Undefined for any other. */
function untransposed({ shape, extents }: View): View | undefined {
  const [extent, ...others] = extents;
  const { untransposed: before, ...packing } = extent?.packed?.packing ?? ({} as Packing);
  if (!extent || !before || others.length > 0 || extent.values !== packing.stored?.values) return undefined;
  const values = packedValues(before.dtype, extent, extent.values, { ...packing, kind: before.kind });
  return { ...values, shape: [...shape.slice(0, -2), ...shape.slice(-2).toReversed()] };
}
