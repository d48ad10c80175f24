// The solver counts tensors alone. Headers and MLX's config vary a little with the types, so each answer is planned.
import { bytesOf, chooseWithin, type Items, isUpgrade, type Option, upgradesOf } from '../recipes/knapsack.js';

interface Settling<Each extends Option, Model> {
  readonly items: Items<Each>;
  /** A first guess at the bytes that the budget leaves for the items. */
  readonly capacity: number;
  modelOf(chosen: readonly Each[]): Promise<Model>;
  /** What a model really leaves of the budget. */
  roomIn(model: Model): number;
}

interface Settled<Each extends Option, Model> {
  readonly chosen: readonly Each[];
  readonly model: Model;
}

async function firstThatFits<Each extends Option, Model>(
  settling: Settling<Each, Model>,
): Promise<Settled<Each, Model>> {
  const { items, modelOf, roomIn } = settling;
  for (let { capacity } = settling; ; ) {
    const chosen = chooseWithin(items, capacity);
    const model = await modelOf(chosen);
    if (roomIn(model) >= 0 || bytesOf(chosen) > capacity) return { chosen, model };
    capacity = bytesOf(chosen) + roomIn(model);
  }
}

/** Gives the smallest model if none fits. */
export async function settle<Each extends Option, Model>(
  settling: Settling<Each, Model>,
): Promise<Settled<Each, Model>> {
  const { items, modelOf, roomIn } = settling;
  let best = await firstThatFits(settling);
  for (const { item, to } of upgradesOf(items, best.chosen)) {
    const from = best.chosen[item] as Each;
    if (!isUpgrade(from, to) || to.bytes - from.bytes > roomIn(best.model)) continue;
    const chosen = best.chosen.with(item, to);
    const model = await modelOf(chosen);
    if (roomIn(model) >= 0) best = { chosen, model };
  }
  return best;
}
