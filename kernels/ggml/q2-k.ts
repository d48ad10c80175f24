// Q2_K: 16 sub-blocks of 16 values in 84 bytes.
//
//   | multiples: 16 | codes: 64 | scale unit: f16 | depth unit: f16 |
//
//   multiples, byte s:   | depth: 4 bits | scale: 4 bits |        codes: a field of 2 bits, in runs of 32
//   value = (scale unit × scale) × code − (depth unit × depth)
import { weighBatch } from '../refined/groups';
import { searchSuperBlock, takeDepths, takeScales } from '../refined/super-blocks';
import { Batch, encodeSuperBlocks, firstBatch } from './batch';
import { packField, unpackField } from './bit-fields';
import { highNibbles, lowNibbles } from './codes';
import { findAffine, findAffineFinely, findUnsignedUnits, Side } from './found';
import { Method } from './search';
import { expandAffine, fitSide, refitCodes, restoreMultiples } from './sub-scales';
import { DEPTHS, decodeSuperBlocks, SCALES, Weighing } from './super-block';
import { weighSuperBlocks } from './weights';

const BLOCK_BYTES: usize = 84;
const CODES_AT: usize = 16;
const SCALE_UNIT_AT: usize = 80;
const DEPTH_UNIT_AT: usize = 82;
const LENGTH: usize = 16;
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

function search(batch: Batch): void {
  if (batch.importance) {
    weighSuperBlocks(batch, 1);
    findAffineFinely(batch, LENGTH, HIGHEST_LEVEL);
    findUnsignedUnits(batch, LENGTH, HIGHEST_MULTIPLE);
  } else {
    batch.weighing = Weighing.Magnitude;
    findAffine(batch, Method.AffineAbsolute, LENGTH, HIGHEST_LEVEL, -0.5, 0.1, 16);
  }
}

function packAll(batch: Batch, first: usize, block: usize, scales: v128, depths: v128): void {
  packMultiples(block, scales, depths);
  readScales(block);
  refitCodes(batch, first, LENGTH, 0, i8(HIGHEST_LEVEL));
  packField(block + CODES_AT, 0, 2, 32);
}

function packBlock(batch: Batch, first: usize, block: usize): void {
  const scales = fitSide(batch, Side.Scales, first, LENGTH, HIGHEST_MULTIPLE, block + SCALE_UNIT_AT);
  const depths = fitSide(batch, Side.Depths, first, LENGTH, HIGHEST_MULTIPLE, block + DEPTH_UNIT_AT);
  packAll(batch, first, block, scales, depths);
}

function refineBlock(batch: Batch, first: usize, block: usize): void {
  searchSuperBlock(batch, first, LENGTH, 0, HIGHEST_LEVEL, HIGHEST_MULTIPLE);
  packAll(batch, first, block, takeScales(block + SCALE_UNIT_AT), takeDepths(block + DEPTH_UNIT_AT));
}

function decodeBlock(values: usize, block: usize): void {
  readScales(block);
  unpackField(block + CODES_AT, 0, 2, 32);
  expandAffine(values, LENGTH);
}

export function encode_q2_k(source: usize, destination: usize, rows: usize, columns: usize, importance: usize): void {
  encodeSuperBlocks(firstBatch(source, rows, columns, importance), destination, BLOCK_BYTES, search, packBlock);
}

export function encode_q2_k_refined(from: usize, to: usize, rows: usize, columns: usize, importance: usize): void {
  encodeSuperBlocks(firstBatch(from, rows, columns, importance), to, BLOCK_BYTES, weighBatch, refineBlock);
}

export function decode_q2_k(source: usize, destination: usize, count: usize): void {
  decodeSuperBlocks(source, destination, count, BLOCK_BYTES, decodeBlock);
}
