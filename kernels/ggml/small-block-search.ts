// Q4_0, Q4_1, Q5_0 and Q5_1 with an importance matrix: the layouts of small-blocks.ts, filled by the K types' searches.
//
// The weights use the mean square of the whole row, so a row that is encoded in pieces gets other bytes.
import { storeComputedF16, storeF16 } from '../floats/f16';
import { FLOAT_BYTES } from '../vectors';
import { advance, Batch } from './batch';
import { BLOCK_VALUES } from './block-scales';
import { findAffineFinely, findScales, foundAt, foundCodes, Side } from './found';
import { Method } from './search';
import { blockBytes, packCodes } from './small-block-codes';
import { weighRun } from './weights';

/** Of the row that the last batch ended in. */
let rowVariance: f32 = 0;

/** Rounding depends on the order of the additions, so this sum cannot use lanes. */
function meanSquare(values: usize, count: usize): f32 {
  let sum: f32 = 0;
  for (let at = values, end = values + count * FLOAT_BYTES; at < end; at += FLOAT_BYTES) {
    sum += load<f32>(at) * load<f32>(at);
  }
  return sum / f32(count);
}

function weighRows(batch: Batch): void {
  for (let first: usize = 0; first < batch.count; ) {
    const index = batch.start + first;
    const column = index % batch.columns;
    if (column === 0) rowVariance = meanSquare(batch.source + index * FLOAT_BYTES, batch.columns);
    const length = min(batch.columns - column, batch.count - first);
    weighRun(batch, first, length, rowVariance);
    first += length;
  }
}

export function searchBlocks(batch: Batch, destination: usize, bits: i32, hasMinimum: bool): void {
  const codeCount = f32(1 << bits);
  for (; batch.count > 0; advance(batch)) {
    weighRows(batch);
    if (hasMinimum) findAffineFinely(batch, BLOCK_VALUES, codeCount - 1);
    else findScales(batch, Method.Stretch, BLOCK_VALUES, codeCount / 2 - 1);

    for (let first: usize = 0; first < batch.count; first += BLOCK_VALUES) {
      storeComputedF16(destination, load<f32>(foundAt(Side.Scales, first, BLOCK_VALUES)));
      if (hasMinimum) storeF16(destination + 2, -load<f32>(foundAt(Side.Depths, first, BLOCK_VALUES)));
      destination += blockBytes(bits, hasMinimum);
      packCodes(destination, v128.load(foundCodes(first)), v128.load(foundCodes(first), 16), bits);
    }
  }
}
