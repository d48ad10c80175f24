// The multiple-choice knapsack: one option of each item, for the least cost within a number of bytes.
// Rounding down the linear relaxation gives a first answer. Dynamic programming over an expanding core, after Pisinger,
// then improves it. A state of that search is the first answer with some items changed, and it may be over the
// capacity for as long as shrinking later items could pay for that.

export interface Option {
  readonly bytes: number;
  readonly cost: number;
}

/** Each has at least one option. */
export type Items<Each extends Option> = readonly (readonly Each[])[];

export const bytesOf = (options: readonly Option[]): number => options.reduce((sum, { bytes }) => sum + bytes, 0);
export const costOf = (options: readonly Option[]): number => options.reduce((sum, { cost }) => sum + cost, 0);

/** Smallest first, each cheaper than the one before. */
function undominated<Each extends Option>(options: readonly Each[]): Each[] {
  const kept: Each[] = [];
  for (const option of options.toSorted((a, b) => a.bytes - b.bytes || a.cost - b.cost)) {
    if (option.cost < (kept.at(-1)?.cost ?? Infinity)) kept.push(option);
  }
  return kept;
}

/** Its bytes and cost count from the first answer's, as a state's do. */
interface Move extends Option {
  readonly item: number;
  readonly option: number;
}

interface State extends Option {
  readonly move?: Move;
  readonly before?: State;
}

/** The most that a byte more can save, and the least that a byte less must cost. */
interface Rates {
  readonly up: number;
  readonly down: number;
}

interface CoreItem extends Rates {
  readonly moves: readonly Move[];
}

/** The search is exact unless it meets one of these. They count work, so that the answer does not depend on the machine. */
const MAX_STATES = 2000;
const MAX_STATES_IN_ALL = 400_000;

function coreItem(options: readonly Option[], from: Option, item: number): CoreItem {
  const moves = options
    .map(({ bytes, cost }, option) => ({ item, option, bytes: bytes - from.bytes, cost: cost - from.cost }))
    .filter(({ bytes }) => bytes !== 0);
  const ratesWhere = (sign: number): number[] =>
    moves.filter(({ bytes }) => Math.sign(bytes) === sign).map(({ bytes, cost }) => -cost / bytes);
  return { moves, up: Math.max(0, ...ratesWhere(1)), down: Math.min(...ratesWhere(-1)) };
}

/** For each item, the rates that those after it offer. */
function ratesAfter(core: readonly CoreItem[]): Rates[] {
  let rates: Rates = { up: 0, down: Infinity };
  const reversed = core.toReversed().map(({ up, down }) => {
    const after = rates;
    rates = { up: Math.max(up, after.up), down: Math.min(down, after.down) };
    return after;
  });
  return reversed.reverse();
}

/** The least cost that a state with `room` bytes to spare could still reach. */
function boundOf(cost: number, room: number, { up, down }: Rates): number {
  return cost - room * (room >= 0 ? up : down);
}

function bestState(core: readonly CoreItem[], room: number): State {
  let best: State = { bytes: 0, cost: 0 };
  let states = [best];
  let made = 0;
  for (const [index, rates] of ratesAfter(core).entries()) {
    const grown = [...states];
    for (const move of (core[index] as CoreItem).moves) {
      for (const before of states) {
        const bytes = before.bytes + move.bytes;
        const cost = before.cost + move.cost;
        if (boundOf(cost, room - bytes, rates) >= best.cost) continue;
        const state = { bytes, cost, move, before };
        if (bytes <= room && cost < best.cost) best = state;
        grown.push(state);
      }
    }
    made += grown.length;
    const bound = ({ bytes, cost }: State): number => boundOf(cost, room - bytes, rates);
    states = undominated(grown.filter((state) => bound(state) < best.cost));
    if (states.length > MAX_STATES) states = states.sort((a, b) => bound(a) - bound(b)).slice(0, MAX_STATES);
    if (states.length === 0 || made > MAX_STATES_IN_ALL) break;
  }
  return best;
}

/**
 * `items` have no dominated option. `first` leaves `room` bytes, and lies on every item's hull where the gain for each
 * byte passes `margin`.
 */
function improve<Each extends Option>(items: Items<Each>, first: Each[], room: number, margin: number): Each[] {
  const nearness = ({ up, down }: Rates): number => Math.max(up / margin, margin / down);
  const core = items
    .map((options, item) => coreItem(options, first[item] as Each, item))
    .sort((a, b) => nearness(b) - nearness(a));
  const chosen = [...first];
  for (let state: State | undefined = bestState(core, room); state?.move; state = state.before) {
    const { item, option } = state.move;
    chosen[item] = items[item]?.[option] as Each;
  }
  return chosen;
}

/** A change of one item's option, with the bytes that it adds and the cost that it saves. */
interface Upgrade<Each extends Option> {
  readonly item: number;
  readonly to: Each;
  readonly bytes: number;
  readonly gain: number;
}

function upgrade<Each extends Option>(item: number, from: Each, to: Each): Upgrade<Each> {
  return { item, to, bytes: to.bytes - from.bytes, gain: from.cost - to.cost };
}

const rateOf = ({ gain, bytes }: Upgrade<Option>): number => gain / bytes;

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
