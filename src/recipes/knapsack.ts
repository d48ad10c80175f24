// The multiple-choice knapsack: one option of each item, for the least cost within a number of bytes.
// Rounding down the linear relaxation gives a first answer. A search over the items nearest its margin then improves it.
import { improve } from './knapsack-search.js';

export interface Option {
  readonly bytes: number;
  readonly cost: number;
}

/** Each has at least one option. */
export type Items<Each extends Option> = readonly (readonly Each[])[];

/** A change of one item's option, with the bytes that it adds and the cost that it saves. */
interface Upgrade<Each extends Option> {
  readonly item: number;
  readonly to: Each;
  readonly bytes: number;
  readonly gain: number;
}

export const bytesOf = (options: readonly Option[]): number => options.reduce((sum, { bytes }) => sum + bytes, 0);
export const costOf = (options: readonly Option[]): number => options.reduce((sum, { cost }) => sum + cost, 0);

function upgrade<Each extends Option>(item: number, from: Each, to: Each): Upgrade<Each> {
  return { item, to, bytes: to.bytes - from.bytes, gain: from.cost - to.cost };
}

const rateOf = ({ gain, bytes }: Upgrade<Option>): number => gain / bytes;

/** Smallest first, each cheaper than the one before. */
function undominated<Each extends Option>(options: readonly Each[]): Each[] {
  const kept: Each[] = [];
  for (const option of options.toSorted((a, b) => a.bytes - b.bytes || a.cost - b.cost)) {
    if (option.cost < (kept.at(-1)?.cost ?? Infinity)) kept.push(option);
  }
  return kept;
}

/** The steps along an item's lower convex hull, whose rates fall. */
function hullSteps<Each extends Option>([smallest, ...others]: readonly Each[], item: number): Upgrade<Each>[] {
  const steps: Upgrade<Each>[] = [];
  const stepTo = (option: Each): Upgrade<Each> => upgrade(item, steps.at(-1)?.to ?? (smallest as Each), option);
  for (const option of others) {
    while (steps.length > 0 && rateOf(stepTo(option)) > rateOf(steps.at(-1) as Upgrade<Each>)) steps.pop();
    steps.push(stepTo(option));
  }
  return steps;
}

/** From the smallest choice, the steps that save most for each byte first. Each choice on the way is the best of its size. */
export function bestSteps<Each extends Option>(items: Items<Each>): { smallest: Each[]; steps: Upgrade<Each>[] } {
  const useful = items.map(undominated);
  return {
    smallest: useful.map(([first]) => first as Each),
    steps: useful.flatMap(hullSteps).sort((a, b) => rateOf(b) - rateOf(a)),
  };
}

export const isUpgrade = (from: Option, to: Option): boolean => to.bytes > from.bytes && to.cost <= from.cost;

/** Every option that is larger than the chosen one and no worse: the greatest gains first, and then the largest. */
export function upgradesOf<Each extends Option>(items: Items<Each>, chosen: readonly Each[]): Upgrade<Each>[] {
  const upgrades = chosen.flatMap((from, item) =>
    (items[item] ?? []).filter((to) => isUpgrade(from, to)).map((to) => upgrade(item, from, to)),
  );
  return upgrades.sort((a, b) => b.gain - a.gain || b.bytes - a.bytes);
}

/** One pass is enough, since what does not fit once never does. */
function filled<Each extends Option>(items: Items<Each>, start: readonly Each[], capacity: number): Each[] {
  const chosen = [...start];
  let room = capacity - bytesOf(chosen);
  for (const { item, to } of upgradesOf(items, start)) {
    const from = chosen[item] as Each;
    if (!isUpgrade(from, to) || to.bytes - from.bytes > room) continue;
    room -= to.bytes - from.bytes;
    chosen[item] = to;
  }
  return chosen;
}

/** An option for each item, after which no upgrade fits. If not even the smallest choice fits, it gives that. */
export function chooseWithin<Each extends Option>(items: Items<Each>, capacity: number): Each[] {
  const { smallest: chosen, steps } = bestSteps(items);
  let room = capacity - bytesOf(chosen);
  if (room < 0) return chosen;
  for (const step of steps) {
    if (step.bytes > room) return filled(items, improve(items.map(undominated), chosen, room, rateOf(step)), capacity);
    room -= step.bytes;
    chosen[step.item] = step.to;
  }
  return filled(items, chosen, capacity);
}
