import type { Dialect, Weight } from '../checkpoint/checkpoint.js';
import type { Match } from '../checkpoint/matching.js';
import type { Model } from '../checkpoint/model.js';
import { valueCount } from '../encodings/registry.js';
import { WeightsmithError } from '../errors.js';
import { type Experts, expertName, type TensorRule } from '../models/architecture.js';
import { mlxName, mlxSteps } from '../models/mlx.js';
import { type Step, stepsBetween } from '../models/steps.js';
import { formatShape } from '../text/phrases.js';
import { applySteps, sliceOf, stackOf } from './rearrange.js';
import { type NamedView, type View, viewOf } from './view.js';

/** ggml does not count outer dimensions of 1, so a GGUF may have them or not. */
function withoutOuterOnes(shape: readonly number[]): readonly number[] {
  const first = shape.findIndex((size) => size !== 1);
  return first === -1 ? [] : shape.slice(first);
}

function checkedView(weight: Weight, shape: readonly number[]): View {
  if (withoutOuterOnes(weight.shape).join() === withoutOuterOnes(shape).join()) return { ...viewOf(weight), shape };
  const asRead = weight.parts ? ` as ${weight.dtype}` : '';
  const found = `${weight.source.location}: tensor ${weight.name} has shape ${formatShape(weight.shape)}${asRead}`;
  const remedy = `Check that the config${weight.parts ? ', with its bits and group size,' : ''} belongs to these weights.`;
  throw new WeightsmithError('bad-shape', `${found}, but the model's settings give ${formatShape(shape)}. ${remedy}`);
}

/** Each expert's matrix, however they are stored. */
function expertViews({ rule, weights, fused }: Match, { count }: Experts): View[] {
  if (!fused) return weights.map((weight) => checkedView(weight, rule.shape));
  const [rows = 1, ...columns] = rule.shape;
  const whole = checkedView(weights[0] as Weight, [count, fused.parts * rows, ...columns]);
  return Array.from({ length: count }, (_, expert) => {
    const start = (expert * fused.parts + fused.part) * valueCount(rule.shape);
    return sliceOf(whole, start, rule.shape);
  });
}

function stackedExperts(match: Match, experts: Experts): View {
  if (match.fused?.parts !== 1) return stackOf(expertViews(match, experts));
  return checkedView(match.weights[0] as Weight, [experts.count, ...match.rule.shape]);
}

/** From the hf layout to a dialect's. */
function stepsTo(dialect: Dialect, { architecture }: Model, rule: TensorRule): readonly Step[] {
  if (dialect === 'mlx') return mlxSteps(architecture.mlx, rule.hf);
  return dialect === 'gguf' ? (rule.steps ?? []) : [];
}

function translateMatch(model: Model, match: Match, to: Dialect): NamedView[] {
  const { rule, weights } = match;
  const name = to === 'mlx' ? mlxName(model.architecture.mlx, rule, model.config) : rule[to];
  if (rule.experts) {
    if (to !== 'hf') return [{ name, view: stackedExperts(match, rule.experts) }];
    // Experts come back apart, as transformers saves them. That also works where gate and up differ in type.
    return expertViews(match, rule.experts).map((view, expert) => ({ name: expertName(name, expert), view }));
  }
  const taken = stepsTo(model.dialect, model, rule);
  const storedShape = applySteps({ dtype: 'F32', shape: rule.shape, runs: [] }, taken).shape;
  const stored = checkedView(weights[0] as Weight, storedShape);
  return [{ name, view: applySteps(stored, stepsBetween(taken, stepsTo(to, model, rule))) }];
}

/** A model's tensors under the names and in the layout of a dialect. It checks every shape against the config. */
export function translate(model: Model, to: Dialect): NamedView[] {
  return model.matches.flatMap((match) => translateMatch(model, match, to));
}
