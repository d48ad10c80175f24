// Takes a model's tensors from the form in which each rule is stored to the form in which a dialect writes it.

import { WeightsmithError } from '../errors.js';
import { expertName, type Form, type FusedExperts, type Rule, usualForm } from '../models/shared/rules.js';
import { valueCount } from '../tensor/encoding.js';
import { applySteps, applyStepsToAll, shapesAfter, sliceOf, stackOf } from '../tensor/rearrange.js';
import { type Step, stepsBetween } from '../tensor/steps.js';
import { type NamedView, type View, viewOf } from '../tensor/view.js';
import type { Weight } from '../tensor/weight.js';
import { formatShape } from '../text/phrases.js';
import type { Dialect } from './checkpoint.js';
import type { Match } from './matching.js';

const TRANSPOSE: readonly Step[] = [{ kind: 'transpose' }];

/** ggml does not count outer dimensions of 1, so a GGUF may have them or not. */
function withoutOuterOnes(shape: readonly number[]): readonly number[] {
  const first = shape.findIndex((size) => size !== 1);
  return first === -1 ? [] : shape.slice(first);
}

function checkedView(weight: Weight, shape: readonly number[]): View {
  if (withoutOuterOnes(weight.shape).join() === withoutOuterOnes(shape).join()) return { ...viewOf(weight), shape };
  const asRead = weight.subtensors ? ` as ${weight.dtype}` : '';
  const found = `${weight.source.location}: tensor ${weight.name} has shape ${formatShape(weight.shape)}${asRead}`;
  const remedy = `Check that the config${weight.subtensors ? ', with its bits and group size,' : ''} belongs to these weights.`;
  throw new WeightsmithError('bad-shape', `${found}, but the model's settings give ${formatShape(shape)}. ${remedy}`);
}

/** The shapes of a form's tensors, or of one expert. */
export function shapesIn({ shapes }: Rule, { steps }: Form): readonly (readonly number[])[] {
  return steps?.length ? shapesAfter(shapes, steps) : shapes;
}

/** Where a rule's values begin among those of the tensor that holds them. */
export function mergedStart({ merged }: Form, shape: readonly number[]): number {
  return (merged?.firstRow ?? 0) * valueCount(shape.slice(1));
}

function storedView(weight: Weight, form: Form, shape: readonly number[]): View {
  if (!form.merged) return checkedView(weight, shape);
  return sliceOf(checkedView(weight, shape.with(0, form.merged.totalRows)), mergedStart(form, shape), shape);
}

/** For a rule without experts: the tensors of the form `to`, from those of the form that is stored. */
export function viewsIn(to: Form, { rule, form, weights }: Match): readonly View[] {
  const stored = shapesIn(rule, form).map((shape, place) => storedView(weights[place] as Weight, form, shape));
  return applyStepsToAll(stored, stepsBetween(form.steps ?? [], to.steps ?? []));
}

/** Where one expert's matrix begins among the values of a fused tensor. */
export function expertStart({ shapes: [shape = []] }: Rule, { place, matrices }: FusedExperts, expert: number): number {
  return (expert * matrices + place) * valueCount(shape);
}

/** Each expert's matrix, however they are stored. */
function expertViews({ rule, form: { fused }, weights }: Match, count: number): View[] {
  const [matrixShape = []] = rule.shapes;
  if (!fused) return weights.map((weight) => checkedView(weight, matrixShape));
  const shape = fused.isTransposed ? matrixShape.toReversed() : matrixShape;
  const [rows = 1, ...columns] = shape;
  const outer = fused.isFlat ? [count * fused.matrices * rows] : [count, fused.matrices * rows];
  const whole = checkedView(weights[0] as Weight, [...outer, ...columns]);
  return Array.from({ length: count }, (_, expert) => {
    const matrix = sliceOf(whole, expertStart(rule, fused, expert), shape);
    return fused.isTransposed ? applySteps(matrix, TRANSPOSE) : matrix;
  });
}

const isPlainStack = (fused?: FusedExperts): boolean => fused?.matrices === 1 && !fused.isFlat && !fused.isTransposed;

/** All experts in one tensor, for a form that holds no other matrix of theirs. */
function fusedView(match: Match, count: number, to: FusedExperts): View {
  if (isPlainStack(match.form.fused) && isPlainStack(to)) {
    return checkedView(match.weights[0] as Weight, [count, ...(match.rule.shapes[0] ?? [])]);
  }
  const matrices = expertViews(match, count);
  const stack = stackOf(to.isTransposed ? matrices.map((view) => applySteps(view, TRANSPOSE)) : matrices);
  const [experts = 1, rows = 1, ...columns] = stack.shape;
  return to.isFlat ? { ...stack, shape: [experts * rows, ...columns] } : stack;
}

/** One rule's tensors in the form `to`. */
export function translateMatch(match: Match, to: Form): NamedView[] {
  const { role, experts } = match.rule;
  const { names, roles, fused } = to;
  if (!experts) {
    const views = viewsIn(to, match);
    return views.map((view, place) => ({ name: names[place] as string, view, role: roles?.[place] ?? role }));
  }
  const name = names[0] as string;
  if (fused) return [{ name, view: fusedView(match, experts, fused), role }];
  return expertViews(match, experts).map((view, expert) => ({ name: expertName(name, expert), view, role }));
}

/** A model's tensors under the names and in the layout of a dialect. It checks every shape against the config. */
export function translate(model: { readonly matches: readonly Match[] }, to: Dialect, { splitExperts = false } = {}) {
  return model.matches.flatMap((match) => {
    const side = match.rule[to];
    return translateMatch(match, splitExperts && match.rule.experts ? usualForm(side) : side.written);
  });
}
