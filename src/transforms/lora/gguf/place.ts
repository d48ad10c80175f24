// Follows a base's tensor map from the modules that an adapter names to the tensors of the base's GGUF.
import { locationOf } from '../../../checkpoint/checkpoint.js';
import type { Match } from '../../../checkpoint/matching.js';
import { shapesIn } from '../../../checkpoint/translate.js';
import { groupBy } from '../../../group-by.js';
import { dropReason } from '../../../models/shared/architecture.js';
import { expertName, type Form, type Rule } from '../../../models/shared/rules.js';
import type { Role } from '../../../tensor/roles.js';
import { stepsBetween } from '../../../tensor/steps.js';
import type { View } from '../../../tensor/view.js';
import { formatShape } from '../../../text/phrases.js';
import { type Adapter, badTensor, type Update } from '../adapter.js';
import { withFusedPlaced } from '../parameters.js';
import { Slots, shapeOf } from '../slots.js';
import type { Base } from './base.js';
import { afterSteps, type Delta, joinedRows, type Product, stacked } from './products.js';

/** What an adapter adds to one tensor of the GGUF. */
export interface Placed {
  readonly name: string;
  readonly role: Role;
  /** Undefined where the change, in GGUF's layout, is no product that llama.cpp could take. */
  readonly product: Product | undefined;
  readonly updates: readonly Update[];
}

/** One rule's share of a tensor of the GGUF, with a delta for each expert if it has any. */
interface Share {
  readonly name: string;
  readonly rule: Rule;
  /** Orders the rules that share a tensor. */
  readonly place: number;
  readonly deltas: readonly Delta[] | undefined;
  readonly updates: readonly Update[];
}

/** Hands out the adapter's updates by the names in the tensor map, and keeps track of those that no rule has taken. */
class Updates {
  readonly unclaimed: Set<Update>;
  readonly #slots: Slots;
  readonly #byName: ReadonlyMap<string, readonly { readonly update: Update }[]>;

  constructor(slots: Slots, updates: readonly Update[]) {
    this.unclaimed = new Set(updates);
    this.#slots = slots;
    const spellings = updates.flatMap((update) => slots.spellings(update.name).map((name) => ({ name, update })));
    this.#byName = groupBy(spellings, ({ name }) => name);
  }

  take(name: string): Update | undefined {
    const [update, twin] = this.#byName.get(this.#slots.bare(name))?.map((each) => each.update) ?? [];
    if (twin) throw badTensor(twin.tensors[0], `changes ${name}, as another does. Keep one adapter in a file.`);
    if (update) this.unclaimed.delete(update);
    return update;
  }
}

/** One for each of the update's pairs of factors, which must make up a weight of this shape. */
function deltasOf(update: Update, shape: readonly number[], isConv1d = false): Delta[] {
  const deltas = update.factors.map((factors) => {
    const sides = [factors.left, factors.right as View];
    const [left, right] = (isConv1d ? sides.toReversed() : sides) as [View, View];
    const product = { left, right, scale: update.arithmetic.scale };
    return { shape: [left.shape[0] ?? 0, right.shape[0] ?? 0], product };
  });
  if (shapeOf(deltas).join() === shape.join()) return deltas;
  const found = `gives a change of shape ${formatShape(shapeOf(deltas))}, but ${update.name} has ${formatShape(shape)}`;
  throw badTensor(update.tensors[0], `${found}. Check that the adapter was trained on this model.`);
}

