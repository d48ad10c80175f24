// From an open checkpoint and a budget to the plan of the best model. `fit` and `convert --fit` share it.

import { locationOf, weightSources } from '../checkpoint/checkpoint.js';
import { alignUp } from '../containers/stored-tensor.js';
import { throwIfAborted, WeightsmithError, warningIf } from '../errors.js';
import type { Space } from '../formats/shared/format.js';
import { groupBy } from '../group-by.js';
import type { Plan } from '../plan/plan.js';
import { assignRules } from '../recipes/assign.js';
import type { Rule, RuleList } from '../recipes/rules.js';
import { type SizedTensor, type Summary, summarize } from '../run/summary.js';
import { weightsOf } from '../run/write.js';
import { formatBytes, groupDigits } from '../text/phrases.js';
import {
  type Contender,
  candidatesOf,
  contendersIn,
  fittingOf,
  measureErrors,
  withoutUnweighted,
} from './candidates.js';
import { FitCache, type FitRequest, type MeasuredTensor } from './context.js';
import { bytesOf, chooseWithin, type Items, isUpgrade, type Option, upgradesOf } from './knapsack.js';
import type { Budget, Candidate } from './result.js';
import { sensitivitiesFor } from './sensitivity.js';

/** A plan, with its sizes. */
interface Sized {
  readonly plan: Plan;
  readonly weights: readonly SizedTensor[];
  /** By name. */
  readonly dtypes: ReadonlyMap<string, string>;
  readonly summary: Summary;
  readonly dataBytes: number;
}

function sized(plan: Plan): Sized {
  const weights = weightsOf(plan);
  const dataBytes = weights.reduce((sum, { bytes }) => sum + bytes, 0);
  const dtypes = new Map(weights.map(({ name, dtype }) => [name, dtype]));
  return { plan, weights, dtypes, summary: summarize(weights, plan.files), dataBytes };
}

export function checkedBudget({ size, bpw }: Budget): Budget {
  if ((size === undefined) === (bpw === undefined)) {
    throw new WeightsmithError('usage', 'Give one budget: --size, as in --size 16GB, or --bpw, as in --bpw 4.5.');
  }
  const [flag, value] = size === undefined ? ['--bpw', bpw] : ['--size', size];
  if (!(Number.isFinite(value) && (value as number) > 0)) {
    throw new WeightsmithError('usage', `${flag} must be a number above zero, not ${value}.`);
  }
  return size === undefined ? { bpw } : { size };
}

/** The bytes that a model leaves of a budget. Negative if it is too large. */
function roomIn({ size, bpw = 0 }: Budget, { summary, dataBytes }: Sized): number {
  return size === undefined ? Math.floor((bpw * summary.parameters) / 8) - dataBytes : size - summary.bytes;
}

const describeBytes = (bytes: number): string => `${groupDigits(bytes)} bytes (${formatBytes(bytes)})`;

const describeBudget = ({ size, bpw }: Budget): string =>
  size === undefined ? `${bpw} bits per weight` : describeBytes(size);

/** The bits are rounded up, so that either figure works as a budget. */
function describeModel({ summary }: Sized): string {
  return `${describeBytes(summary.bytes)}, or ${Math.ceil(summary.bitsPerWeight * 1000) / 1000} bits per weight`;
}

function budgetTooSmall(budget: Budget, smallest: Sized, isRestricted: boolean): WeightsmithError {
  const found = `The budget is ${describeBudget(budget)}, but the smallest model has ${describeModel(smallest)}.`;
  const alternative = isRestricted ? ', or allow smaller types in --types or --recipe' : '';
  return new WeightsmithError('budget-too-small', `${found} Raise the budget${alternative}.`);
}

interface Choice extends Candidate, Option {
  readonly name: string;
}

/**
 * The knapsack counts tensors alone. Headers and MLX's config vary a little with the types, so each answer is planned.
 * `capacity` is a first guess at the bytes that the budget leaves for the items. Gives the smallest model if none fits.
 */
async function settle(
  items: Items<Choice>,
  capacity: number,
  budget: Budget,
  modelOf: (chosen: readonly Choice[]) => Promise<Sized>,
): Promise<{ chosen: readonly Choice[]; model: Sized }> {
  let chosen = chooseWithin(items, capacity);
  let model = await modelOf(chosen);
  const room = roomIn(budget, model);
  if (room < 0 && bytesOf(chosen) <= capacity) return settle(items, bytesOf(chosen) + room, budget, modelOf);
  for (const { item, to } of upgradesOf(items, chosen)) {
    const from = chosen[item] as Choice;
    if (!isUpgrade(from, to) || to.bytes - from.bytes > roomIn(budget, model)) continue;
    const upgraded = chosen.with(item, to);
    const larger = await modelOf(upgraded);
    if (roomIn(budget, larger) >= 0) [chosen, model] = [upgraded, larger];
  }
  return { chosen, model };
}

