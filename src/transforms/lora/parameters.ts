// PEFT's LoRA on the tensors in which transformers 5 holds all of a layer's experts (`target_parameters`). The saved
// names tell only the module. Which of its tensors a pair is for, and which way round, has to be told from the shapes.
import type { Match } from '../../checkpoint/matching.js';
import { groupBy } from '../../group-by.js';
import { expertName, type FusedExperts } from '../../models/shared/rules.js';
import { valueCount } from '../../tensor/encoding.js';
import { gather } from '../../tensor/gathered.js';
import { applySteps, sliceOf } from '../../tensor/rearrange.js';
import { type View, viewOf } from '../../tensor/view.js';
import { formatShape } from '../../text/phrases.js';
import { type Adapter, badTensor, type Factors, type FusedUpdate, type Update } from './adapter.js';
import type { Slots } from './slots.js';

interface Member {
  readonly match: Match;
  readonly fused: FusedExperts;
}

/** A tensor of fused experts, as transformers holds it. */
interface Parameter {
  /** Within its module. */
  readonly name: string;
  /** One for each matrix that an expert has in it. */
  readonly members: readonly Member[];
  readonly experts: number;
  readonly outputs: number;
  readonly inputs: number;
}

/** By their modules' bare names. */
function parametersOf(matches: readonly Match[], slots: Slots): Map<string, Parameter[]> {
  const members = matches.flatMap((match) =>
    match.rule.hf.read.flatMap(({ names: [name = ''], fused }) =>
      fused && match.rule.shapes[0]?.length === 2 ? [{ name: slots.bare(name), match, fused }] : [],
    ),
  );
  const all = [...groupBy(members, ({ name }) => name)].map(([name, alike]) => {
    const [{ match, fused }] = alike;
    const [rows = 0, inputs = 0] = match.rule.shapes[0] ?? [];
    const dot = name.lastIndexOf('.');
    return {
      module: name.slice(0, dot),
      name: name.slice(dot + 1),
      // A rule may read it transposed too, which is all one here.
      members: alike.filter((member, place) => member.match !== alike[place - 1]?.match),
      experts: match.rule.experts ?? 0,
      outputs: rows * fused.matrices,
      inputs,
    };
  });
  return groupBy(all, ({ module }) => module);
}

/** A is [experts × rank, one side], and B is [the other side, rank × experts]. */
function fits({ tensors: [a, b], scaling }: FusedUpdate, parameter: Parameter, takesInputs: boolean): boolean {
  const { name, experts, outputs, inputs } = parameter;
  const width = experts * scaling(name).rank;
  const [inA, inB] = takesInputs ? [inputs, outputs] : [outputs, inputs];
  return a.shape.join() === [width, inA].join() && b.shape.join() === [inB, width].join();
}

/** Every `step`-th of a factor's rows from `first` on, as [count, rank] for each expert. */
type RowPicker = (count: number, first?: number, step?: number) => View[];

function pickersOf({ tensors: [a, b] }: FusedUpdate, experts: number): [a: RowPicker, b: RowPicker] {
  const [width = 0, length = 0] = a.shape;
  const rank = width / experts;
  const slices = (stack: View): View[] => {
    const shape = stack.shape.slice(1);
    return Array.from({ length: experts }, (_, expert) => sliceOf(stack, expert * valueCount(shape), shape));
  };
  const ofA: RowPicker = (count, first = 0, step = 1) => {
    const shape = [experts, rank, count];
    const picked = gather(viewOf(a), { shape, strides: [rank * length, length, step], start: first });
    return slices({ ...picked, shape }).map((view) => applySteps(view, [{ kind: 'transpose' }]));
  };
  const ofB: RowPicker = (count, first = 0, step = 1) => {
    const shape = [experts, count, rank];
    return slices({
      ...gather(viewOf(b), { shape, strides: [1, step * width, experts], start: first * width }),
      shape,
    });
  };
  return [ofA, ofB];
}

