// The two passes: every value of each piece, and then samples of those whose difference has no cause yet.

import { groupBy } from '../../group-by.js';
import { type Cause, causeInSums, localDamage } from './causes.js';
import type { Comparer, Pair } from './compare.js';
import type { Tally } from './compare-task.js';
import { isNumeric, misfitOf, type Piece, pairOf, withoutOnes } from './pieces.js';
import { rearrangementRequests, type Suspect } from './rearranged.js';
import { familyOf, siblingRequests } from './siblings.js';
import { noiseShare, relativeError, type Verdict, verdictOf } from './verdict.js';

export interface Judged {
  readonly verdict: Verdict;
  /** Absent where the values could not be paired. */
  readonly tally?: Tally;
  readonly cause?: Cause;
}

/** Moving even two heads of a matrix gives a larger error, so a fine-tune needs no second pass. */
const LEAST_ERROR_OF_A_MOVE = 0.05;
/** Of a layer's experts, only this many are searched one by one. */
const MOST_SEARCHED_IN_FAMILY = 12;

function hasReversedShape(piece: Piece): boolean {
  const [a, b] = [withoutOnes(piece.a.shape), withoutOnes(piece.b.shape)];
  return a.length === 2 && !a.includes(0) && String(a) === String(b.toReversed()) && isNumeric(piece) && !piece.misfit;
}

function suspectOf(piece: Piece, { verdict, tally, cause }: Judged): Suspect[] {
  if (verdict !== 'different' || !tally || cause) return [];
  const isVector = withoutOnes(piece.a.shape).length < 2;
  return isVector || relativeError(tally) >= LEAST_ERROR_OF_A_MOVE ? [{ piece, noise: noiseShare(tally) }] : [];
}

async function findCauses(comparer: Comparer, judged: ReadonlyMap<Piece, Judged>): Promise<Suspect[]> {
  const suspects = [...judged].flatMap(([piece, each]) => suspectOf(piece, each));
  // With no tally to give their noise, any clear improvement will do.
  const reversed = [...judged].flatMap(([piece, { tally }]) =>
    !tally && hasReversedShape(piece) ? [{ piece, noise: 1 }] : [],
  );
  const families = [...groupBy(suspects, ({ piece }) => familyOf(piece)).values()];
  await comparer.sample([
    ...families.flatMap(siblingRequests),
    ...families
      .flatMap((family) => family.slice(0, MOST_SEARCHED_IN_FAMILY))
      .flatMap((each) => rearrangementRequests(each)),
    ...reversed.flatMap((each) => rearrangementRequests(each, { onlyTransposed: true })),
  ]);
  return [...suspects, ...reversed];
}

export async function judge(
  comparer: Comparer,
  pieces: readonly Piece[],
  tolerance: number | undefined,
): Promise<Map<Piece, Judged>> {
  const judged = new Map<Piece, Judged>(
    pieces.map((piece) => [piece, { verdict: 'different', cause: misfitOf(piece) }]),
  );
  const fitting = pieces.filter((piece) => !judged.get(piece)?.cause);
  const pairs = fitting.map(pairOf);
  for (const [index, tally] of (await comparer.tally(pairs)).entries()) {
    const verdict = verdictOf(tally, (pairs[index] as Pair).noise, tolerance);
    judged.set(fitting[index] as Piece, {
      verdict,
      tally,
      cause: verdict === 'different' ? causeInSums(tally) : undefined,
    });
  }
  const found = new Map((await findCauses(comparer, judged)).map(({ piece, cause }) => [piece, cause]));
  for (const [piece, each] of judged) {
    if (each.verdict !== 'different') continue;
    judged.set(piece, { ...each, cause: found.get(piece) ?? each.cause ?? (each.tally && localDamage(each.tally)) });
  }
  return judged;
}
