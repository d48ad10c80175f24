// Dynamic programming over an expanding core, after Pisinger. A state is a whole choice: the first answer with some
// items changed. It may be over the capacity for as long as shrinking later items could pay for that.

interface Point {
  readonly bytes: number;
  readonly cost: number;
}

/** Its bytes and cost count from the first answer's, as a state's do. */
interface Move extends Point {
  readonly item: number;
  readonly option: number;
}

interface State extends Point {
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

function coreItem(options: readonly Point[], from: Point, item: number): CoreItem {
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

/** Smallest first, each cheaper than the one before. */
function frontOf(states: State[]): State[] {
  let least = Infinity;
  return states
    .sort((a, b) => a.bytes - b.bytes || a.cost - b.cost)
    .filter(({ cost }) => {
      const isCheaper = cost < least;
      least = Math.min(least, cost);
      return isCheaper;
    });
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
    states = frontOf(grown.filter((state) => bound(state) < best.cost));
    if (states.length > MAX_STATES) states = states.sort((a, b) => bound(a) - bound(b)).slice(0, MAX_STATES);
    if (states.length === 0 || made > MAX_STATES_IN_ALL) break;
  }
  return best;
}

/**
 * `items` have no dominated option. `first` leaves `room` bytes, and lies on every item's hull where the gain for each
 * byte passes `margin`.
 */
export function improve<Each extends Point>(
  items: readonly (readonly Each[])[],
  first: readonly Each[],
  room: number,
  margin: number,
): Each[] {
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
