import { encodingOf } from '../../tensor/encoding.js';

/** Where a K type's block has its f16 units. All else in it is small whole numbers, by which they are multiplied. */
const UNITS_AT: ReadonlyMap<string, readonly number[]> = new Map([
  ['Q2_K', [80, 82]],
  ['Q3_K', [108]],
  ['Q4_K', [0, 2]],
  ['Q5_K', [0, 2]],
  ['Q6_K', [208]],
]);

/** In the second byte of an f16. Infinity and NaN have all of them set. */
const EXPONENT_BITS = 0x7c;

/** Whether blocks can be seen to hold only finite values, without decoding them. */
export function surelyFinite(dtype: string, blocks: Uint8Array): boolean {
  const offsets = UNITS_AT.get(dtype);
  if (!offsets) return false;
  const { blockBytes } = encodingOf(dtype);
  for (const offset of offsets) {
    for (let at = offset + 1; at < blocks.length; at += blockBytes) {
      if (((blocks[at] as number) & EXPONENT_BITS) === EXPONENT_BITS) return false;
    }
  }
  return true;
}
