// The IQ3 types: each octet is two points of 4 coordinates, and has 8 signs. See blocks.ts.
//
//   IQ3_XXS   98 bytes  | unit × 4: f16 | 64 indices: u8 | for each sub-block, the shared word: u32 |
//   IQ3_S    110 bytes  | unit: f16 | low 8 bits of indices: 64 | ninth bits: 8 | signs: 32 | multiples: 4 |
//
//   multiples: 4 bits for each sub-block
import { loadF16, storeComputedF16 } from '../../floats/f16';
import { Batch, encodeSuperBlocks, firstBatch, gatherSuperBlock } from '../batch';
import { CODES, decodeSuperBlocks } from '../super-block';
import { weighByAnyImportance } from '../weights';
import {
  expandSigned,
  fieldAt,
  OCTETS_PER_SUB_BLOCK,
  putField,
  readSharedWord,
  SIGNS,
  SUB_BLOCKS,
  setSubBlockScale,
  sharedWordOf,
} from './blocks';
import { indexAt } from './cells';
import { IQ3_S_GRID, IQ3_S_SIZE } from './grids/iq3-s';
import { IQ3_XXS_GRID, IQ3_XXS_SIZE } from './grids/iq3-xxs';
import { findMultiples, largestScale, multipleAt, packMultiples } from './multiples';
import { chooseGrid, QUARTET_DIRECTORY_BYTES } from './neighbours';
import { isBlank, oddSearch, Refit, searchOddLevels } from './odd-levels';
import { expandOnce } from './points';

const XXS_BLOCK_BYTES: usize = 98;
const S_BLOCK_BYTES: usize = 110;
const INDICES_AT: usize = 2;
const XXS_WORDS_AT: usize = 66;
const S_NINTH_BITS_AT: usize = 66;
const S_SIGNS_AT: usize = 74;
const S_MULTIPLES_AT: usize = 106;

const QUARTETS: usize = 64;
const QUARTETS_PER_SUB_BLOCK: usize = 8;
const COORDINATES: usize = 4;
const XXS_LEVELS = memory.data<i8>([4, 12, 20, 28, 36, 44, 52, 62]);
const S_LEVELS = memory.data<i8>([1, 3, 5, 7, 9, 11, 13, 15]);
const XXS_POINTS = memory.data(i32(IQ3_XXS_SIZE * COORDINATES), 16);
const S_POINTS = memory.data(i32(IQ3_S_SIZE * COORDINATES), 16);
const XXS_DIRECTORY = memory.data(QUARTET_DIRECTORY_BYTES, 16);
const S_DIRECTORY = memory.data(QUARTET_DIRECTORY_BYTES, 16);

const LENGTH: usize = 32;
const HIGHEST_MULTIPLE = 15;
// llama.cpp's own corrections to the unit.
const XXS_UNIT_FACTOR: f32 = 1.0125;
const S_UNIT_FACTOR: f32 = 1.033;

let scrambledBlocks: usize = 0;

function setPoint(quartet: usize, points: usize, index: usize): void {
  store<u32>(quartet * COORDINATES, load<u32>(points + index * COORDINATES), CODES);
}

function decodeXxsBlock(values: usize, block: usize): void {
  for (let quartet: usize = 0; quartet < QUARTETS; quartet++) {
    setPoint(quartet, XXS_POINTS, load<u8>(block + INDICES_AT + quartet));
  }
  const unit = loadF16(block) / 4;
  for (let subBlock: usize = 0; subBlock < SUB_BLOCKS; subBlock++) {
    readSharedWord(subBlock, unit, load<u32>(block + XXS_WORDS_AT + 4 * subBlock));
  }
  expandSigned(values, SIGNS);
}

function decodeSBlock(values: usize, block: usize): void {
  for (let quartet: usize = 0; quartet < QUARTETS; quartet++) {
    const ninthBit = fieldAt(block + S_NINTH_BITS_AT, quartet, 1);
    setPoint(quartet, S_POINTS, (ninthBit << 8) | load<u8>(block + INDICES_AT + quartet));
  }
  const unit = loadF16(block);
  for (let subBlock: usize = 0; subBlock < SUB_BLOCKS; subBlock++) {
    setSubBlockScale(subBlock, unit, fieldAt(block + S_MULTIPLES_AT, subBlock, 4));
  }
  expandSigned(values, block + S_SIGNS_AT);
}

function searchBlock(batch: Batch, first: usize): void {
  gatherSuperBlock(batch.values, batch.weights, first, LENGTH);
  searchOddLevels();
}

