// Q4_0, Q4_1, Q5_0 and Q5_1 with an importance matrix: the layouts of small-blocks.ts, filled by the K types' searches.
//
// The weights use the mean square of the whole row, so a row that is encoded in pieces gets other bytes.
import { storeComputedF16, storeF16 } from '../floats/f16';
import { FLOAT_BYTES } from '../vectors';
import { BLOCK_SPAN, BLOCK_VALUES } from './block-scales';
import { gatherSet, importanceOfSet, SET_BLOCKS } from './block-sets';
import { searchAffineFinely } from './search/affine';
import { sumOfSquares, VARIANCES, weighSubBlocks } from './search/importance';
import { searchByStretching } from './search/stretch';
import { blockBytes, packCodes } from './small-block-codes';
import { CODES, DEPTHS, SCALES, scatterCodes } from './super-block';

/** Searches the set in VALUES and WEIGHTS, and writes its first `blocks` blocks. */
function searchSet(destination: usize, blocks: usize, bits: i32, hasMinimum: bool): void {
  const codeCount = f32(1 << bits);
  if (hasMinimum) searchAffineFinely(BLOCK_VALUES, codeCount - 1);
  else searchByStretching(BLOCK_VALUES, codeCount / 2);
  scatterCodes(BLOCK_VALUES, hasMinimum ? 0 : codeCount / 2);

  for (let block: usize = 0; block < blocks; block++) {
    storeComputedF16(destination, load<f32>(block * FLOAT_BYTES, SCALES));
    if (hasMinimum) storeF16(destination + 2, -load<f32>(block * FLOAT_BYTES, DEPTHS));
    destination += blockBytes(bits, hasMinimum);
    const codes = CODES + block * BLOCK_VALUES;
    packCodes(destination, v128.load(codes), v128.load(codes, 16), bits);
  }
}

export function searchBlocks(
  source: usize,
  destination: usize,
  rows: usize,
  columns: usize,
  importance: usize,
  bits: i32,
  hasMinimum: bool,
): void {
  const rowBlocks = columns / BLOCK_VALUES;
  const allBlocks = rows * rowBlocks;
  let rowVariance: f32 = 0;
  for (let first: usize = 0; first < allBlocks; first += SET_BLOCKS) {
    const blocks = min(SET_BLOCKS, allBlocks - first);
    for (let block = first; block < first + blocks; block++) {
      if (block % rowBlocks === 0) rowVariance = sumOfSquares(source + block * BLOCK_SPAN, columns) / f32(columns);
      store<f32>((block - first) * FLOAT_BYTES, rowVariance, VARIANCES);
    }
    gatherSet(source + first * BLOCK_SPAN, blocks);
    weighSubBlocks(importanceOfSet(importance, columns, first), BLOCK_VALUES);
    searchSet(destination + first * blockBytes(bits, hasMinimum), blocks, bits, hasMinimum);
  }
}
