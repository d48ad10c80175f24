// Guesses, from names and shapes, the map steps that would mend an audit's faults.

import { distance } from 'fastest-levenshtein';
import { groupBy } from '../../group-by.js';
import type { TensorInfo } from '../../tensor/weight.js';
import { sortNaturally } from '../../text/order.js';

/** The tensors that a source should become, by name. */
export type Expected = ReadonlyMap<string, TensorInfo>;

export interface Suggestion {
  /** As a map would have it. */
  readonly step: Readonly<Record<string, string | readonly number[]>>;
  /** How many tensors it is for. */
  readonly tensors: number;
  /** Whether other names had shapes that fit as well, so that spelling alone decided. */
  readonly ambiguous: boolean;
}

// Spells names as a map's patterns, and finds the one step that does the work of many renames.

/** New names for one family of tensors. */
interface Renaming {
  readonly pairs: readonly { readonly from: string; readonly to: string }[];
  readonly ambiguous: boolean;
}

const NUMBER_SEGMENT = /(?<=^|\.)\d+(?=\.|$)/g;

const numbersOf = (name: string): readonly string[] => name.match(NUMBER_SEGMENT) ?? [];

/** The pattern for this text alone. */
const literal = (text: string): string => text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');

/** The pattern for this name with any numbers, each in a group. */
function patternOf(name: string): string {
  return name.split(NUMBER_SEGMENT).map(literal).join(String.raw`(\d+)`);
}

const asNewName = (text: string): string => text.replaceAll('$', () => '$$');

/** The new name that takes its numbers from such groups. */
function templateOf(name: string): string {
  let group = 0;
  return asNewName(name).replace(NUMBER_SEGMENT, () => `$${++group}`);
}

/** What is left of two names without the segments in which they end alike. */
function differingStarts({ pairs: [first] }: Renaming): [from: string, to: string] {
  const [from = [], to = []] = [first?.from.split('.'), first?.to.split('.')];
  while (from.length > 0 && from.at(-1) === to.at(-1)) {
    from.pop();
    to.pop();
  }
  const asStart = (segments: readonly string[]): string => segments.map((segment) => `${segment}.`).join('');
  return [asStart(from), asStart(to)];
}

/** Steps that change how names begin, each for several families. They must come after the `others`. */
function prefixSteps(
  renamings: readonly Renaming[],
  rightNames: readonly string[],
): { steps: Suggestion[]; others: Renaming[] } {
  const steps: Suggestion[] = [];
  const covered = new Set<Renaming>();
  for (const group of groupBy(renamings, (renaming) => differingStarts(renaming).join('\n')).values()) {
    if (group.length < 2) continue;
    const [old, next] = differingStarts(group[0]);
    const members = new Set(group);
    const pairs = group.flatMap((renaming) => renaming.pairs);
    const outside = renamings.filter((renaming) => !members.has(renaming)).flatMap((renaming) => renaming.pairs);
    const mustStay = [...rightNames, ...outside.flatMap(({ from, to }) => [from, to])];
    const mendsAll = pairs.every(({ from, to }) => from.startsWith(old) && to === next + from.slice(old.length));
    if (!mendsAll || mustStay.some((name) => name.startsWith(old))) continue;
    const step: Suggestion['step'] =
      old === '' ? { prefix: next } : { rename: `${literal(old)}(.*)`, to: `${asNewName(next)}$1` };
    steps.push({ step, tensors: pairs.length, ambiguous: false });
    for (const renaming of group) covered.add(renaming);
  }
  return { steps, others: renamings.filter((renaming) => !covered.has(renaming)) };
}

// Pairs stray names with missing ones.

/** Tensors whose names differ only in their numbers, in order. */
type Family = readonly [TensorInfo, ...TensorInfo[]];

/** Comparing names is the slow part. Past this many pairs of one shape, only names that end alike are paired. */
const MOST_COMPARISONS = 250_000;

function familiesOf(tensors: readonly TensorInfo[]): Family[] {
  const inOrder = sortNaturally(tensors, ({ name }) => name);
  return [...groupBy(inOrder, ({ name }) => patternOf(name)).values()];
}

/** Equal for families that a rename and a transpose could make into each other. */
function signatureOf(family: Family): string {
  return family.map(({ name, shape }) => `${numbersOf(name)} ${shape.toSorted((a, b) => a - b)}`).join(';');
}

