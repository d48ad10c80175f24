// Tests whether samples of two weights hold the same values in another order.

import { interleavedOrder } from '../../tensor/steps.js';
import type { Sampled } from './compare-worker.js';
import { isExplained } from './verdict.js';

/** The same few values from each of a matrix's rows, or from each of its columns. */
export interface Strip extends Sampled {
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

export function distance(a: Float32Array, b: Float32Array, limit = Infinity): number {
  let sum = 0;
  for (let index = 0; index < a.length && sum <= limit; index++)
    sum += ((a[index] as number) - (b[index] as number)) ** 2;
  return sum;
}

export function allowedIn(values: Float32Array, noise: number): number {
  return SAMPLE_SLACK * noise * values.reduce((sum, value) => sum + value * value, 0);
}

function divisorsOf(count: number): number[] {
  return Array.from({ length: count }, (_, index) => index + 1).filter((size) => count % size === 0);
}

/** The distance if each of B's pieces of `length` values is A's piece `sourceOf(piece)`. */
function distanceInOrder(
  { a, b }: Sampled,
  length: number,
  sourceOf: (piece: number) => number,
  limit: number,
): number {
  let sum = 0;
  for (let piece = 0; piece * length < b.length && sum <= limit; piece++) {
    const source = sourceOf(piece) * length;
    sum += distance(a.subarray(source, source + length), b.subarray(piece * length, (piece + 1) * length));
  }
  return sum;
}

/** The head size for which one side has the halves of each head interleaved, and which side that is. */
export function findInterleaving(strip: Strip): { size: number; side: 'A' | 'B' } | undefined {
  const error = distance(strip.a, strip.b);
  let best: { size: number; side: 'A' | 'B'; residual: number } | undefined;
  for (const size of divisorsOf(strip.lines).filter((each) => each % 2 === 0 && each > 2 && each <= LARGEST_HEAD)) {
    const order = interleavedOrder({ groups: 2, length: size / 2 });
    const sourceOf = (line: number): number => line - (line % size) + (order[line % size] as number);
    for (const [side, samples] of [
      ['B', strip],
      ['A', { a: strip.b, b: strip.a }],
    ] as const) {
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
export function findReordering(strip: Strip): { size: number; moved: number } | undefined {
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
export function isTransposed({ a, b }: Sampled, rows: number, columns: number, noise: number): boolean {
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
export function columnStrip(top: Sampled, columns: number, noise: number): Strip {
  const rows = Math.floor(top.a.length / columns);
  const turned = (values: Float32Array): Float32Array =>
    new Float32Array(rows * columns).map(
      (_, index) => values[(index % rows) * columns + Math.floor(index / rows)] as number,
    );
  return { a: turned(top.a), b: turned(top.b), lines: columns, noise };
}