function expertShare(rule: Rule, to: Form, updates: Updates): Share {
  const [shape = []] = rule.shapes;
  const count = rule.experts ?? 0;
  const names = [...rule.hf.read.filter(({ fused }) => !fused), rule.mlx.written].flatMap((form) => form.names);
  const takeAny = (wanted: readonly string[]): Update | undefined =>
    wanted.map((name) => updates.take(name)).find((update) => update !== undefined);
  const share = { name: to.names[0] as string, rule, place: to.fused?.place ?? 0 };

  const ofStack = takeAny(names.filter((name) => !name.includes('*')));
  if (ofStack) return { ...share, deltas: deltasOf(ofStack, [count, ...shape]), updates: [ofStack] };
  const patterns = names.filter((name) => name.includes('*'));
  const apart = Array.from({ length: count }, (_, expert) => takeAny(patterns.map((name) => expertName(name, expert))));
  const deltas = apart.flatMap((update) => (update ? deltasOf(update, shape) : [{ shape }]));
  return { ...share, deltas, updates: apart.filter((update) => update !== undefined) };
}

function plainShares(rule: Rule, to: Form, { model }: Base, dialect: Adapter['dialect'], updates: Updates): Share[] {
  const shareOf = (name: string): Omit<Share, 'deltas' | 'updates'> => ({
    name,
    rule,
    place: to.merged?.firstRow ?? 0,
  });
  for (const form of rule[dialect].read) {
    const own = form.names.map((name) => updates.take(name));
    const taken = own.filter((update) => update !== undefined);
    if (taken.length === 0) continue;
    const deltas = shapesIn(rule, form).flatMap((shape, place) => {
      const update = own[place];
      const isConv1d = update?.fanInFanOut !== undefined && model.architecture.text.inputsFirst?.test(update.name);
      return update ? deltasOf(update, shape, isConv1d) : [{ shape }];
    });
    const moved = afterSteps(deltas, stepsBetween(form.steps ?? [], to.steps ?? []));
    return to.names.map((name, place) => {
      const delta = moved?.[place];
      return { ...shareOf(name), deltas: delta && [delta], updates: delta && !delta.product ? [] : taken };
    });
  }
  // An unchanged rule takes up rows where it shares a tensor with others.
  if (!to.merged) return [];
  return [{ ...shareOf(to.names[0] as string), deltas: shapesIn(rule, to).map((shape) => ({ shape })), updates: [] }];
}

function productOf(shares: readonly [Share, ...Share[]]): Product | undefined {
  const [{ rule, deltas: first }] = shares;
  if (!first || shares.some(({ deltas }) => !deltas)) return undefined;
  const inOrder = shares.toSorted((a, b) => a.place - b.place);
  const matrices = first.map((_, expert) => joinedRows(inOrder.map(({ deltas }) => deltas?.[expert] as Delta)));
  return (rule.experts ? stacked(matrices) : matrices[0])?.product;
}

/** Also gives the updates of what a GGUF leaves out of the model, such as its vision encoder. */
export function placeUpdates(base: Base, adapter: Adapter): { placed: Placed[]; leftOut: Update[] } {
  const { model, checkpoint } = base;
  const slots = new Slots(checkpoint, adapter.dialect);
  const updates = new Updates(slots, withFusedPlaced(adapter, model.matches, slots).updates);
  const formOf = ({ rule, form }: Match): Form => (model.dialect === 'gguf' ? form : rule.gguf.written);
  const shares = model.matches.flatMap((match) =>
    match.rule.experts
      ? [expertShare(match.rule, formOf(match), updates)]
      : plainShares(match.rule, formOf(match), base, adapter.dialect, updates),
  );
  const leftOut = [...updates.unclaimed];
  const stray = leftOut.find(({ name }) => !dropReason(model.architecture, name));
  if (stray) {
    const found = `is for ${stray.name}, which ${locationOf(checkpoint)} does not have`;
    throw badTensor(stray.tensors[0], `${found}. Check that the adapter was trained on this model.`);
  }

  const placed = [...groupBy(shares, ({ name }) => name)].flatMap(([name, members]): Placed[] => {
    const own = members.flatMap((member) => member.updates);
    return own.length > 0 ? [{ name, role: members[0].rule.role, product: productOf(members), updates: own }] : [];
  });
  return { placed, leftOut };
}
