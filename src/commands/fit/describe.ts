// A solution for people and pages: each tensor, the best models of other sizes, and the presets beside them.
import { alignUp } from '../../containers/stored-tensor.js';
import type { MeasuredCandidate, MeasuredTensor } from '../../fit/context.js';
import type { FitPoint, FitResult, FittedTensor, PresetPoint } from '../../fit/result.js';
import type { Solution } from '../../fit/solve.js';
import { bestSteps, costOf, type Option } from '../../recipes/knapsack.js';
import { recipeText, typeName } from '../../recipes/rules/recover.js';
import { encodingOf } from '../../tensor/encoding.js';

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

export function describeSolution(
  solution: Solution,
): Pick<FitResult, 'cost' | 'tensors' | 'curve' | 'presets' | 'recipe'> {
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
