// Looks in samples of one piece for a transpose or for permuted heads.

import { counted } from '../../text/phrases.js';
import type { Cause } from './causes.js';
import type { SampleRequest } from './compare.js';
import type { Sampled } from './compare-task.js';
import { columnStrip, findInterleaving, findReordering, isTransposed, type Strip } from './orders.js';
import { type Piece, pairOf } from './pieces.js';

export interface Suspect {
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
export function rearrangementRequests(suspect: Suspect, { onlyTransposed = false } = {}): SampleRequest[] {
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
