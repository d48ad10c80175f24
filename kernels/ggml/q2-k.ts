// Q2_K: 16 sub-blocks of 16 values in 84 bytes.
//
//   | multiples: 16 | codes: 64 | scale unit: f16 | depth unit: f16 |
//
//   multiples, byte s:   | depth: 4 bits | scale: 4 bits |        codes: a field of 2 bits, in runs of 32
//   value = (scale unit × scale) × code − (depth unit × depth)
import { packField, unpackField } from './bit-fields';
import { highNibbles, lowNibbles } from './codes';
import { ErrorMeasure, searchAffine, searchAffineFinely } from './search/affine';
import { weighSuperBlock } from './search/importance';
import { DEPTH_LANE, foundMultiples, SCALE_LANE } from './search/scale-group';
import { searchUnits } from './search/units';
import { weighByMagnitude } from './search/weights';
import { expandAffine, refitLevels, restoreMultiples, unsignedMultiples } from './sub-scales';
import { DEPTHS, decodeSuperBlocks, encodeSuperBlocks, gatherValues, SCALES, scatterCodes } from './super-block';

const BLOCK_BYTES: usize = 84;
const CODES_AT: usize = 16;
const SCALE_UNIT_AT: usize = 80;
const DEPTH_UNIT_AT: usize = 82;
const LENGTH: usize = 16;
const SUB_BLOCKS: usize = 16;
const HIGHEST_LEVEL: f32 = 3;
const HIGHEST_MULTIPLE: f32 = 15;

function readScales(block: usize): void {
  restoreMultiples(SCALES, lowNibbles(v128.load(block)), block + SCALE_UNIT_AT);
  restoreMultiples(DEPTHS, highNibbles(v128.load(block)), block + DEPTH_UNIT_AT);
}

/** The scales are not masked: in llama.cpp a negative one spills into its depth. */
function packMultiples(block: usize, scales: v128, depths: v128): void {
  v128.store(block, v128.or(scales, i8x16.shl(depths, 4)));
}

function fitScales(block: usize): void {
  weighByMagnitude();
  searchAffine(LENGTH, HIGHEST_LEVEL, -0.5, 0.1, 16, ErrorMeasure.Absolute);
  const scales = unsignedMultiples(SCALES, SUB_BLOCKS, HIGHEST_MULTIPLE, block + SCALE_UNIT_AT);
  const depths = unsignedMultiples(DEPTHS, SUB_BLOCKS, HIGHEST_MULTIPLE, block + DEPTH_UNIT_AT);
  packMultiples(block, scales, depths);
}

function fitScalesByImportance(values: usize, block: usize, importance: usize): void {
  weighSuperBlock(values, importance, LENGTH, 1);
  searchAffineFinely(LENGTH, HIGHEST_LEVEL);
  searchUnits(LENGTH, HIGHEST_MULTIPLE, block + SCALE_UNIT_AT);
  packMultiples(block, foundMultiples(SCALE_LANE, SUB_BLOCKS), foundMultiples(DEPTH_LANE, SUB_BLOCKS));
}

function encodeBlock(values: usize, block: usize, importance: usize): void {
  gatherValues(values, LENGTH);
  if (importance) fitScalesByImportance(values, block, importance);
  else fitScales(block);
  readScales(block);
  refitLevels(LENGTH, 0, HIGHEST_LEVEL, true);
  scatterCodes(LENGTH, 0);
  packField(block + CODES_AT, 0, 2, 32);
}

function decodeBlock(values: usize, block: usize): void {
  readScales(block);
  unpackField(block + CODES_AT, 0, 2, 32);
  expandAffine(values, LENGTH);
}

export function encode_q2_k(source: usize, destination: usize, rows: usize, columns: usize, importance: usize): void {
  encodeSuperBlocks(source, destination, rows, columns, importance, BLOCK_BYTES, encodeBlock);
}

export function decode_q2_k(source: usize, destination: usize, count: usize): void {
  decodeSuperBlocks(source, destination, count, BLOCK_BYTES, decodeBlock);
}