function updatesOf(update: FusedUpdate, parameter: Parameter, takesInputs: boolean, takesWhole: boolean): Update[] {
  const pickers = pickersOf(update, parameter.experts);
  const [ofInputs, ofOutputs] = takesInputs ? pickers : [pickers[1], pickers[0]];
  const rights = ofInputs(parameter.inputs);
  const paired = (lefts: readonly View[]): Factors[] => lefts.map((left, expert) => ({ left, right: rights[expert] }));
  const arithmetic = { scale: update.scaling(parameter.name).scale, scaled: 'product', roundsProduct: true } as const;
  const common = { tensors: update.tensors, keepsTie: true, arithmetic };

  // A base that stores the tensor as transformers holds it takes the change whole.
  const { form, weights } = (parameter.members[0] as Member).match;
  if (takesWhole && form.fused && form.fused.matrices > 1 && !form.fused.isFlat) {
    const factors = paired(ofOutputs(parameter.outputs));
    const asStored = form.fused.isTransposed
      ? factors.map(({ left, right }) => ({ left: right as View, right: left }))
      : factors;
    return [{ ...common, name: weights[0]?.name as string, factors: asStored }];
  }
  return parameter.members.flatMap(({ match: { rule }, fused: { place, matrices, alternates } }): Update[] => {
    const rows = parameter.outputs / matrices;
    const factors = paired(alternates ? ofOutputs(rows, place, matrices) : ofOutputs(rows, place * rows));
    const name = rule.mlx.written.names[0] as string;
    if (!name.includes('*')) return [{ ...common, name, factors }];
    return factors.map((pair, expert) => ({ ...common, name: expertName(name, expert), factors: [pair] }));
  });
}

/**
 * Whether A is on the side of the inputs. Before 0.19, PEFT put it on a tensor's first axis, which is the outputs' unless
 * the experts are stored transposed. The shapes tell, unless every tensor is square or has a mirror image beside it.
 */
function settleSide(fused: readonly FusedUpdate[], parametersFor: (update: FusedUpdate) => Parameter[]): boolean {
  const [first] = fused as [FusedUpdate];
  const misfitUnder = (takesInputs: boolean): FusedUpdate | undefined =>
    fused.find((update) => parametersFor(update).filter((each) => fits(update, each, takesInputs)).length !== 1);
  const [misfit, otherMisfit] = [misfitUnder(true), misfitUnder(false)];
  if (misfit && otherMisfit) {
    const [a, b] = misfit.tensors;
    const found = `has shape ${formatShape(a.shape)} beside ${formatShape(b.shape)}, which fits no one tensor of experts in ${misfit.name}`;
    throw badTensor(a, `${found}. Check that the adapter was trained on this model.`);
  }
  if (misfit || otherMisfit) return !misfit;
  const isTransposed = parametersFor(first)[0]?.members[0]?.fused.isTransposed ?? false;
  if (!isTransposed || !first.followsLinear) return isTransposed || first.followsLinear;
  const found = 'is for square experts, and PEFT may have saved it either way round';
  throw badTensor(first.tensors[0], `${found}. Merge the adapter with PEFT, and convert the result.`);
}

/** Gives the adapter with those pairs as updates like any other. With `takesWhole`, one for a stored tensor is not split. */
export function withFusedPlaced(
  adapter: Adapter,
  matches: readonly Match[],
  slots: Slots,
  takesWhole = false,
): Adapter {
  const { fused, updates } = adapter;
  if (fused.length === 0) return adapter;
  const parameters = parametersOf(matches, slots);
  const parametersFor = ({ name }: FusedUpdate): Parameter[] =>
    slots.spellings(name).flatMap((each) => parameters.get(each) ?? []);
  const takesInputs = settleSide(fused, parametersFor);
  const placed = fused.flatMap((update) => {
    const parameter = parametersFor(update).find((each) => fits(update, each, takesInputs)) as Parameter;
    return updatesOf(update, parameter, takesInputs, takesWhole);
  });
  return { ...adapter, fused: [], updates: [...updates, ...placed] };
}
