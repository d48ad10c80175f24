// Judges the pieces in two passes: every value of each, and then samples of those whose difference has no cause yet.
// The samples show a transpose, permuted heads, or pieces of one layer that have changed places.
import { groupBy } from '../../group-by.js';
import { counted } from '../../text/phrases.js';
import type { Comparer, Pair, SampleRequest } from './compare.js';
import type { Sampled } from './compare-worker.js';
import {
  allowedIn,
  columnStrip,
  distance,
  findInterleaving,
  findReordering,
  isTransposed,
  type Strip,
} from './orders.js';
import { isNumeric, misfitOf, type Piece, pairOf, withoutOnes } from './pairing.js';
import type { Tally } from './tally.js';
import {
  type Cause,
  causeInSums,
  isExplained,
  localDamage,
  noiseShare,
  relativeError,
  type Verdict,
  verdictOf,
} from './verdict.js';

export interface Judged {
  readonly verdict: Verdict;
  /** Absent where the values could not be paired. */
  readonly tally?: Tally;
  readonly cause?: Cause;
}

/** A piece that differs for no known cause. */
interface Suspect {
  readonly piece: Piece;
  /** The squared error that the encodings explain, as a share of the squared values. */
  readonly noise: number;
  cause?: Cause;
}

const STRIP_WIDTH = 64;
const MOST_SAMPLED_VALUES = 2 ** 20;
/** Only embeddings have more, and they have no heads. */
const MOST_LINES = 2 ** 16;
const FUSED_FEED_FORWARD = /gate_up|ffn_up/;
const ROUTER = /(\.gate|router\.layer|ffn_gate_inp)\.weight$/;

function permutationIn(strip: Strip, line: 'row' | 'column', label: string): Cause | undefined {
  const interleaving = findInterleaving(strip);
  if (interleaving) {
    const found = `${interleaving.side} interleaves the halves of each head of ${counted(interleaving.size, line)}`;
    return { cause: 'permuted-heads', explanation: `${found}, as when the rotary permutation is done twice or never.` };
  }
  const reordering = findReordering(strip);
  if (!reordering) return undefined;
  const { size, moved } = reordering;
  if (FUSED_FEED_FORWARD.test(label) && 2 * size === strip.lines)
    return { cause: 'swapped-gate-up', explanation: 'The halves that hold gate and up have changed places.' };
  if (ROUTER.test(label) && line === 'row')
    return { cause: 'reordered-experts', explanation: "The experts' rows are in another order." };
  return {
    cause: 'permuted-heads',
    explanation: `${moved} of ${strip.lines / size} heads of ${counted(size, line)} have changed places.`,
  };
}

const TRANSPOSED: Cause = { cause: 'transposed', explanation: 'B is A transposed.' };

/** The samples that may show how a suspect's values were moved. Each sets its cause if it finds the first. */
function rearrangementRequests(suspect: Suspect, { onlyTransposed = false } = {}): SampleRequest[] {
  const { piece, noise } = suspect;
  const pair = pairOf(piece);
  const columns = pair.shape.length > 1 ? pair.columns : 1;
  const rows = pair.count / columns;

  function searchTop(top: Sampled): Cause | undefined {
    if (isTransposed(top, rows, columns, noise)) return TRANSPOSED;
    if (onlyTransposed) return undefined;
    // Values that were transposed under an unchanged shape may be A's as well as B's.
    if (rows !== columns && isTransposed(top, columns, rows, noise)) return TRANSPOSED;
    return columns > MOST_LINES ? undefined : permutationIn(columnStrip(top, columns, noise), 'column', piece.label);
  }

  const searching =
    (search: (sampled: Sampled) => Cause | undefined) =>
    (sampled: Sampled): void => {
      suspect.cause ??= search(sampled);
    };
  const count = Math.min(pair.count, STRIP_WIDTH * Math.max(rows, columns), MOST_SAMPLED_VALUES);
  const top = { pair, count, columns: count, width: count, receive: searching(searchTop) };
  const side = {
    pair,
    count: pair.count,
    columns,
    width: Math.min(columns, STRIP_WIDTH, Math.floor(MOST_SAMPLED_VALUES / rows)),
    receive: searching((sampled) => permutationIn({ ...sampled, lines: rows, noise }, 'row', piece.label)),
  };
  const hasHeads = !onlyTransposed && rows <= MOST_LINES && columns <= MOST_SAMPLED_VALUES;
  return [...(columns > 1 ? [top] : []), ...(hasHeads ? [side] : [])];
}

const OPENING_VALUES = 2048;
/** Up to the first number that is not an expert's. */
const LAYER = /^.*?(?<!experts)\.\d+\.(?=.)/;
const NUMBERS = /\.\d+(?=\.)/g;
const GATE_OR_UP = /(?<=[._])(gate|up|w1|w3|v1)(?=[._])/;

/** Siblings are pieces of one layer and one shape. */
function siblingKey({ label, a }: Piece): string {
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
function siblingRequests(siblings: readonly Suspect[]): SampleRequest[] {
  if (siblings.length < 2) return [];
  const openings = new Map<Suspect, Sampled>();
  return siblings.map((suspect) => {
    const pair = pairOf(suspect.piece);
    const count = Math.min(pair.count, OPENING_VALUES);
    const receive = (opening: Sampled): void => {
      if (openings.set(suspect, opening).size < siblings.length) return;
      findSwaps(openings);
      openings.clear();
    };
    return { pair, count, columns: count, width: count, receive };
  });
}

/** Moving even two heads of a matrix gives a larger error, so a fine-tune needs no second pass. */
const LEAST_ERROR_OF_A_MOVE = 0.05;
/** Of a layer's experts, only this many are searched one by one. */
const MOST_SEARCHED_SIBLINGS = 12;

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
  const siblingGroups = [...groupBy(suspects, ({ piece }) => siblingKey(piece)).values()];
  await comparer.sample([
    ...siblingGroups.flatMap(siblingRequests),
    ...siblingGroups
      .flatMap((siblings) => siblings.slice(0, MOST_SEARCHED_SIBLINGS))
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
