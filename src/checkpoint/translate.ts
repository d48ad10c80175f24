// Takes a model's tensors from the form in which each rule is stored to the form in which a dialect writes it.

import { WeightsmithError } from '../errors.js';
import { groupBy } from '../group-by.js';
import { expertName, type Form, type FusedExperts, type Rule, ruleName, usualForm } from '../models/shared/rules.js';
import { valueCount } from '../tensor/encoding.js';
import { applyStepsToAll, shapesAfter, sliceOf } from '../tensor/rearrange.js';
import { stepsBetween } from '../tensor/steps.js';
import { type NamedView, type View, viewOf } from '../tensor/view.js';
import { hasShape, type Weight } from '../tensor/weight.js';
import { formatShape } from '../text/phrases.js';
import type { Dialect } from './checkpoint.js';
import { expertsWithin, fusedShape, fuseExperts } from './fused-experts.js';
import type { Match } from './matching.js';

function checkedView(weight: Weight, shape: readonly number[]): View {
  if (hasShape(weight, shape)) return { ...viewOf(weight), shape };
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

/** Each expert's matrix, however they are stored. */
export function expertViews({ rule, form: { fused }, weights }: Match): View[] {
  const {
    shapes: [shape = []],
    experts = 0,
  } = rule;
  if (!fused) return weights.map((weight) => checkedView(weight, shape));
  const whole = checkedView(weights[0] as Weight, fusedShape(experts, shape, fused));
  return expertsWithin(whole, experts, shape, fused);
}

const isPlainStack = (fused?: FusedExperts): boolean => fused?.matrices === 1 && !fused.isFlat && !fused.isTransposed;

/** All experts in one tensor. There is a match for each of the matrices that they have in it. */
function fusedView(matches: readonly [Match, ...Match[]], to: FusedExperts): View {
  const [{ rule, form, weights }] = matches;
  if (!isPlainStack(form.fused) || !isPlainStack(to)) return fuseExperts(matches.map(expertViews), to);
  return checkedView(weights[0] as Weight, fusedShape(rule.experts ?? 0, rule.shapes[0] ?? [], to));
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
  if (fused) return [{ name, view: fusedView([match], fused), role }];
  return expertViews(match).map((view, expert) => ({ name: expertName(name, expert), view, role }));
}

/** The matches by the tensor that they are written to. Only fused experts share one, and are in their order in it. */
export function byWrittenTensor(matches: readonly Match[], formOf: (rule: Rule) => Form): [Match, ...Match[]][] {
  const placeOf = ({ rule }: Match): number => formOf(rule).fused?.place ?? 0;
  const groups = groupBy(matches, ({ rule }) => (formOf(rule).fused ? formOf(rule).names.join() : ruleName(rule)));
  return [...groups.values()].map((group) => group.sort((a, b) => placeOf(a) - placeOf(b)));
}

/** A model's tensors under the names and in the layout of a dialect. It checks every shape against the config. */
export function translate(model: { readonly matches: readonly Match[] }, to: Dialect, { splitExperts = false } = {}) {
  const formOf = (rule: Rule): Form => (splitExperts && rule.experts ? usualForm(rule[to]) : rule[to].written);
  return byWrittenTensor(model.matches, formOf).flatMap((matches): NamedView[] => {
    const [match] = matches;
    const form = formOf(match.rule);
    if (!form.fused) return translateMatch(match, form);
    return [{ name: form.names[0] as string, view: fusedView(matches, form.fused), role: match.rule.role }];
  });
}
