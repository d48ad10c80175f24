// From an open checkpoint and a budget to the plan of the best model. `fit` and `convert --fit` share it.

import { locationOf, weightSources } from '../checkpoint/checkpoint.js';
import { alignUp } from '../containers/stored-tensor.js';
import { throwIfAborted, WeightsmithError } from '../errors.js';
import type { OutputFormat, Space, Target } from '../formats/shared/format.js';
import { groupBy } from '../group-by.js';
import type { ImportanceMatrix } from '../recipes/importance/matrix.js';
import { bytesOf, type Option, upgradesOf } from '../recipes/knapsack.js';
import { assignRules } from '../recipes/rules/assign.js';
import type { Rule, RuleList } from '../recipes/rules/parse.js';
import { budgetTooSmall, budgetUnused, roomIn, type Sized, sized } from './budget.js';
import { FitCache } from './cache.js';
import { type Contender, candidatesOf, contendersIn, fittingOf, withoutUnweighted } from './candidates.js';
import type { Candidate, MeasuredTensor, SensitivityContext } from './context.js';
import { matrixGaps, measureErrors } from './errors.js';
import type { Budget } from './result.js';
import { sensitivitiesFor } from './sensitivity.js';
import { settle } from './settle.js';

interface FitRequest extends Omit<SensitivityContext, 'space' | 'cache' | 'tensors' | 'imatrix'> {
  readonly format: OutputFormat;
  readonly target: Target;
  readonly budget: Budget;
  /** In capitals. */
  readonly types?: readonly string[];
  readonly pins: RuleList | undefined;
  readonly matrix: ImportanceMatrix | undefined;
}

export interface Solution {
  readonly space: Space;
  readonly model: Sized;
  readonly measured: readonly MeasuredTensor[];
  readonly sensitivities: ReadonlyMap<string, number>;
  readonly pinned: ReadonlySet<string>;
  readonly cached: boolean;
}

interface Choice extends Candidate, Option {
  readonly name: string;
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
  const { source, checkpoint, format, target, budget, types, pins, matrix, options, warnings } = request;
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

  const cache = await FitCache.of(
    [...weightSources(checkpoint).values(), ...(matrix ? [matrix.source] : [])],
    warnings,
  );
  const contenders = withPlannedTypes(writable, smallest.dtypes);
  const { tensors, cached } = await measureErrors(contenders, { checkpoint, space, matrix, cache, options });
  const free = tensors.filter(({ name }) => !pinned.has(name));
  for (const tensor of tensors)
    checkHasType(tensor, pinned.has(tensor.name) ? smallest.dtypes.get(tensor.name) : undefined);
  if (matrix && !space.usesImportance) warnings.add(matrixGaps(tensors, matrix));
  const context = { source, checkpoint, space, imatrix: target.imatrix, options, warnings, cache, tensors };
  const sensitivities = await sensitivitiesFor(context);

  const items = free.map(({ name, candidates }) =>
    candidates.map((candidate) => pickOf(name, candidate, (sensitivities.get(name) as number) * candidate.error)),
  );
  const capacity = bytesOf(leanest) + roomIn(budget, smallest);
  const { chosen, model } = await settle({ items, capacity, modelOf, roomIn: (each) => roomIn(budget, each) });
  checkFits(model);
  if (upgradesOf(items, chosen).length === 0 && roomIn(budget, model) > 0) warnings.add([budgetUnused(budget, model)]);
  return { space, model, measured: tensors, sensitivities, pinned, cached };
}
