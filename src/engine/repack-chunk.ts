import type { Kernels } from '../kernels/kernels.js';
import { byteLength } from '../tensor/encoding.js';
import { fromGrid, MLX_MXFP4, toGrid } from '../tensor/grids.js';
import { asFloats, type Chunk, onlyOverflows, sampleError } from './chunk.js';
import { type Findings, findingsOf, nonFiniteCount } from './findings.js';

/** Some rows as they are stored, and room for them as f32 at `floats`. */
interface StoredChunk extends Chunk {
  readonly dtype: string;
  readonly stored: number;
}

function repackMxfp4(kernels: Kernels, dtype: string, chunk: StoredChunk, count: number): Findings {
  if (dtype === MLX_MXFP4) kernels.repacking.mxfp4_to_mlx(chunk.stored, chunk.output, count);
  else kernels.copy(chunk.stored, chunk.output, byteLength(dtype, count));
  return findingsOf(kernels.scan(asFloats(kernels, chunk.dtype, chunk.stored, count, chunk.floats), count));
}

/** Writes a chunk's codes in another encoding. Its error is that of rounding the scales, and zero where they fit. */
export function repackChunk(kernels: Kernels, dtype: string, chunk: StoredChunk): Findings {
  const count = chunk.rows * chunk.columns;
  if (dtype === 'MXFP4' || dtype === MLX_MXFP4) return repackMxfp4(kernels, dtype, chunk, count);
  return kernels.scoped(() => {
    const room = kernels.borrow(byteLength('GRID', count));
    const grid = toGrid(kernels, chunk.dtype, chunk.stored, count, room);
    kernels.decode('GRID', grid, chunk.floats, count);
    fromGrid(kernels, dtype, grid, count, chunk.output);
    kernels.decode('GRID', toGrid(kernels, dtype, chunk.output, count, room), chunk.decoded, count);
    const range = kernels.scan(chunk.floats, count);
    const overflowed = nonFiniteCount(kernels.scan(chunk.decoded, count)) - nonFiniteCount(range);
    return findingsOf(range, onlyOverflows(overflowed), sampleError(kernels, chunk, count));
  });
}
