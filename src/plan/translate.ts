import type { Dialect } from '../checkpoint/checkpoint.js';
import type { Model } from '../checkpoint/model.js';
import { WeightsmithError } from '../errors.js';
import { invertSteps } from '../models/architecture.js';
import { formatShape } from '../text/phrases.js';
import { applySteps, type NamedView, viewOf } from './view.js';

type Match = Model['matches'][number];

function checkShape({ weight }: Match, expected: readonly number[]): void {
  if (formatShape(weight.shape) === formatShape(expected)) return;
  const found = `${weight.source.location}: tensor ${weight.name} has shape ${formatShape(weight.shape)}`;
  const remedy = 'Check that the config belongs to these weights.';
  throw new WeightsmithError(
    'bad-shape',
    `${found}, but the model's settings give ${formatShape(expected)}. ${remedy}`,
  );
}

function toGguf(match: Match): NamedView {
  const { rule, weight } = match;
  checkShape(match, rule.shape);
  return { name: rule.gguf, view: applySteps(viewOf(weight), rule.steps ?? []) };
}

function toHf(match: Match): NamedView {
  const { rule, weight } = match;
  const steps = rule.steps ?? [];
  checkShape(match, applySteps({ dtype: 'F32', shape: rule.shape, runs: [] }, steps).shape);
  return { name: rule.hf, view: applySteps(viewOf(weight), invertSteps(steps)) };
}

/** A model's tensors under the names and in the layout of the other dialect. */
export function translate(model: Model, to: Dialect): NamedView[] {
  return model.matches.map(to === 'gguf' ? toGguf : toHf);
}
