// The steps that make one tensor of several: concatenate and stack.
import { groupBy } from '../../group-by.js';
import { applyStep, type Shaped } from '../../tensor/rearrange.js';
import { sortNaturally } from '../../text/order.js';
import type { MapStep } from './parse.js';
import type { Template } from './patterns.js';
import { axisOf, derived, describe, type MappedTensor, type Matched, renamed } from './tensor.js';

type JoinStep = MapStep<'concatenate' | 'stack'>;

const NUMBER = /(\d+)/;

/** Says how far one number grows from a name to the next, if they differ in nothing else. */
function numberStep(before: string, after: string): number | undefined {
  const [old, next] = [before.split(NUMBER), after.split(NUMBER)];
  const [place, another] = [...old.keys()].filter((index) => old[index] !== next[index]);
  if (old.length !== next.length || place === undefined || place % 2 === 0 || another !== undefined) return undefined;
  return Number(next[place]) - Number(old[place]);
}

/** The alphabet would put k before q, so only a count can order what one pattern matches. */
function inCountingOrder(matches: readonly Matched[], name: string, step: JoinStep): MappedTensor[] {
  const tensors = sortNaturally(matches, ({ tensor }) => tensor.name).map(({ tensor }) => tensor);
  for (const [index, { name: after }] of tensors.slice(1).entries()) {
    const before = (tensors[index] as MappedTensor).name;
    const growth = numberStep(before, after);
    if (growth === undefined) {
      const remedy = 'List a pattern for each in order, or keep what tells them apart in the new name.';
      throw step.fault(`${before} and ${after} both go into ${name}, and no number says which is first. ${remedy}`);
    }
    if (growth !== 1) throw step.fault(`${name} would have a gap: ${after} comes next after ${before}.`);
  }
  return tensors;
}

function membersOf(matches: readonly [Matched, ...Matched[]], name: string, step: JoinStep): MappedTensor[] {
  const byPattern = groupBy(matches, ({ pattern }) => String(pattern));
  return step.patterns.flatMap(({ text }, index) => {
    const own = byPattern.get(String(index));
    if (own) return inCountingOrder(own, name, step);
    throw step.fault(`${name} gets ${matches[0].tensor.name}, but nothing from the pattern ${text}.`, step.kind, index);
  });
}

function checkFit(first: MappedTensor, other: MappedTensor, axis: number, step: JoinStep): void {
  const isStack = step.kind === 'stack';
  const fixed = ({ view }: MappedTensor): string =>
    view.shape.map((size, at) => (at === axis && !isStack ? '*' : size)).join();
  if (fixed(first) !== fixed(other)) {
    const rule = isStack ? 'Stacked tensors have one shape.' : `Their shapes may differ only along axis ${axis}.`;
    throw step.fault(`${describe(first)} and ${describe(other)} do not fit together. ${rule}`);
  }
  if (first.view.dtype !== other.view.dtype) {
    const found = `${first.name} is ${first.view.dtype}, but ${other.name} is ${other.view.dtype}.`;
    throw step.fault(`${found} Give them one type with a cast step before this one.`);
  }
}

function joinedTensor(members: readonly MappedTensor[], name: string, step: JoinStep): MappedTensor {
  const first = members[0] as MappedTensor;
  const isStack = step.kind === 'stack';
  if (!isStack && members.length === 1) {
    throw step.fault(`only ${first.name} goes into ${name}. Tensors are joined where they get the same name.`, 'to');
  }
  const axis = axisOf(step.written.axis ?? 0, first.view.shape.length + (isStack ? 1 : 0), first, step);
  for (const member of members) checkFit(first, member, axis, step);
  const views = members.map(({ view }) => view);
  const sizes = views.map(({ shape }) => shape[axis] as number);
  const [whole] = applyStep(views, isStack ? { kind: 'stack', axis } : { kind: 'concatenate', axis, sizes });
  return renamed(derived(members, whole as Shaped, step), name, step);
}

/** What takes each matched tensor's place: for the first of a group the whole, and for the others nothing. */
export function joined(matches: readonly Matched[], step: JoinStep): Map<MappedTensor, MappedTensor[]> {
  const results = new Map<MappedTensor, MappedTensor[]>(matches.map(({ tensor }) => [tensor, []]));
  for (const [name, group] of groupBy(matches, ({ captures }) => (step.names[0] as Template).fill(captures))) {
    results.set(group[0].tensor, [joinedTensor(membersOf(group, name, step), name, step)]);
  }
  return results;
}
