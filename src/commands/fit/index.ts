// `fit`: solves for a budget, and describes the solution with the best models of other sizes and the presets beside it.
import fs from 'node:fs';
import { type Checkpoint, originOf } from '../../checkpoint/checkpoint.js';
import { alignUp } from '../../containers/stored-tensor.js';
import { checkedTypes } from '../../fit/candidates.js';
import type { MeasuredCandidate, MeasuredTensor } from '../../fit/context.js';
import { bestSteps, costOf, type Option } from '../../fit/knapsack.js';
import type { FitDialect, FitPoint, FitResult, FittedTensor, PresetPoint } from '../../fit/result.js';
import { checkSensitivityOptions } from '../../fit/sensitivity.js';
import { checkedBudget, type Solution, solve } from '../../fit/solve.js';
import { sourceNameOf } from '../../formats/gguf/card.js';
import { gguf } from '../../formats/gguf/index.js';
import type { OutputFormat } from '../../formats/shared/format.js';
import { FIT_FORMATS, formatNamed, impliedFormat, resolveTarget } from '../../formats/target.js';
import { explainSystemError } from '../../io/descriptor.js';
import { writeWhole } from '../../io/files.js';
import { checkDestination, type Destination, destinationAt } from '../../io/output/destination.js';
import type { RuleList } from '../../recipes/rules.js';
import { recipeText, typeName } from '../../recipes/rules.js';
import { checkJobOptions, protectedSources, withCheckpoint } from '../../run/job.js';
import { encodingOf } from '../../tensor/encoding.js';
import { FIT_OPTIONS, type FitOptions } from './options.js';

const CURVE_POINTS = 200;

type Costed = MeasuredCandidate & Option;

/** For each measured tensor, in order. */
interface Choices {
  readonly all: readonly (readonly Costed[])[];
  readonly chosen: readonly Costed[];
}

function choicesOf({ measured, sensitivities, model }: Solution): Choices {
  const costed = ({ name, candidates }: MeasuredTensor): Costed[] =>
    candidates.map((candidate) => ({ ...candidate, cost: (sensitivities.get(name) as number) * candidate.error }));
  const all = measured.map(costed);
  const chosen = measured.map(
    ({ name }, index) => all[index]?.find(({ dtype }) => dtype === model.dtypes.get(name)) as Costed,
  );
  return { all, chosen };
}

/** Places other choices by how they differ from the chosen model. */
function pointMaker({ model, space }: Solution, chosen: readonly Costed[]): (picks: readonly Costed[]) => FitPoint {
  const growth = (picks: readonly Costed[], alignment: number): number =>
    picks.reduce((sum, { bytes }) => sum + alignUp(bytes, alignment), 0) -
    chosen.reduce((sum, { bytes }) => sum + alignUp(bytes, alignment), 0);
  return (picks) => ({
    bytes: model.summary.bytes + growth(picks, space.alignment),
    bitsPerWeight: (8 * (model.dataBytes + growth(picks, 1))) / model.summary.parameters,
    cost: costOf(picks),
  });
}

function curveOf(items: Choices['all'], pointOf: (picks: readonly Costed[]) => FitPoint): FitPoint[] {
  const { smallest: picks, steps } = bestSteps(items);
  const stride = Math.ceil(steps.length / (CURVE_POINTS - 1));
  const points = [pointOf(picks)];
  for (const [index, { item, to }] of steps.entries()) {
    picks[item] = to;
    if ((steps.length - 1 - index) % stride === 0) points.push(pointOf(picks));
  }
  return points;
}

function presetsOf(
  { space, measured }: Solution,
  all: Choices['all'],
  pointOf: (picks: readonly Costed[]) => FitPoint,
): PresetPoint[] {
  const points = [...space.presets()].flatMap(([name, dtypes]) => {
    const picks = measured.map((tensor, index) => all[index]?.find(({ dtype }) => dtype === dtypes.get(tensor.name)));
    return picks.every((pick) => pick !== undefined) ? [{ name, ...pointOf(picks) }] : [];
  });
  return points.sort((a, b) => a.bytes - b.bytes);
}

function describeSolution(solution: Solution): Pick<FitResult, 'cost' | 'tensors' | 'curve' | 'presets' | 'recipe'> {
  const { model, measured, sensitivities, pinned } = solution;
  const { all, chosen } = choicesOf(solution);
  const picks = new Map(measured.map(({ name }, index) => [name, chosen[index]]));
  const tensors = model.weights.map(({ name, shape, dtype, bytes }): FittedTensor => {
    const pick = picks.get(name);
    const costs = pick && { error: pick.error, sensitivity: sensitivities.get(name), cost: pick.cost };
    return { name, shape, dtype, type: typeName(dtype), bytes, pinned: pinned.has(name), ...costs };
  });
  const pointOf = pointMaker(solution, chosen);
  const items = measured.map(({ name }, index) =>
    pinned.has(name) ? [chosen[index] as Costed] : (all[index] as Costed[]),
  );
  const isRuled = ({ name, dtype, pinned }: FittedTensor): boolean =>
    (picks.has(name) || pinned) && encodingOf(dtype).kind !== 'opaque';
  return {
    cost: costOf(chosen),
    tensors,
    curve: curveOf(items, pointOf),
    presets: presetsOf(solution, all, pointOf),
    recipe: recipeText(tensors.filter(isRuled)),
  };
}

function formatFor({ to, types }: FitOptions, checkpoint: Checkpoint, pins: RuleList | undefined): OutputFormat {
  if (to !== undefined) return formatNamed(to, FIT_FORMATS);
  const named = [...(types ?? []), ...(pins?.rules.map(({ type }) => type) ?? [])];
  return impliedFormat(FIT_FORMATS, named, checkpoint) ?? gguf;
}

function writeRecipe({ folder, path, location }: Destination, text: string): void {
  try {
    fs.mkdirSync(folder, { recursive: true });
    writeWhole(path, text);
  } catch (error) {
    throw explainSystemError(error, 'write', location);
  }
}

/**
 * Chooses each tensor's type so that the model loses least within a budget, and gives the recipe for `convert`.
 *
 * @param source A file, a folder, an index file, an `https://` URL or `hf://owner/repo[@revision][/path]`.
 */
export async function fit(source: string, options: FitOptions = {}): Promise<FitResult> {
  checkJobOptions(options, FIT_OPTIONS);
  const { imatrix, recipe, allowRequantize, preTokenizer, force = false } = options;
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
    const asked = resolveTarget('model', { to, allowRequantize, preTokenizer });
    const target = { ...asked, imatrix, sourceName: sourceNameOf(checkpoint.folder) };
    const solution = await solve({
      source,
      checkpoint,
      format,
      target,
      budget,
      types,
      pins,
      matrix,
      options,
      warnings,
    });
    const { model, cached } = solution;
    warnings.add(model.plan.warnings);
    const described = describeSolution(solution);
    if (output && !options.dryRun) {
      checkDestination(output, await protectedSources(checkpoint, inputs), force);
      writeRecipe(output, described.recipe);
    }
    return { source: originOf(checkpoint), to, budget, ...model.summary, ...described, cached, warnings: warnings.all };
  });
}