/** Pairs the closest names first. */
function paired(strays: readonly Family[], wanted: readonly Family[]): Renaming[] {
  const endOf = ([{ name }]: Family): string => name.split('.').slice(-2).join('.');
  const byEnd = strays.length * wanted.length > MOST_COMPARISONS ? groupBy(wanted, endOf) : undefined;
  const candidates = strays.flatMap((from) => {
    const others = byEnd ? (byEnd.get(endOf(from)) ?? []).slice(0, MOST_COMPARISONS / strays.length) : wanted;
    return others.map((to) => ({ from, to, edits: distance(from[0].name.slice(-200), to[0].name.slice(-200)) }));
  });
  const taken = new Set<Family>();
  const renamings: Renaming[] = [];
  for (const { from, to } of candidates.sort((a, b) => a.edits - b.edits)) {
    if (taken.has(from) || taken.has(to)) continue;
    taken.add(from).add(to);
    const pairs = from.map(({ name }, index) => ({ from: name, to: (to[index] as TensorInfo).name }));
    renamings.push({ pairs, ambiguous: strays.length > 1 || wanted.length > 1 });
  }
  return renamings;
}

function renamingsOf(tensors: readonly TensorInfo[], expected: Expected): Renaming[] {
  const names = new Set(tensors.map(({ name }) => name));
  const strays = groupBy(familiesOf(tensors.filter(({ name }) => !expected.has(name))), signatureOf);
  const wanted = groupBy(familiesOf([...expected.values()].filter(({ name }) => !names.has(name))), signatureOf);
  return [...strays].flatMap(([signature, families]) => paired(families, wanted.get(signature) ?? []));
}

/** One step for a family, unless its pattern would also catch a name that is right. */
function renameSteps({ pairs, ambiguous }: Renaming, rightPatterns: ReadonlySet<string>): Suggestion[] {
  const [first] = pairs;
  if (first && pairs.length > 1 && !rightPatterns.has(patternOf(first.from))) {
    return [{ step: { rename: patternOf(first.from), to: templateOf(first.to) }, tensors: pairs.length, ambiguous }];
  }
  return pairs.map(({ from, to }) => ({ step: { rename: literal(from), to: asNewName(to) }, tensors: 1, ambiguous }));
}

/** The order of axes that turns one shape into another. Axes of equal length keep their order. */
function axesBetween(shape: readonly number[], wanted: readonly number[]): number[] | undefined {
  const axes: number[] = [];
  for (const size of wanted) axes.push(shape.findIndex((each, axis) => each === size && !axes.includes(axis)));
  return shape.length === wanted.length && !axes.includes(-1) && shape.join() !== wanted.join() ? axes : undefined;
}

function transposeSteps(tensors: readonly TensorInfo[], expected: Expected): Suggestion[] {
  const axesOf = ({ name, shape }: TensorInfo): number[] | undefined =>
    axesBetween(shape, expected.get(name)?.shape ?? shape);
  function suggestion(pattern: string, members: Family): Suggestion[] {
    const axes = axesOf(members[0]);
    if (!axes) return [];
    const step = { transpose: pattern, ...(axes.length > 2 && { axes }) };
    return [{ step, tensors: members.length, ambiguous: false }];
  }
  return familiesOf(tensors).flatMap((family) => {
    const areAlike = family.length > 1 && new Set(family.map((tensor) => String(axesOf(tensor)))).size === 1;
    if (areAlike) return suggestion(patternOf(family[0].name), family);
    return family.flatMap((tensor) => suggestion(literal(tensor.name), [tensor]));
  });
}

/** The steps go at the end of the map that gave `tensors`, in this order. */
export function suggestSteps(tensors: readonly TensorInfo[], expected: Expected): Suggestion[] {
  const renamings = renamingsOf(tensors, expected);
  const rightNames = tensors.map(({ name }) => name).filter((name) => expected.has(name));
  const { steps, others } = prefixSteps(renamings, rightNames);
  const rightPatterns = new Set([...expected.keys()].map(patternOf));
  const newNames = new Map(renamings.flatMap(({ pairs }) => pairs.map(({ from, to }) => [from, to])));
  const renamed = tensors.map((tensor) => ({ ...tensor, name: newNames.get(tensor.name) ?? tensor.name }));
  return [
    ...others.flatMap((renaming) => renameSteps(renaming, rightPatterns)),
    ...steps,
    ...transposeSteps(renamed, expected),
  ];
}
