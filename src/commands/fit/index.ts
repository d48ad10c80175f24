// `fit`: solves for a budget, and describes the solution with the best models of other sizes and the presets beside it.
import { type Checkpoint, originOf } from '../../checkpoint/checkpoint.js';
import { alignUp } from '../../containers/stored-tensor.js';
import { checkedTypes } from '../../fit/candidates.js';
import type { MeasuredCandidate } from '../../fit/context.js';
import { bestSteps, costOf, type Option } from '../../fit/knapsack.js';
import type { FitDialect, FitPoint, FitResult, FittedTensor } from '../../fit/result.js';
import { checkSensitivityOptions } from '../../fit/sensitivity.js';
import { checkedBudget, type Solution, solve } from '../../fit/solve.js';
import { sourceNameOf } from '../../formats/gguf/general.js';
import { gguf } from '../../formats/gguf/index.js';
import { cardRequestFor } from '../../formats/shared/folder-card.js';
import type { OutputFormat } from '../../formats/shared/format.js';
import { FIT_FORMATS, formatNamed, impliedFormat, resolveTarget } from '../../formats/target.js';
import { saveText } from '../../io/files.js';
import { checkDestination, destinationAt } from '../../io/output/destination.js';
import { type RuleList, recipeText, typeName } from '../../recipes/rules.js';
import { checkJobOptions, protectedSources, withCheckpoint } from '../../run/job.js';
import { encodingOf } from '../../tensor/encoding.js';
import { FIT_OPTIONS, type FitOptions } from './options.js';

const CURVE_POINTS = 200;

type Costed = MeasuredCandidate & Option;

function curveOf(items: readonly Costed[][], pointOf: (picks: readonly Costed[]) => FitPoint): FitPoint[] {
  const { smallest: picks, steps } = bestSteps(items);
  const stride = Math.ceil(steps.length / (CURVE_POINTS - 1));
  const points = [pointOf(picks)];
  for (const [index, { item, to }] of steps.entries()) {
    picks[item] = to;
    if ((steps.length - 1 - index) % stride === 0) points.push(pointOf(picks));
  }
  return points;
}

function describeSolution(solution: Solution): Pick<FitResult, 'cost' | 'tensors' | 'curve' | 'presets' | 'recipe'> {
  const { model, space, measured, sensitivities, pinned } = solution;
  // These lists all have an entry for each measured tensor, in order.
  const all = measured.map(({ name, candidates }): Costed[] =>
    candidates.map((candidate) => ({ ...candidate, cost: (sensitivities.get(name) as number) * candidate.error })),
  );
  const picksOf = (dtypes: ReadonlyMap<string, string>): (Costed | undefined)[] =>
    measured.map(({ name }, index) => all[index]?.find(({ dtype }) => dtype === dtypes.get(name)));
  const chosen = picksOf(model.dtypes) as Costed[];

  // Other models are placed by how they differ from the chosen one.
  const growth = (picks: readonly Costed[], alignment: number): number =>
    picks.reduce((sum, { bytes }) => sum + alignUp(bytes, alignment), 0) -
    chosen.reduce((sum, { bytes }) => sum + alignUp(bytes, alignment), 0);
  const pointOf = (picks: readonly Costed[]): FitPoint => ({
    bytes: model.summary.bytes + growth(picks, space.alignment),
    bitsPerWeight: (8 * (model.dataBytes + growth(picks, 1))) / model.summary.parameters,
    cost: costOf(picks),
  });
  const presets = [...space.presets()].flatMap(([name, dtypes]) => {
    const picks = picksOf(dtypes);
    return picks.every((pick) => pick !== undefined) ? [{ name, ...pointOf(picks) }] : [];
  });

  const byName = new Map(measured.map(({ name }, index) => [name, chosen[index]]));
  const tensors = model.weights.map(({ name, shape, dtype, bytes }): FittedTensor => {
    const pick = byName.get(name);
    const costs = pick && { error: pick.error, sensitivity: sensitivities.get(name), cost: pick.cost };
    return { name, shape, dtype, type: typeName(dtype), bytes, pinned: pinned.has(name), ...costs };
  });

  const items = measured.map(({ name }, index) =>
    pinned.has(name) ? [chosen[index] as Costed] : (all[index] as Costed[]),
  );
  const isRuled = ({ name, dtype, pinned }: FittedTensor): boolean =>
    (byName.has(name) || pinned) && encodingOf(dtype).kind !== 'opaque';
  return {
    cost: costOf(chosen),
    tensors,
    curve: curveOf(items, pointOf),
    presets: presets.sort((a, b) => a.bytes - b.bytes),
    recipe: recipeText(tensors.filter(isRuled)),
  };
}

function formatFor({ to, types }: FitOptions, checkpoint: Checkpoint, pins: RuleList | undefined): OutputFormat {
  if (to !== undefined) return formatNamed(to, FIT_FORMATS);
  const named = [...(types ?? []), ...(pins?.rules.map(({ type }) => type) ?? [])];
  return impliedFormat(FIT_FORMATS, named, checkpoint) ?? gguf;
}

/**
 * Chooses each tensor's type so that the model loses least within a budget, and gives the recipe for `convert`.
 *
 * @param source A file, a folder, an index file, an `https://` URL or `hf://owner/repo[@revision][/path]`.
 */
export async function fit(source: string, options: FitOptions = {}): Promise<FitResult> {
  checkJobOptions(options, FIT_OPTIONS);
  const { imatrix, refine, recipe, allowRequantize, preTokenizer, force = false } = options;
  const budget = checkedBudget(options);
  checkSensitivityOptions(options);
  const output = options.output === undefined ? undefined : destinationAt(options.output, 'file');
  return withCheckpoint(source, options, async (checkpoint, warnings, inputs) => {
    const pins = await inputs.recipe(recipe);
    const format = formatFor(options, checkpoint, pins);
    const to = format.name as FitDialect;
    const types = options.types ? await checkedTypes(options.types, format) : undefined;
    const matrix = await inputs.importanceMatrix(imatrix);
    if (output) checkDestination(output, await protectedSources(checkpoint, inputs), force);

    // The output's name has no bearing on its size.
    const asked = resolveTarget('model', { to, imatrix, refine, allowRequantize, preTokenizer });
    const target = { ...asked, sourceName: sourceNameOf(checkpoint.folder), card: cardRequestFor(source) };
    const request = { checkpoint, format, target, budget, types, pins, matrix, options, warnings };
    const solution = await solve(request);
    const { model, cached } = solution;
    warnings.add(model.plan.warnings);
    const described = describeSolution(solution);
    if (output && !options.dryRun) {
      checkDestination(output, await protectedSources(checkpoint, inputs), force);
      saveText(output.path, described.recipe, output.location);
    }
    return { source: originOf(checkpoint), to, budget, ...model.summary, ...described, cached, warnings: warnings.all };
  });
}
