// Encodes a few rows that lie in the kernels' memory, and checks what went in and what came out.

import type { CastCounts, Kernels, ValueRange } from '../kernels/kernels.js';
import type { OverflowPolicy } from '../plan/plan.js';
import { byteLength, codecOf, encodingOf } from '../tensor/encoding.js';
import { surelyFinite } from '../tensor/load-values.js';
import { repackValues } from '../tensor/repack.js';
import type { ValueMap } from '../tensor/steps.js';
import { type Findings, findingsOf, nonFiniteCount, type Sample } from './findings.js';

/** How much of each chunk is decoded again to measure the error. */
const SAMPLE_VALUES = 1024;
/** No encoding overflows on values below this, so most chunks need no second look. */
const SURELY_IN_RANGE = 1024;
/** No F16 scale reaches this. Far above it a scale search overflows, and its block comes out finite but wrong. */
export const BEYOND_EVERY_SCALE = 2 ** 28;

/** What becomes of each value. */
export interface Conversion {
  readonly dtype: string;
  readonly map?: ValueMap;
  /** The float type that mapped values are rounded to first. */
  readonly mapType?: string;
  /** Set for a cast that counts what becomes of every value. */
  readonly overflow?: OverflowPolicy;
  readonly isRefined?: boolean;
  /** For an encoding with a global scale: the largest magnitude of the weights that share it. */
  readonly peak?: number;
}

export function globalScaleOf(kernels: Kernels, { dtype, peak }: Conversion): number | undefined {
  return peak === undefined ? undefined : encodingOf(dtype).globalScale?.of(kernels, peak);
}

/** Some rows as f32 at `floats`, to be encoded at `output`. `decoded` has room for as many floats. */
export interface Chunk {
  readonly rows: number;
  readonly columns: number;
  readonly floats: number;
  readonly output: number;
  readonly decoded: number;
  /** Where the columns' importances are, or 0. */
  readonly importance: number;
}

/** Compares the start of a chunk's floats with what they were decoded to again. */
function sampleError(kernels: Kernels, chunk: Chunk, values: number): Sample {
  const count = Math.min(values, SAMPLE_VALUES);
  const before = kernels.floats(chunk.floats, count);
  const after = kernels.floats(chunk.decoded, count);
  let sampledSquares = 0;
  let errorSquares = 0;
  for (let index = 0; index < count; index++) {
    const value = before[index] as number;
    const error = (after[index] as number) - value;
    if (!Number.isFinite(error)) continue;
    sampledSquares += value * value;
    errorSquares += error * error;
  }
  return { sampledSquares, errorSquares };
}

/** Only vectors are mapped, so a plain loop is quick enough. */
export function mapValues(kernels: Kernels, map: ValueMap, values: Float32Array): void {
  const operations: Record<ValueMap, (value: number) => number> = {
    'add-one': (value) => value + 1,
    'subtract-one': (value) => value - 1,
    'negate-exp': (value) => -kernels.exp(value),
    'log-negated': (value) => kernels.log(-value),
  };
  values.set(values.map(operations[map]));
}

const LARGEST_FINITE: Readonly<Record<string, number>> = { F16: 65_504, BF16: (2 - 2 ** -7) * 2 ** 127 };

/** Decodes a cast chunk to see what became of each value, and casts it again if some have to be clamped. */
function countCast(kernels: Kernels, dtype: string, overflow: OverflowPolicy, chunk: Chunk): CastCounts {
  const count = chunk.rows * chunk.columns;
  kernels.decode(encodingOf(dtype), chunk.output, chunk.decoded, count);
  const counts = kernels.countCast(chunk.floats, chunk.decoded, count);
  if (counts.overflowed > 0 && overflow === 'clamp') {
    kernels.clamp(chunk.floats, count, LARGEST_FINITE[dtype] ?? Infinity);
    kernels.encode(encodingOf(dtype), chunk.floats, chunk.output, chunk.rows, chunk.columns);
  }
  return counts;
}

const onlyOverflows = (overflowed: number): CastCounts => ({ exact: 0, rounded: 0, flushed: 0, overflowed });

/** Applies any map to `count` floats in place, and gives their range. */
export function prepareChunk(
  kernels: Kernels,
  { map, mapType }: Conversion,
  floats: number,
  count: number,
): ValueRange {
  if (map) mapValues(kernels, map, kernels.floats(floats, count));
  if (mapType) kernels.roundTo(mapType, floats, count);
  return kernels.scan(floats, count);
}

/** `range` is what `prepareChunk` gave. */
export function encodeChunk(kernels: Kernels, conversion: Conversion, chunk: Chunk, range: ValueRange): Findings {
  const { dtype, overflow, isRefined } = conversion;
  const count = chunk.rows * chunk.columns;
  const encoding = encodingOf(dtype);
  if (encoding.kind === 'quantized') {
    if (nonFiniteCount(range) > 0) return findingsOf(range);
    if (range.largest >= BEYOND_EVERY_SCALE) return findingsOf(range, onlyOverflows(1));
  }
  const globalScale = globalScaleOf(kernels, conversion);
  const codec = codecOf(encoding, isRefined, globalScale);
  const scrambled = kernels.encode(codec, chunk.floats, chunk.output, chunk.rows, chunk.columns, chunk.importance);

  const sampled = Math.min(count, SAMPLE_VALUES);
  if (overflow) {
    const counts = countCast(kernels, dtype, overflow, chunk);
    return findingsOf(range, counts, sampleError(kernels, chunk, sampled));
  }
  const encoded = kernels.bytes(chunk.output, byteLength(dtype, count));
  // Huge importances can overflow a scale search too.
  const mayOverflow = (range.largest >= SURELY_IN_RANGE || chunk.importance !== 0) && !surelyFinite(dtype, encoded);
  kernels.decode(codecOf(encoding, false, globalScale), chunk.output, chunk.decoded, mayOverflow ? count : sampled);
  const overflowed = mayOverflow ? nonFiniteCount(kernels.scan(chunk.decoded, count)) - nonFiniteCount(range) : 0;
  return findingsOf(range, onlyOverflows(overflowed), sampleError(kernels, chunk, sampled), scrambled);
}

/** Some rows as they are stored, and room for them as f32 at `floats`. */
interface StoredChunk extends Chunk {
  readonly dtype: string;
  readonly stored: number;
}

/** Writes a chunk's codes in another encoding. Its error is that of rounding the scales, and zero where they fit. */
export function repackChunk(kernels: Kernels, dtype: string, chunk: StoredChunk): Findings {
  const count = chunk.rows * chunk.columns;
  const isExact = repackValues(kernels, chunk.dtype, dtype, chunk, count);
  const range = kernels.scan(chunk.floats, count);
  if (isExact) return findingsOf(range);
  const overflowed = nonFiniteCount(kernels.scan(chunk.decoded, count)) - nonFiniteCount(range);
  return findingsOf(range, onlyOverflows(overflowed), sampleError(kernels, chunk, count));
}
