import type { Kernels } from '../kernels/kernels.js';
import { repackValues } from '../tensor/repack.js';
import { type Chunk, onlyOverflows, sampleError } from './chunk.js';
import { type Findings, findingsOf, nonFiniteCount } from './findings.js';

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
