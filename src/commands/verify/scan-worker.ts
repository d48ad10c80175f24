// A worker thread that looks for NaN and infinite numbers in a stretch of a file.

import { CHUNK_VALUES } from '../../engine/chunk.js';
import { type Input, readInput } from '../../engine/load-unit.js';
import { Kernels } from '../../kernels/kernels.js';
import { byteLength, encodingOf } from '../../tensor/encoding.js';
import { serve } from '../../threads/serve.js';
import { countNonFinite, type NonFinite } from './non-finite.js';
// Registers the schemes' encodings and unpackers in this thread.
import '../../quant/index.js';

export interface ScanTask {
  readonly input: Input;
  /** Whole blocks, with `start` counted from the start of the input. */
  readonly pieces: readonly { readonly dtype: string; readonly start: number; readonly bytes: number }[];
}

const kernels = new Kernels();
const at = kernels.reserve({ stored: byteLength('F64', CHUNK_VALUES), floats: byteLength('F32', CHUNK_VALUES) });

function scan(input: Input, { dtype, start, bytes }: ScanTask['pieces'][number]): NonFinite {
  const { blockBytes, blockValues } = encodingOf(dtype);
  const chunkBytes = byteLength(dtype, CHUNK_VALUES);
  const counts = { nan: 0, infinite: 0 };
  for (let from = start; from < start + bytes; from += chunkBytes) {
    const chunk = kernels.bytes(at.stored, Math.min(chunkBytes, start + bytes - from));
    readInput(input, from, chunk);
    const found = countNonFinite(kernels, dtype, (chunk.length / blockBytes) * blockValues, at);
    counts.nan += found.nan;
    counts.infinite += found.infinite;
  }
  return counts;
}

export default serve(({ input, pieces }: ScanTask): NonFinite[] => pieces.map((piece) => scan(input, piece)));
