// A worker thread that looks for NaN and infinite numbers in a stretch of a file.

import { type Input, readInput } from '../../engine/load-unit.js';
import { CHUNK_VALUES } from '../../engine/slices.js';
import { Kernels, type ValueRange } from '../../kernels/kernels.js';
import { byteLength, encodingOf } from '../../tensor/encoding.js';
import { asFloats } from '../../tensor/load-values.js';
import { serve } from '../../threads/serve.js';

export type NonFinite = Pick<ValueRange, 'nan' | 'infinite'>;

const kernels = new Kernels();

const at = kernels.reserve({ stored: byteLength('F64', CHUNK_VALUES), floats: byteLength('F32', CHUNK_VALUES) });

export interface ScanTask {
  readonly input: Input;
  /** Whole blocks, with `start` counted from the start of the input. */
  readonly pieces: readonly { readonly dtype: string; readonly start: number; readonly bytes: number }[];
}

/** The bytes that are no finite number. The `FNUZ` types spend their negative zero on NaN. */
const FP8_SPECIALS: Readonly<Record<string, Readonly<Record<keyof NonFinite, readonly number[]>>>> = {
  F8_E4M3: { nan: [0x7f, 0xff], infinite: [] },
  F8_E5M2: { nan: [0x7d, 0x7e, 0x7f, 0xfd, 0xfe, 0xff], infinite: [0x7c, 0xfc] },
  F8_E8M0: { nan: [0xff], infinite: [] },
  F8_E4M3FNUZ: { nan: [0x80], infinite: [] },
  F8_E5M2FNUZ: { nan: [0x80], infinite: [] },
};

function countBytes(bytes: Buffer, wanted: readonly number[]): number {
  let count = 0;
  for (const byte of wanted) {
    for (let at = bytes.indexOf(byte); at !== -1; at = bytes.indexOf(byte, at + 1)) count++;
  }
  return count;
}

/** As f32, a large one would look infinite. */
function countDoubles(doubles: Float64Array): NonFinite {
  const counts = { nan: 0, infinite: 0 };
  for (const value of doubles) {
    if (Number.isNaN(value)) counts.nan++;
    else if (!Number.isFinite(value)) counts.infinite++;
  }
  return counts;
}

/** Of the chunk at `at.stored`. */
function countNonFinite(dtype: string, values: number): NonFinite {
  const { buffer } = kernels.bytes(at.stored, 0);
  const specials = FP8_SPECIALS[dtype];
  if (specials) {
    const bytes = Buffer.from(buffer, at.stored, values);
    return { nan: countBytes(bytes, specials.nan), infinite: countBytes(bytes, specials.infinite) };
  }
  if (dtype === 'F64') return countDoubles(new Float64Array(buffer, at.stored, values));
  if (dtype === 'C64') return kernels.scan(at.stored, 2 * values);
  return kernels.scan(asFloats(kernels, dtype, at.stored, values, at.floats), values);
}

// Registers the schemes' encodings and unpackers in this thread.
import '../../quant/index.js';

function scan(input: Input, { dtype, start, bytes }: ScanTask['pieces'][number]): NonFinite {
  const { blockBytes, blockValues } = encodingOf(dtype);
  const chunkBytes = byteLength(dtype, CHUNK_VALUES);
  const counts = { nan: 0, infinite: 0 };
  for (let from = start; from < start + bytes; from += chunkBytes) {
    const chunk = kernels.bytes(at.stored, Math.min(chunkBytes, start + bytes - from));
    readInput(input, from, chunk);
    const found = countNonFinite(dtype, (chunk.length / blockBytes) * blockValues);
    counts.nan += found.nan;
    counts.infinite += found.infinite;
  }
  return counts;
}

export default serve(({ input, pieces }: ScanTask): NonFinite[] => pieces.map((piece) => scan(input, piece)));
