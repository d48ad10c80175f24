// Spells names as a map's patterns, and finds the one step that does the work of many renames.
import { groupBy } from '../../group-by.js';
import type { Suggestion } from './suggest.js';

/** New names for one family of tensors. */
export interface Renaming {
  readonly pairs: readonly { readonly from: string; readonly to: string }[];
  readonly ambiguous: boolean;
}

const NUMBER_SEGMENT = /(?<=^|\.)\d+(?=\.|$)/g;

export const numbersOf = (name: string): readonly string[] => name.match(NUMBER_SEGMENT) ?? [];

/** The pattern for this text alone. */
export const literal = (text: string): string => text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');

/** The pattern for this name with any numbers, each in a group. */
export function patternOf(name: string): string {
  return name.split(NUMBER_SEGMENT).map(literal).join(String.raw`(\d+)`);
}

export const asNewName = (text: string): string => text.replaceAll('$', () => '$$');

/** The new name that takes its numbers from such groups. */
export function templateOf(name: string): string {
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
export function prefixSteps(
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
