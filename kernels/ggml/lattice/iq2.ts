// The IQ2 types: each octet is a point of 8 coordinates, and has 8 signs. See blocks.ts.
//
//   IQ2_XXS  66 bytes  | unit × 8: f16 | for each sub-block, 4 indices: u8, and the shared word: u32 |
//   IQ2_XS   74 bytes  | unit × 8: f16 | 32 octets: u16 | multiples: 8 |      octet:   | even signs: 7 | index: 9 |
//   IQ2_S    82 bytes  | unit × 8: f16 | low 8 bits of indices: 32 | signs: 32 | high 2 bits: 8 | multiples: 8 |
//
//   multiples: 4 bits for each half of a sub-block
import { loadF16, storeComputedF16 } from '../../floats/f16';
import { Batch, encodeSuperBlocks, firstBatch, gatherSuperBlock } from '../batch';
import { NEGLIGIBLE } from '../search/symmetric';
import { CODES, decodeSuperBlocks } from '../super-block';
import { weighBySquareAndSpread, weighSuperBlocks } from '../weights';
import {
  evenSignsOf,
  expandSigned,
  fieldAt,
  HALVES,
  OCTETS,
  OCTETS_PER_SUB_BLOCK,
  putField,
  readSharedWord,
  SIGNS,
  SUB_BLOCKS,
  setEvenSigns,
  setHalfScale,
  sharedWordOf,
} from './blocks';
import { indexAt } from './cells';
import { IQ2_S_GRID, IQ2_S_SIZE } from './grids/iq2-s';
import { IQ2_XS_GRID, IQ2_XS_SIZE } from './grids/iq2-xs';
import { IQ2_XXS_GRID, IQ2_XXS_SIZE } from './grids/iq2-xxs';
import { findMultiples, largestScale, multipleAt, packMultiples } from './multiples';
import { chooseGrid, OCTET_DIRECTORY_BYTES } from './neighbours';
import { oddSearch, Refit, searchOddLevels } from './odd-levels';
import { expandOnce } from './points';

const XXS_BLOCK_BYTES: usize = 66;
const XS_BLOCK_BYTES: usize = 74;
const S_BLOCK_BYTES: usize = 82;
const INDICES_AT: usize = 2;
const XXS_SUB_BLOCK_BYTES: usize = 8;
const XS_MULTIPLES_AT: usize = 66;
const XS_INDEX_BITS: u32 = 9;
const S_SIGNS_AT: usize = 34;
const S_HIGH_BITS_AT: usize = 66;
const S_MULTIPLES_AT: usize = 74;

const COORDINATES: usize = 8;
const LEVELS = memory.data<i8>([8, 25, 43]);
const XXS_POINTS = memory.data(i32(IQ2_XXS_SIZE * COORDINATES), 16);
const XS_POINTS = memory.data(i32(IQ2_XS_SIZE * COORDINATES), 16);
const S_POINTS = memory.data(i32(IQ2_S_SIZE * COORDINATES), 16);
const XXS_DIRECTORY = memory.data(OCTET_DIRECTORY_BYTES, 16);
const XS_DIRECTORY = memory.data(OCTET_DIRECTORY_BYTES, 16);
const S_DIRECTORY = memory.data(OCTET_DIRECTORY_BYTES, 16);

const HIGHEST_MULTIPLE = 15;
/** llama.cpp's own correction to the unit. */
const S_UNIT_FACTOR: f32 = 0.9875;

function unitOf(block: usize): f32 {
  return loadF16(block) / 8;
}

function setPoint(octet: usize, points: usize, index: usize): void {
  store<u64>(octet * COORDINATES, load<u64>(points + index * COORDINATES), CODES);
}

function readHalfScales(multiples: usize, unit: f32): void {
  for (let half: usize = 0; half < HALVES; half++) setHalfScale(half, unit, fieldAt(multiples, half, 4));
}

function decodeXxsBlock(values: usize, block: usize): void {
  const unit = unitOf(block);
  for (let subBlock: usize = 0; subBlock < SUB_BLOCKS; subBlock++) {
    const indices = block + INDICES_AT + subBlock * XXS_SUB_BLOCK_BYTES;
    for (let along: usize = 0; along < OCTETS_PER_SUB_BLOCK; along++) {
      setPoint(subBlock * OCTETS_PER_SUB_BLOCK + along, XXS_POINTS, load<u8>(indices + along));
    }
    readSharedWord(subBlock, unit, load<u32>(indices + OCTETS_PER_SUB_BLOCK));
  }
  expandSigned(values, SIGNS);
}

function decodeXsBlock(values: usize, block: usize): void {
  for (let octet: usize = 0; octet < OCTETS; octet++) {
    const bits = u32(load<u16>(block + INDICES_AT + 2 * octet));
    setPoint(octet, XS_POINTS, bits & ((1 << XS_INDEX_BITS) - 1));
    setEvenSigns(octet, bits >> XS_INDEX_BITS);
  }
  readHalfScales(block + XS_MULTIPLES_AT, unitOf(block));
  expandSigned(values, SIGNS);
}

function decodeSBlock(values: usize, block: usize): void {
  for (let octet: usize = 0; octet < OCTETS; octet++) {
    const high = fieldAt(block + S_HIGH_BITS_AT, octet, 2);
    setPoint(octet, S_POINTS, (high << 8) | load<u8>(block + INDICES_AT + octet));
  }
  readHalfScales(block + S_MULTIPLES_AT, unitOf(block));
  expandSigned(values, block + S_SIGNS_AT);
}

/** For XXS too. */
function weighXs(batch: Batch): void {
  weighSuperBlocks(batch, 1);
}

