// Counts the NaN and infinite numbers in stored bytes.

import type { Kernels, ValueRange } from '../../kernels/kernels.js';
import { encodingOf } from '../../tensor/encoding.js';
import { asFloats } from '../../tensor/load-values.js';

export type NonFinite = Pick<ValueRange, 'nan' | 'infinite'>;

/** The bytes that are no finite number. The `FNUZ` types spend their negative zero on NaN. */
const FP8_SPECIALS: Readonly<Record<string, Readonly<Record<keyof NonFinite, readonly number[]>>>> = {
  F8_E4M3: { nan: [0x7f, 0xff], infinite: [] },
  F8_E5M2: { nan: [0x7d, 0x7e, 0x7f, 0xfd, 0xfe, 0xff], infinite: [0x7c, 0xfc] },
  F8_E8M0: { nan: [0xff], infinite: [] },
  F8_E4M3FNUZ: { nan: [0x80], infinite: [] },
  F8_E5M2FNUZ: { nan: [0x80], infinite: [] },
};

/** False for integers, and for the floats of 4 and 6 bits, whose every code is finite. */
export function canBeNonFinite(dtype: string): boolean {
  return encodingOf(dtype).decodes || dtype === 'C64' || dtype in FP8_SPECIALS;
}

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

/** `at.stored` has `values` values of `dtype`, and `at.floats` has room for as many f32. */
export function countNonFinite(
  kernels: Kernels,
  dtype: string,
  values: number,
  at: { readonly stored: number; readonly floats: number },
): NonFinite {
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
