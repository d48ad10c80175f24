// IQ4_NL: 32 values in 18 bytes, on the grid of uneven-grid.ts.
//
//   | scale: f16 | nibbles: 16 |        nibbles, byte i:   | code i + 16 | code i |
//
//   value = scale × GRID[code]
import { loadF16, storeComputedF16 } from '../floats/f16';
import { FLOAT_BYTES } from '../vectors';
import { BLOCK_SPAN, BLOCK_VALUES } from './block-scales';
import { gatherSet, importanceOfSet, SET_BLOCKS } from './block-sets';
import { joinNibbles, storeLookedUp } from './codes';
import { VARIANCES, weighSubBlocks } from './search/importance';
import { fitUnevenCodes, searchUneven } from './search/uneven';
import { sumsOfSquares, weighBySquare } from './search/weights';
import { CODES, groupSpan, SCALES, SUPER_BLOCK_SPAN } from './super-block';
import { GRID } from './uneven-grid';

const BLOCK_BYTES: usize = 18;
const NIBBLES_AT: usize = 2;

/** Each block's variance is twice its own mean square. */
function weighByImportance(importance: usize): void {
  for (let group: usize = 0; group < SUPER_BLOCK_SPAN; group += groupSpan(BLOCK_VALUES)) {
    const sums = sumsOfSquares(group, group + groupSpan(BLOCK_VALUES));
    v128.store(group / BLOCK_VALUES, f32x4.mul(sums, f32x4.splat(2 / f32(BLOCK_VALUES))), VARIANCES);
  }
  weighSubBlocks(importance, BLOCK_VALUES);
}

function encodeSet(values: usize, destination: usize, blocks: usize, importance: usize): void {
  gatherSet(values, blocks);
  if (importance) weighByImportance(importance);
  else weighBySquare();
  searchUneven();
  // The codes suit the scale as it is before its rounding to f16.
  fitUnevenCodes();
  for (let block: usize = 0; block < blocks; block++, destination += BLOCK_BYTES) {
    const codes = CODES + block * BLOCK_VALUES;
    storeComputedF16(destination, load<f32>(block * FLOAT_BYTES, SCALES));
    v128.store(destination + NIBBLES_AT, joinNibbles(v128.load(codes), v128.load(codes, 16)));
  }
}

export function encode_iq4_nl(source: usize, destination: usize, rows: usize, columns: usize, importance: usize): void {
  const allBlocks = (rows * columns) / BLOCK_VALUES;
  for (let first: usize = 0; first < allBlocks; first += SET_BLOCKS) {
    const blocks = min(SET_BLOCKS, allBlocks - first);
    const setImportance = importance ? importanceOfSet(importance, columns, first) : 0;
    encodeSet(source + first * BLOCK_SPAN, destination + first * BLOCK_BYTES, blocks, setImportance);
  }
}

export function decode_iq4_nl(source: usize, destination: usize, count: usize): void {
  for (let left = count / BLOCK_VALUES; left > 0; left--, source += BLOCK_BYTES, destination += BLOCK_SPAN) {
    storeLookedUp(destination, v128.load(source + NIBBLES_AT), v128.load(GRID), f32x4.splat(loadF16(source)));
  }
}