export interface Solution {
  readonly space: Space;
  readonly model: Sized;
  readonly measured: readonly MeasuredTensor[];
  readonly sensitivities: ReadonlyMap<string, number>;
  readonly pinned: ReadonlySet<string>;
  readonly cached: boolean;
}

/** One rule for each type, after the user's own. */
function rulesFor(picks: readonly Choice[], pins: RuleList | undefined): RuleList {
  const chosen = [...groupBy(picks, ({ type }) => type.toUpperCase())].map(([type, members]): Rule => {
    const names = new Set(members.map(({ name }) => name));
    return { where: '--fit', pattern: 'chosen', type, matches: (name) => names.has(name) };
  });
  return { reading: 'segments', rules: [...(pins?.rules ?? []), ...chosen] };
}

/** A pin's type is measured too, as it counts in the model's cost. */
function withPlannedTypes(contenders: readonly Contender[], planned: ReadonlyMap<string, string>): Contender[] {
  return contenders.map(({ tensor, candidates }) => {
    const dtypes = [...candidates.map(({ dtype }) => dtype), planned.get(tensor.name) as string];
    return { tensor, candidates: candidatesOf(tensor, dtypes) };
  });
}

/** Measuring takes away the types that overflow. A pinned tensor needs its own, and any other one at least. */
function checkHasType({ name, candidates }: MeasuredTensor, pin: string | undefined): void {
  if (candidates.some(({ dtype }) => dtype === (pin ?? dtype))) return;
  const found = `Tensor ${name} has values too large for ${pin ?? 'every candidate type'}.`;
  throw new WeightsmithError('overflow', `${found} Pin it to bf16 or f32 with --recipe.`);
}

export async function solve(request: FitRequest): Promise<Solution> {
  const { checkpoint, format, target, budget, types, pins, matrix, options, warnings } = request;
  const { signal } = options;
  const space = await (await fittingOf(format)).space(checkpoint, target, { matrix, signal });
  const names = space.tensors.map(({ name }) => name);
  const pinned = new Set(pins && assignRules(pins, names).ruleOf.keys());
  const isPinned = (name: string): boolean => pinned.has(name);
  const offered = contendersIn(space, types, isPinned);
  if (offered.contenders.length === 0) {
    const found = `${locationOf(checkpoint)} has no tensor that ${format.name.toUpperCase()} quantizes, so there is nothing to fit.`;
    throw new WeightsmithError('usage', `${found} Only weight matrices are quantized.`);
  }
  warnings.add(offered.warnings);
  const writable = withoutUnweighted(offered.contenders, space, matrix, isPinned);

  const modelOf = async (picks: readonly Choice[]): Promise<Sized> => {
    throwIfAborted(signal);
    return sized(await space.plan(rulesFor(picks, pins)));
  };
  const checkFits = (model: Sized): void => {
    if (roomIn(budget, model) < 0) throw budgetTooSmall(budget, model, Boolean(types ?? pins));
  };
  const pickOf = (name: string, candidate: Candidate, cost: number): Choice => {
    const bytes = budget.size === undefined ? candidate.bytes : alignUp(candidate.bytes, space.alignment);
    return { name, dtype: candidate.dtype, type: candidate.type, bytes, cost };
  };

  // All that the headers can tell is refused before a weight is read.
  const leanest = writable
    .filter(({ tensor }) => !pinned.has(tensor.name))
    .map(({ tensor, candidates }) => pickOf(tensor.name, candidates[0] as Candidate, 0));
  const smallest = await modelOf(leanest);
  checkFits(smallest);

  const files = [
    ...weightSources(checkpoint).values(),
    ...(matrix ? [matrix.source] : []),
    ...(request.transforms ?? []),
  ];
  const context = { ...request, space, cache: await FitCache.of(files, warnings) };
  const contenders = withPlannedTypes(writable, smallest.dtypes);
  const { tensors, cached } = await measureErrors(contenders, context);
  const free = tensors.filter(({ name }) => !pinned.has(name));
  for (const tensor of tensors)
    checkHasType(tensor, pinned.has(tensor.name) ? smallest.dtypes.get(tensor.name) : undefined);
  const sensitivities = await sensitivitiesFor(tensors, context);

  const items = free.map(({ name, candidates }) =>
    candidates.map((candidate) => pickOf(name, candidate, (sensitivities.get(name) as number) * candidate.error)),
  );
  const capacity = bytesOf(leanest) + roomIn(budget, smallest);
  const { chosen, model } = await settle(items, capacity, budget, modelOf);
  checkFits(model);
  const unused = `The budget is ${describeBudget(budget)}, but every tensor has its best type at ${describeModel(model)}.`;
  warnings.add(warningIf(upgradesOf(items, chosen).length === 0 && roomIn(budget, model) > 0, 'budget-unused', unused));
  return { space, model, measured: tensors, sensitivities, pinned, cached };
}
