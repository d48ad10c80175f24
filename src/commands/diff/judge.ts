// Judges the pieces in two passes: every value of each, and then samples of those whose difference has no cause yet.
// The samples show a transpose, permuted heads, or pieces of one layer that have changed places.

import { groupBy } from '../../group-by.js';
import { interleavedOrder } from '../../tensor/steps.js';
import { counted } from '../../text/phrases.js';
import type { Comparer, Pair, SampleRequest } from './compare.js';
import type { Sampled } from './compare-worker.js';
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

/** The same few values from each of a matrix's rows, or from each of its columns. */
interface Strip extends Sampled {
  readonly lines: number;
  /** The squared error that the encodings explain, as a share of the squared values. */
  readonly noise: number;
}

const LARGEST_HEAD = 512;
const MOST_HEADS = 512;
/** How much of a head is compared to find its place. The order found is then checked on the whole strip. */
const PROBE_VALUES = 512;
/** Any two long lists of single values nearly match in some order, so for them noise excuses nothing. */
const FEWEST_NOISY_VALUES = 16;
/** A sample's noise may be above the whole weight's. */
const SAMPLE_SLACK = 2;

function distance(a: Float32Array, b: Float32Array, limit = Infinity): number {
  let sum = 0;
  for (let index = 0; index < a.length && sum <= limit; index++)
    sum += ((a[index] as number) - (b[index] as number)) ** 2;
  return sum;
}

function allowedIn(values: Float32Array, noise: number): number {
  return SAMPLE_SLACK * noise * values.reduce((sum, value) => sum + value * value, 0);
}

function divisorsOf(count: number): number[] {
  return Array.from({ length: count }, (_, index) => index + 1).filter((size) => count % size === 0);
}

/** The distance if each of B's pieces of `length` values is A's piece `sourceOf(piece)`. */
function distanceInOrder({ a, b }: Sampled, length: number, sourceOf: (at: number) => number, limit: number): number {
  let sum = 0;
  for (let piece = 0; piece * length < b.length && sum <= limit; piece++) {
    const source = sourceOf(piece) * length;
    sum += distance(a.subarray(source, source + length), b.subarray(piece * length, (piece + 1) * length));
  }
  return sum;
}

/** The head size for which one side has the halves of each head interleaved, and which side that is. */
function findInterleaving(strip: Strip): { size: number; side: 'A' | 'B' } | undefined {
  const error = distance(strip.a, strip.b);
  let best: { size: number; side: 'A' | 'B'; residual: number } | undefined;
  for (const size of divisorsOf(strip.lines).filter((each) => each % 2 === 0 && each > 2 && each <= LARGEST_HEAD)) {
    const order = interleavedOrder({ groups: 2, length: size / 2 });
    const sourceOf = (line: number): number => line - (line % size) + (order[line % size] as number);
    for (const side of ['B', 'A'] as const) {
      const samples = side === 'B' ? strip : { a: strip.b, b: strip.a };
      const limit = best?.residual ?? error / 2;
      const residual = distanceInOrder(samples, strip.a.length / strip.lines, sourceOf, limit);
      if (residual < limit) best = { size, side, residual };
    }
  }
  return best && isExplained(best.residual, error, allowedIn(strip.a, strip.noise)) ? best : undefined;
}

/** For each of B's heads, the nearest of A's. It gives up at a head that is far from its own and near no other. */
function nearestHeads({ a, b }: Sampled, heads: number, error: number): number[] | undefined {
  const length = a.length / heads;
  const probeLength = Math.min(length, PROBE_VALUES);
  const probe = (values: Float32Array, head: number): Float32Array =>
    values.subarray(head * length, head * length + probeLength);
  const order: number[] = [];
  for (let head = 0; head < heads; head++) {
    const own = distance(probe(a, head), probe(b, head));
    let nearest = { head, distance: own / 2 };
    for (let other = 0; other < heads; other++) {
      const apart = distance(probe(a, other), probe(b, head), nearest.distance);
      if (apart < nearest.distance) nearest = { head: other, distance: apart };
    }
    const isFar = own / probeLength > error / a.length;
    if (nearest.head === head && isFar && probeLength >= FEWEST_NOISY_VALUES) return undefined;
    order.push(nearest.head);
  }
  return order;
}

/** The largest heads of which B has A's in another order. */
function findReordering(strip: Strip): { size: number; moved: number } | undefined {
  const error = distance(strip.a, strip.b);
  const allowed = allowedIn(strip.a, strip.noise);
  for (const heads of divisorsOf(strip.lines).filter((each) => each > 1 && each <= MOST_HEADS)) {
    const order = nearestHeads(strip, heads, error);
    if (!order || new Set(order).size < heads) continue;
    const length = strip.a.length / heads;
    const residual = distanceInOrder(strip, length, (head) => order[head] as number, error);
    if (!isExplained(residual, error, length < FEWEST_NOISY_VALUES ? 0 : allowed)) continue;
    return { size: strip.lines / heads, moved: order.filter((source, head) => source !== head).length };
  }
  return undefined;
}

