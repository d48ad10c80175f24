import type { Dialect, Weight } from '../checkpoint/checkpoint.js';
import type { Match } from '../checkpoint/matching.js';
import type { Model } from '../checkpoint/model.js';
import { valueCount } from '../encodings/registry.js';
import { WeightsmithError } from '../errors.js';
import { type Experts, expertName } from '../models/architecture.js';
import { invertSteps } from '../models/steps.js';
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
  const found = `${weight.source.location}: tensor ${weight.name} has shape ${formatShape(weight.shape)}`;
  const remedy = 'Check that the config belongs to these weights.';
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

function toGguf(match: Match): NamedView {
  const { gguf: name, shape, steps = [], experts } = match.rule;
  if (experts) return { name, view: stackOf(expertViews(match, experts)) };
  return { name, view: applySteps(checkedView(match.weights[0] as Weight, shape), steps) };
}

/** Experts come back apart, as transformers saves them. That also works where gate and up differ in type. */
function toHf(match: Match): NamedView[] {
  const { hf: name, shape, steps = [], experts } = match.rule;
  if (experts) return expertViews(match, experts).map((view, expert) => ({ name: expertName(name, expert), view }));
  const storedShape = applySteps({ dtype: 'F32', shape, runs: [] }, steps).shape;
  return [{ name, view: applySteps(checkedView(match.weights[0] as Weight, storedShape), invertSteps(steps)) }];
}

/** A model's tensors under the names and in the layout of the other dialect. */
export function translate(model: Model, to: Dialect): NamedView[] {
  return to === 'gguf' ? model.matches.map(toGguf) : model.matches.flatMap(toHf);
}
