// Looks among the different pieces of one layer for those that have changed places.

import { type Cause, isExplained } from './causes.js';
import type { SampleRequest } from './compare.js';
import type { Sampled } from './compare-task.js';
import { allowedIn, distance } from './orders.js';
import { type Piece, pairOf } from './pieces.js';
import type { Suspect } from './rearranged.js';

const OPENING_VALUES = 2048;
/** Up to the first number that is not an expert's. */
const LAYER = /^.*?(?<!experts)\.\d+\.(?=.)/;
const NUMBERS = /\.\d+(?=\.)/g;
const GATE_OR_UP = /(?<=[._])(gate|up|w1|w3|v1)(?=[._])/;

/** Pieces of one layer and one shape. */
export function familyOf({ label, a }: Piece): string {
  return `${LAYER.exec(label)?.[0] ?? ''} ${a.shape}`;
}

const withoutNumbers = (label: string): string => label.replace(NUMBERS, '');
const lastNumber = (label: string): string | undefined => label.match(NUMBERS)?.at(-1)?.slice(1);

/** B's `own` holds A's `source`. */
function swapCause(own: Piece, source: Piece): Cause {
  const [kind, sourceKind] = [withoutNumbers(own.label), withoutNumbers(source.label)];
  if (kind === sourceKind) {
    const explanation = `B's expert ${lastNumber(own.label)} is A's expert ${lastNumber(source.label)}.`;
    return { cause: 'reordered-experts', explanation };
  }
  if (kind.replace(GATE_OR_UP, '') === sourceKind.replace(GATE_OR_UP, ''))
    return { cause: 'swapped-gate-up', explanation: 'Gate and up have changed places.' };
  return {
    cause: 'swapped-weights',
    explanation: `B holds what A has as this layer's ${source.weight.name.replace(LAYER, '')}.`,
  };
}

function findSwaps(openings: ReadonlyMap<Suspect, Sampled>): void {
  for (const [suspect, { a, b }] of openings) {
    const error = distance(a, b);
    let nearest = { source: suspect, residual: error };
    for (const [source, opening] of openings) {
      const residual = distance(opening.a, b, Math.min(nearest.residual, error / 2));
      if (residual < Math.min(nearest.residual, error / 2)) nearest = { source, residual };
    }
    if (isExplained(nearest.residual, error, allowedIn(b, suspect.noise)))
      suspect.cause ??= swapCause(suspect.piece, nearest.source.piece);
  }
}

/** Asks for the first values of each member. Once all have come, it sets the causes that it finds. */
export function siblingRequests(family: readonly Suspect[]): SampleRequest[] {
  if (family.length < 2) return [];
  const openings = new Map<Suspect, Sampled>();
  return family.map((suspect) => {
    const pair = pairOf(suspect.piece);
    const count = Math.min(pair.count, OPENING_VALUES);
    const receive = (opening: Sampled): void => {
      if (openings.set(suspect, opening).size < family.length) return;
      findSwaps(openings);
      openings.clear();
    };
    return { pair, count, columns: count, width: count, receive };
  });
}