/** Whether B's first values are those of A transposed, if A has this shape. */
function isTransposed({ a, b }: Sampled, rows: number, columns: number, noise: number): boolean {
  const sums = { residual: 0, error: 0, squares: 0 };
  for (let row = 0; row < rows && row * columns < a.length; row++) {
    for (let column = 0; column < columns; column++) {
      const [here, mirrored] = [row * columns + column, column * rows + row];
      if (Math.max(here, mirrored) >= a.length) break;
      const value = a[here] as number;
      sums.residual += (value - (b[mirrored] as number)) ** 2;
      sums.error += (value - (b[here] as number)) ** 2;
      sums.squares += value * value;
    }
  }
  return isExplained(sums.residual, sums.error, SAMPLE_SLACK * noise * sums.squares);
}

/** The strip across the columns of a matrix's first rows. */
function columnStrip(top: Sampled, columns: number, noise: number): Strip {
  const rows = Math.floor(top.a.length / columns);
  const turned = (values: Float32Array): Float32Array =>
    new Float32Array(rows * columns).map(
      (_, index) => values[(index % rows) * columns + Math.floor(index / rows)] as number,
    );
  return { a: turned(top.a), b: turned(top.b), lines: columns, noise };
}

export interface Judged {
  readonly verdict: Verdict;
  /** Absent where the values could not be paired. */
  readonly tally?: Tally;
  readonly cause?: Cause;
}

export type Judgements = Map<Piece, Judged>;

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
  const explanation = `${moved} of ${strip.lines / size} heads of ${counted(size, line)} have changed places.`;
  return { cause: 'permuted-heads', explanation };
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

  function receiveTop(top: Sampled): void {
    suspect.cause ??= searchTop(top);
  }
  function receiveSide(side: Sampled): void {
    suspect.cause ??= permutationIn({ ...side, lines: rows, noise }, 'row', piece.label);
  }
  const count = Math.min(pair.count, STRIP_WIDTH * Math.max(rows, columns), MOST_SAMPLED_VALUES);
  const top = { pair, count, columns: count, width: count, receive: receiveTop };
  const width = Math.min(columns, STRIP_WIDTH, Math.floor(MOST_SAMPLED_VALUES / rows));
  const side = { pair, count: pair.count, columns, width, receive: receiveSide };
  const hasHeads = !onlyTransposed && rows <= MOST_LINES && columns <= MOST_SAMPLED_VALUES;
  return [...(columns > 1 ? [top] : []), ...(hasHeads ? [side] : [])];
}

const OPENING_VALUES = 2048;
/** Up to the first number that is not an expert's. */
const LAYER = /^.*?(?<!experts)\.\d+\.(?=.)/;
const NUMBERS = /\.\d+(?=\.)/g;
const GATE_OR_UP = /(?<=[._])(gate|up|w1|w3|v1)(?=[._])/;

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
  const explanation = `B holds what A has as this layer's ${source.weight.name.replace(LAYER, '')}.`;
  return { cause: 'swapped-weights', explanation };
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

async function findCauses(comparer: Comparer, judged: Judgements): Promise<Suspect[]> {
  const suspects = [...judged].flatMap(([piece, each]) => suspectOf(piece, each));
  // With no tally to give their noise, any clear improvement will do.
  const reversed = [...judged].flatMap(([piece, { tally }]) =>
    !tally && hasReversedShape(piece) ? [{ piece, noise: 1 }] : [],
  );
  // Siblings are pieces of one layer and one shape.
  const siblingKey = ({ piece }: Suspect): string => `${LAYER.exec(piece.label)?.[0] ?? ''} ${piece.a.shape}`;
  const siblingGroups = [...groupBy(suspects, siblingKey).values()];
  await comparer.sample([
    ...siblingGroups.flatMap(siblingRequests),
    ...siblingGroups
      .flatMap((siblings) => siblings.slice(0, MOST_SEARCHED_SIBLINGS))
      .flatMap((each) => rearrangementRequests(each)),
    ...reversed.flatMap((each) => rearrangementRequests(each, { onlyTransposed: true })),
  ]);
  return [...suspects, ...reversed];
}

export async function judge(comparer: Comparer, pieces: readonly Piece[], tolerance?: number): Promise<Judgements> {
  const judged: Judgements = new Map(pieces.map((piece) => [piece, { verdict: 'different', cause: misfitOf(piece) }]));
  const fitting = pieces.filter((piece) => !judged.get(piece)?.cause);
  const pairs = fitting.map(pairOf);
  for (const [index, tally] of (await comparer.tally(pairs)).entries()) {
    const verdict = verdictOf(tally, (pairs[index] as Pair).noise, tolerance);
    const cause = verdict === 'different' ? causeInSums(tally) : undefined;
    judged.set(fitting[index] as Piece, { verdict, tally, cause });
  }
  const found = new Map((await findCauses(comparer, judged)).map(({ piece, cause }) => [piece, cause]));
  for (const [piece, each] of judged) {
    if (each.verdict !== 'different') continue;
    judged.set(piece, { ...each, cause: found.get(piece) ?? each.cause ?? (each.tally && localDamage(each.tally)) });
  }
  return judged;
}
