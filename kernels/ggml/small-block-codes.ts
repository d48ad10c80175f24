// Where the codes of a 32-value block lie. small-blocks.ts draws the layouts.
import { BLOCK_VALUES } from './block-scales';
import { joinNibbles, spreadBits } from './codes';

export const NIBBLE_BYTES: usize = 16;
export const FIFTH_BIT_BYTES: usize = 4;

export function blockBytes(bits: i32, hasMinimum: bool): usize {
  return (hasMinimum ? 4 : 2) + usize(bits) * (BLOCK_VALUES / 8);
}

/** Codes come last in a block, so they are found from its end. */
export function packCodes(blockEnd: usize, front: v128, back: v128, bits: i32): void {
  const nibbles = blockEnd - NIBBLE_BYTES;
  v128.store(nibbles, joinNibbles(front, back));
  if (bits === 4) return;
  const fifthBits = i8x16.bitmask(i16x8.shl(front, 3)) | (i8x16.bitmask(i16x8.shl(back, 3)) << 16);
  store<u32>(nibbles - FIFTH_BIT_BYTES, fifthBits);
}

/** Turns sixteen bits into sixteen bytes of 16 or 0. */
export function spreadFifthBits(address: usize): v128 {
  return v128.and(spreadBits(address), i8x16.splat(16));
}
