// Decides whether a weight that only one checkpoint stores is left out of the other by design.

import { MTP_TENSOR } from '../../models/shared/mlx.js';
import { roleOf } from '../../tensor/roles.js';
import { constantView, viewOf } from '../../tensor/view.js';
import type { Weight } from '../../tensor/weight.js';
import { namedPiece } from './align.js';
import type { Side } from './compare.js';
import type { Piece } from './pieces.js';
import { type Compared, isGguf, isThroughGguf } from './sides.js';

export interface Unpaired {
  readonly weight: Weight;
  /** Why the other checkpoint need not store it. */
  readonly leftOut?: string;
  /** Set where the reason holds only if the weight equals something else that the other has. */
  readonly proof?: Piece;
}

const MTP = 'multi-token prediction, which only some runtimes use';
const VISION = 'the vision encoder, which a text model does not need';
const TIED = 'the head is tied to the embedding';

function tableWeight({ model }: Compared, role: 'head' | 'embedding'): Weight | undefined {
  return model?.matches.find(({ rule }) => rule.hf === model.architecture[role])?.weights[0];
}

/** By weight, the part that a dialect or a runtime may do without. */
function optionalParts({ checkpoint, model }: Compared): Map<Weight, string> {
  const parts = new Map<Weight, string>();
  for (const weight of checkpoint.weights.values()) {
    const { name } = weight;
    const dropped = model?.architecture.drops.find(({ pattern }) => pattern.test(name))?.reason;
    const part = roleOf(name) === 'vision' ? VISION : MTP_TENSOR.test(name) ? MTP : dropped;
    if (part) parts.set(weight, part);
  }
  for (const { rule, weights } of model?.matches ?? []) {
    if (MTP_TENSOR.test(rule.hf)) for (const weight of weights) parts.set(weight, MTP);
  }
  return parts;
}

/** Whatever the config says: transformers runs a stored head that differs from the embedding. */
function loneHead(weight: Weight, other: Compared, side: Side): Unpaired {
  const embedding = tableWeight(other, 'embedding');
  if (!embedding) return { weight };
  return { weight, leftOut: TIED, proof: side === 'a' ? namedPiece(weight, embedding) : namedPiece(embedding, weight) };
}

/** `weights` are `owner`'s, which is on this `side`. */
export function explainUnpaired(weights: readonly Weight[], owner: Compared, other: Compared, side: Side): Unpaired[] {
  const parts = optionalParts(owner);
  const partsOfOther = new Set(optionalParts(other).values());
  const constants = other.constants();
  const head = tableWeight(owner, 'head');
  const dialects = new Set([owner.checkpoint.dialect, other.checkpoint.dialect]);
  const isConverted = weights.length > 0 && (dialects.size > 1 || isThroughGguf(owner, other));
  const dropped = new Map(isConverted ? owner.dropped().map(({ name, reason }) => [name, reason]) : []);

  return weights.map((weight): Unpaired => {
    if (weight === head) return loneHead(weight, other, side);
    const part = parts.get(weight) ?? dropped.get(weight.name);
    // A part is left out whole or not at all, though across dialects the names of some cannot be paired.
    const isIncomplete = part !== undefined && partsOfOther.has(part) && (dialects.size === 1 || part === MTP);
    // Between two GGUFs, no config can stand in for a tensor.
    const isNeeded = isGguf(owner) && isGguf(other) && part !== MTP && part !== VISION;
    if (part === undefined || isIncomplete || isNeeded) return { weight };
    const constant = constants.find(({ name }) => name === weight.name);
    if (!constant) return { weight, leftOut: part };
    const [stored, computed] = [viewOf(weight), constantView(constant.values)];
    const views = side === 'a' ? { a: stored, b: computed } : { a: computed, b: stored };
    return {
      weight,
      leftOut: part,
      proof: { weight, counterpart: undefined, label: weight.name, ...views, arithmetic: 'exponential' },
    };
  });
}
