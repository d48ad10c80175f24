// The searches work on super-blocks, so blocks of 32 values go through them in sets of eight, as sub-blocks.
// A set runs on past the end of a row, which keeps every lane busy however short the rows are.
import { FLOAT_BYTES } from '../vectors';
import { BLOCK_SPAN, BLOCK_VALUES } from './block-scales';
import { gatherValues, SUPER_BLOCK_SPAN, SUPER_BLOCK_VALUES } from './super-block';

export const SET_BLOCKS: usize = SUPER_BLOCK_VALUES / BLOCK_VALUES;

const PADDED_VALUES = memory.data(i32(SUPER_BLOCK_SPAN), 64);
const WRAPPED_IMPORTANCE = memory.data(i32(SUPER_BLOCK_SPAN), 64);

/** Fills VALUES from up to eight blocks, and with zeros after them. */
export function gatherSet(source: usize, blocks: usize): void {
  if (blocks < SET_BLOCKS) {
    memory.fill(PADDED_VALUES, 0, SUPER_BLOCK_SPAN);
    memory.copy(PADDED_VALUES, source, blocks * BLOCK_SPAN);
    source = PADDED_VALUES;
  }
  gatherValues(source, BLOCK_VALUES);
}

/** The address of 256 consecutive importances, for the set that starts at the matrix's block `first`. */
export function importanceOfSet(importance: usize, columns: usize, first: usize): usize {
  const rowSpan = columns * FLOAT_BYTES;
  const start = (first * BLOCK_SPAN) % rowSpan;
  if (start + SUPER_BLOCK_SPAN <= rowSpan) return importance + start;
  for (let at: usize = 0; at < SUPER_BLOCK_SPAN; at += BLOCK_SPAN) {
    memory.copy(WRAPPED_IMPORTANCE + at, importance + ((start + at) % rowSpan), BLOCK_SPAN);
  }
  return WRAPPED_IMPORTANCE;
}
