import { WeightsmithError } from '../errors.js';
import { type Experts, expertName, type FusedExperts, type TensorRule } from '../models/shared/architecture.js';
import { mlxName, mlxSteps } from '../models/shared/mlx.js';
import { valueCount } from '../tensor/encoding.js';
import { applySteps, sliceOf, stackOf } from '../tensor/rearrange.js';
import { type Step, stepsBetween } from '../tensor/steps.js';
import { type NamedView, type View, viewOf } from '../tensor/view.js';
import type { Weight } from '../tensor/weight.js';
import { formatShape } from '../text/phrases.js';
import type { Dialect } from './checkpoint.js';
import type { Match } from './matching.js';
import type { Model } from './model.js';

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

/** Each expert's matrix, however they are stored. */
function expertViews({ rule, weights, fused }: Match, { count }: Experts): View[] {
  if (!fused) return weights.map((weight) => checkedView(weight, rule.shape));
  const shape = fused.isTransposed ? rule.shape.toReversed() : rule.shape;
  const [rows = 1, ...columns] = shape;
  const outer = fused.isFlat ? [count * fused.parts * rows] : [count, fused.parts * rows];
  const whole = checkedView(weights[0] as Weight, [...outer, ...columns]);
  return Array.from({ length: count }, (_, expert) => {
    const matrix = sliceOf(whole, (expert * fused.parts + fused.part) * valueCount(shape), shape);
    return fused.isTransposed ? applySteps(matrix, TRANSPOSE) : matrix;
  });
}

function stackedExperts(match: Match, experts: Experts): View {
  if (match.fused?.parts !== 1 || match.fused.isFlat) return stackOf(expertViews(match, experts));
  return checkedView(match.weights[0] as Weight, [experts.count, ...match.rule.shape]);
}

/** In the flat form that transformers loads. */
function fusedExperts(match: Match, experts: Experts): NamedView {
  const { name, isTransposed } = experts.hf[0] as FusedExperts;
  const matrices = expertViews(match, experts).map((view) => (isTransposed ? applySteps(view, TRANSPOSE) : view));
  const stack = stackOf(matrices);
  const [count = 1, rows = 1, ...columns] = stack.shape;
  return { name, view: { ...stack, shape: [count * rows, ...columns] } };
}

function translateExperts(model: Model, match: Match, experts: Experts, to: Dialect, name: string): NamedView[] {
  // Experts come back apart, as transformers saves them. That also works where gate and up differ in type.
  const areApart = to === 'hf' || (to === 'mlx' && model.architecture.mlx.keepsExpertsApart);
  if (!areApart) return [{ name, view: stackedExperts(match, experts) }];
  return expertViews(match, experts).map((view, expert) => ({ name: expertName(name, expert), view }));
}

/** From the hf layout to a dialect's. */
export function stepsTo(dialect: Dialect, { architecture }: Model, rule: TensorRule): readonly Step[] {
  if (dialect === 'mlx') return mlxSteps(architecture.mlx, rule.hf);
  return dialect === 'gguf' ? (rule.steps ?? []) : [];
}

function translateMatch(model: Model, match: Match, to: Dialect, splitExperts: boolean): NamedView[] {
  const { rule, weights } = match;
  if (to === 'hf' && rule.experts?.staysFused && !splitExperts) return [fusedExperts(match, rule.experts)];
  const name = to === 'mlx' ? mlxName(model.architecture.mlx, rule, model.config) : rule[to];
  if (rule.experts) return translateExperts(model, match, rule.experts, to, name);
  const taken = stepsTo(model.dialect, model, rule);
  const storedShape = applySteps({ dtype: 'F32', shape: rule.shape, extents: [] }, taken).shape;
  const stored = checkedView(weights[0] as Weight, storedShape);
  return [{ name, view: applySteps(stored, stepsBetween(taken, stepsTo(to, model, rule))) }];
}

/** A model's tensors under the names and in the layout of a dialect. It checks every shape against the config. */
export function translate(model: Model, to: Dialect, { splitExperts = false } = {}): NamedView[] {
  return model.matches.flatMap((match) => translateMatch(model, match, to, splitExperts));
}