function weighS(batch: Batch): void {
  if (batch.importance) weighSuperBlocks(batch, 2);
  else weighBySquareAndSpread(batch);
}

function encodeXxsBlock(batch: Batch, first: usize, block: usize): void {
  gatherSuperBlock(batch.values, batch.weights, first, 32);
  searchOddLevels();
  memory.fill(block, 0, XXS_BLOCK_BYTES);
  if (largestScale(SUB_BLOCKS) === 0) return;

  storeComputedF16(block, findMultiples(SUB_BLOCKS, HIGHEST_MULTIPLE));
  for (let subBlock: usize = 0; subBlock < SUB_BLOCKS; subBlock++) {
    const indices = block + INDICES_AT + subBlock * XXS_SUB_BLOCK_BYTES;
    for (let along: usize = 0; along < OCTETS_PER_SUB_BLOCK; along++) {
      store<u8>(indices + along, indexAt(subBlock * OCTETS_PER_SUB_BLOCK + along));
    }
    store<u32>(indices + OCTETS_PER_SUB_BLOCK, sharedWordOf(subBlock, multipleAt(subBlock)));
  }
}

function encodeXsBlock(batch: Batch, first: usize, block: usize): void {
  gatherSuperBlock(batch.values, batch.weights, first, 16);
  searchOddLevels();
  memory.fill(block, 0, XS_BLOCK_BYTES);
  if (largestScale(HALVES) === 0) return;

  storeComputedF16(block, findMultiples(HALVES, HIGHEST_MULTIPLE));
  packMultiples(block + XS_MULTIPLES_AT, HALVES);
  for (let octet: usize = 0; octet < OCTETS; octet++) {
    store<u16>(block + INDICES_AT + 2 * octet, indexAt(octet) | (evenSignsOf(octet) << XS_INDEX_BITS));
  }
}

function encodeSBlock(batch: Batch, first: usize, block: usize): void {
  gatherSuperBlock(batch.values, batch.weights, first, 16);
  searchOddLevels();
  memory.fill(block, 0, S_BLOCK_BYTES);

  storeComputedF16(block, findMultiples(HALVES, HIGHEST_MULTIPLE) * S_UNIT_FACTOR);
  packMultiples(block + S_MULTIPLES_AT, HALVES);
  memory.copy(block + S_SIGNS_AT, SIGNS, OCTETS);
  for (let octet: usize = 0; octet < OCTETS; octet++) {
    store<u8>(block + INDICES_AT + octet, indexAt(octet));
    putField(block + S_HIGH_BITS_AT, octet, 2, indexAt(octet) >> 8);
  }
}

/** It needs importances. */
export function encode_iq2_xxs(
  source: usize,
  destination: usize,
  rows: usize,
  columns: usize,
  importance: usize,
): void {
  chooseGrid(IQ2_XXS_GRID, IQ2_XXS_SIZE, COORDINATES, 2, XXS_DIRECTORY);
  const search = oddSearch();
  search.length = 32;
  search.steps = 6;
  search.step = 0.1;
  search.hasEvenSigns = true;
  search.fitsPeak = true;
  search.refit = Refit.Every;
  search.negligible = NEGLIGIBLE;
  encodeSuperBlocks(
    firstBatch(source, rows, columns, importance),
    destination,
    XXS_BLOCK_BYTES,
    weighXs,
    encodeXxsBlock,
  );
}

/** It needs importances. */
export function encode_iq2_xs(source: usize, destination: usize, rows: usize, columns: usize, importance: usize): void {
  chooseGrid(IQ2_XS_GRID, IQ2_XS_SIZE, COORDINATES, 2, XS_DIRECTORY);
  const search = oddSearch();
  search.length = 16;
  search.steps = 9;
  search.step = 0.1;
  search.hasEvenSigns = true;
  search.fitsPeak = false;
  search.refit = Refit.Strays;
  search.negligible = NEGLIGIBLE;
  encodeSuperBlocks(firstBatch(source, rows, columns, importance), destination, XS_BLOCK_BYTES, weighXs, encodeXsBlock);
}

export function encode_iq2_s(source: usize, destination: usize, rows: usize, columns: usize, importance: usize): void {
  chooseGrid(IQ2_S_GRID, IQ2_S_SIZE, COORDINATES, 1, S_DIRECTORY);
  const search = oddSearch();
  search.length = 16;
  search.steps = 9;
  search.step = 0.1;
  search.hasEvenSigns = false;
  search.fitsPeak = false;
  search.refit = Refit.Strays;
  search.negligible = 1e-8;
  encodeSuperBlocks(firstBatch(source, rows, columns, importance), destination, S_BLOCK_BYTES, weighS, encodeSBlock);
}

export function decode_iq2_xxs(source: usize, destination: usize, count: usize): void {
  expandOnce(XXS_POINTS, IQ2_XXS_GRID, IQ2_XXS_SIZE, COORDINATES, LEVELS);
  decodeSuperBlocks(source, destination, count, XXS_BLOCK_BYTES, decodeXxsBlock);
}

export function decode_iq2_xs(source: usize, destination: usize, count: usize): void {
  expandOnce(XS_POINTS, IQ2_XS_GRID, IQ2_XS_SIZE, COORDINATES, LEVELS);
  decodeSuperBlocks(source, destination, count, XS_BLOCK_BYTES, decodeXsBlock);
}

export function decode_iq2_s(source: usize, destination: usize, count: usize): void {
  expandOnce(S_POINTS, IQ2_S_GRID, IQ2_S_SIZE, COORDINATES, LEVELS);
  decodeSuperBlocks(source, destination, count, S_BLOCK_BYTES, decodeSBlock);
}