function encodeXxsBlock(batch: Batch, first: usize, block: usize): void {
  searchBlock(batch, first);
  memory.fill(block, 0, XXS_BLOCK_BYTES);
  if (largestScale(SUB_BLOCKS) === 0) return;

  storeComputedF16(block, findMultiples(SUB_BLOCKS, HIGHEST_MULTIPLE) * XXS_UNIT_FACTOR);
  for (let quartet: usize = 0; quartet < QUARTETS; quartet++) store<u8>(block + INDICES_AT + quartet, indexAt(quartet));
  for (let subBlock: usize = 0; subBlock < SUB_BLOCKS; subBlock++) {
    store<u32>(block + XXS_WORDS_AT + 4 * subBlock, sharedWordOf(subBlock, multipleAt(subBlock)));
  }
}

function encodeSBlock(batch: Batch, first: usize, block: usize): void {
  searchBlock(batch, first);
  memory.fill(block, 0, S_BLOCK_BYTES);
  storeComputedF16(block, findMultiples(SUB_BLOCKS, HIGHEST_MULTIPLE) * S_UNIT_FACTOR);
  packMultiples(block + S_MULTIPLES_AT, SUB_BLOCKS);

  // llama.cpp leaves no room for the low bits and signs of a sub-block of zeros, so those after it land too early.
  let place: usize = 0;
  let isScrambled = false;
  for (let subBlock: usize = 0; subBlock < SUB_BLOCKS; subBlock++) {
    if (isBlank(subBlock)) continue;
    for (let along: usize = 0; along < QUARTETS_PER_SUB_BLOCK; along++) {
      const quartet = subBlock * QUARTETS_PER_SUB_BLOCK + along;
      store<u8>(block + INDICES_AT + place * QUARTETS_PER_SUB_BLOCK + along, indexAt(quartet));
      putField(block + S_NINTH_BITS_AT, quartet, 1, indexAt(quartet) >> 8);
    }
    store<u32>(block + S_SIGNS_AT + place * OCTETS_PER_SUB_BLOCK, load<u32>(subBlock * OCTETS_PER_SUB_BLOCK, SIGNS));
    if (place !== subBlock) isScrambled = true;
    place++;
  }
  if (isScrambled) scrambledBlocks++;
}

export function encode_iq3_xxs(
  source: usize,
  destination: usize,
  rows: usize,
  columns: usize,
  importance: usize,
): void {
  chooseGrid(IQ3_XXS_GRID, IQ3_XXS_SIZE, COORDINATES, 2, XXS_DIRECTORY);
  const search = oddSearch();
  search.length = LENGTH;
  search.steps = 15;
  search.step = 0.2;
  search.hasEvenSigns = true;
  search.fitsPeak = false;
  search.refit = Refit.Strays;
  search.negligible = 1e-8;
  encodeSuperBlocks(
    firstBatch(source, rows, columns, importance),
    destination,
    XXS_BLOCK_BYTES,
    weighByAnyImportance,
    encodeXxsBlock,
  );
}

/** Gives how many blocks will decode wrongly. */
export function encode_iq3_s(source: usize, destination: usize, rows: usize, columns: usize, importance: usize): usize {
  scrambledBlocks = 0;
  chooseGrid(IQ3_S_GRID, IQ3_S_SIZE, COORDINATES, 3, S_DIRECTORY);
  const search = oddSearch();
  search.length = LENGTH;
  search.steps = 9;
  search.step = 0.2;
  search.hasEvenSigns = false;
  search.fitsPeak = false;
  search.refit = Refit.EveryIfAnyStray;
  search.negligible = F32.MIN_VALUE;
  encodeSuperBlocks(
    firstBatch(source, rows, columns, importance),
    destination,
    S_BLOCK_BYTES,
    weighByAnyImportance,
    encodeSBlock,
  );
  return scrambledBlocks;
}

export function decode_iq3_xxs(source: usize, destination: usize, count: usize): void {
  expandOnce(XXS_POINTS, IQ3_XXS_GRID, IQ3_XXS_SIZE, COORDINATES, XXS_LEVELS);
  decodeSuperBlocks(source, destination, count, XXS_BLOCK_BYTES, decodeXxsBlock);
}

export function decode_iq3_s(source: usize, destination: usize, count: usize): void {
  expandOnce(S_POINTS, IQ3_S_GRID, IQ3_S_SIZE, COORDINATES, S_LEVELS);
  decodeSuperBlocks(source, destination, count, S_BLOCK_BYTES, decodeSBlock);
}
