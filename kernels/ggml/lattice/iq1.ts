// The IQ1 types: each octet is a point of 8 coordinates of −8, 0 or 8. In place of signs, one bit shifts all eight up
// by 1, or down if it is set. See blocks.ts.
//
//   IQ1_S  50 bytes  | unit × 8: f16 | low 8 bits of indices: 32 | for each sub-block, a word: u16 |
//
//          word:     | down: 1 | multiple: 3 | 4 × high bits of an index: 3 |
//
//   IQ1_M  56 bytes  | low 8 bits of indices: 32 | for each octet, a nibble: 16 | 4 words: u16 |
//
//          nibble:   | down: 1 | high bits of the index: 3 |
//          word i:   | nibble i of the f16 of unit × 8 | 4 × multiple of half a sub-block: 3 |
import { loadF16, storeComputedF16 } from '../../floats/f16';
import { VECTOR_BYTES } from '../../vectors';
import { Batch, encodeSuperBlocks, firstBatch, gatherSuperBlock } from '../batch';
import { expandSymmetric } from '../sub-scales';
import { CODES, decodeSuperBlocks, groupSpan, LEVELS, subBlockStart, VALUES, WEIGHTS } from '../super-block';
import { weighByAnyImportance } from '../weights';
import {
  fieldAt,
  HALVES,
  OCTETS,
  OCTETS_PER_SUB_BLOCK,
  putField,
  SUB_BLOCKS,
  setHalfScale,
  setSubBlockScale,
} from './blocks';
import { indexAt } from './cells';
import { IQ1_GRID, IQ1_SIZE } from './grids/iq1';
import { findMultiples, largestScale, multipleAt } from './multiples';
import { chooseGrid, OCTET_DIRECTORY_BYTES } from './neighbours';
import { expandOnce } from './points';
import { isShiftedDown, searchShiftedLevels } from './shifted-levels';

const S_BLOCK_BYTES: usize = 50;
const S_INDICES_AT: usize = 2;
const S_WORDS_AT: usize = 34;
const M_BLOCK_BYTES: usize = 56;
const M_NIBBLES_AT: usize = 32;
const M_WORDS_AT: usize = 48;
const M_WORDS: usize = 4;
const M_MULTIPLES_PER_WORD: usize = 4;
const THREE_BITS: u32 = 0b111;

const COORDINATES: usize = 8;
const GRID_LEVELS = memory.data<i8>([-8, 0, 8]);
const POINTS = memory.data(i32(IQ1_SIZE * COORDINATES), 16);
const JOINED_F16 = memory.data(2, 2);
const DIRECTORY = memory.data(OCTET_DIRECTORY_BYTES, 16);

const S_LENGTH: usize = 32;
const M_LENGTH: usize = 16;
const S_NEGLIGIBLE: f32 = 1e-12;
const M_NEGLIGIBLE: f32 = 1e-7;
const HIGHEST_MULTIPLE = 7;
// llama.cpp's own corrections to the unit.
const S_UNIT_FACTOR: f32 = 1.125;
const M_UNIT_FACTOR: f32 = 1.1125;

function setShiftedPoint(octet: usize, lowBits: usize, highBits: usize, down: u32): void {
  const point = v128.load64_zero(((highBits << 8) | lowBits) * COORDINATES, POINTS);
  const shift = i8x16.splat(i8(1 - 2 * down));
  v128.store64_lane(CODES + octet * COORDINATES, i8x16.add(point, shift), 0);
}

function decodeSBlock(values: usize, block: usize): void {
  const unit = loadF16(block) / 8;
  for (let subBlock: usize = 0; subBlock < SUB_BLOCKS; subBlock++) {
    const word = u32(load<u16>(block + S_WORDS_AT + 2 * subBlock));
    setSubBlockScale(subBlock, unit, (word >> 12) & THREE_BITS);
    for (let along: usize = 0; along < OCTETS_PER_SUB_BLOCK; along++) {
      const octet = subBlock * OCTETS_PER_SUB_BLOCK + along;
      const highBits = (word >> (3 * u32(along))) & THREE_BITS;
      setShiftedPoint(octet, load<u8>(block + S_INDICES_AT + octet), highBits, word >> 15);
    }
  }
  expandSymmetric(values, 0);
}

/** The f16 whose nibbles top the four words. */
function scatteredF16(words: usize): f32 {
  let bits: u32 = 0;
  for (let index: usize = 0; index < M_WORDS; index++) {
    bits |= (u32(load<u16>(words + 2 * index)) >> 12) << (4 * u32(index));
  }
  store<u16>(JOINED_F16, bits);
  return loadF16(JOINED_F16);
}

function readMScales(words: usize): void {
  const unit = scatteredF16(words) / 8;
  for (let index: usize = 0; index < M_WORDS; index++) {
    let multiples = u32(load<u16>(words + 2 * index));
    for (let along: usize = 0; along < M_MULTIPLES_PER_WORD; along++, multiples >>= 3) {
      setHalfScale(index * M_MULTIPLES_PER_WORD + along, unit, multiples & THREE_BITS);
    }
  }
}

function decodeMBlock(values: usize, block: usize): void {
  for (let octet: usize = 0; octet < OCTETS; octet++) {
    const nibble = fieldAt(block + M_NIBBLES_AT, octet, 4);
    setShiftedPoint(octet, load<u8>(block + octet), nibble & THREE_BITS, nibble >> 3);
  }
  readMScales(block + M_WORDS_AT);
  expandSymmetric(values, 0);
}

function encodeSBlock(batch: Batch, first: usize, block: usize): void {
  gatherSuperBlock(batch.values, batch.weights, first, S_LENGTH);
  searchShiftedLevels(S_LENGTH, S_NEGLIGIBLE);
  const hasScales = largestScale(SUB_BLOCKS) !== 0;
  storeComputedF16(block, findMultiples(SUB_BLOCKS, HIGHEST_MULTIPLE) * S_UNIT_FACTOR);
  for (let subBlock: usize = 0; subBlock < SUB_BLOCKS; subBlock++) {
    let word = hasScales ? (isShiftedDown(subBlock, 0) << 15) | (multipleAt(subBlock) << 12) : 0;
    for (let along: usize = 0; along < OCTETS_PER_SUB_BLOCK; along++) {
      const octet = subBlock * OCTETS_PER_SUB_BLOCK + along;
      store<u8>(block + S_INDICES_AT + octet, indexAt(octet));
      word |= (indexAt(octet) >> 8) << (3 * u32(along));
    }
    store<u16>(block + S_WORDS_AT + 2 * subBlock, word);
  }
}

/** The least-squares unit for the levels and multiples found. Its sums run through the whole block, so in one lane. */
function refittedUnit(unit: f32): f32 {
  let correlation: f32 = 0;
  let energy: f32 = 0;
  for (let half: usize = 0; half < HALVES; half++) {
    const odd = f32(i32(2 * multipleAt(half) + 1));
    const start = subBlockStart(half, M_LENGTH);
    for (let at = start; at < start + groupSpan(M_LENGTH); at += VECTOR_BYTES) {
      const level = load<f32>(at, LEVELS) * odd;
      const weighted = load<f32>(at, WEIGHTS) * level;
      correlation += weighted * load<f32>(at, VALUES);
      energy += weighted * level;
    }
  }
  return energy > 0 ? correlation / energy : unit;
}

function writeMScales(words: usize): void {
  storeComputedF16(JOINED_F16, refittedUnit(findMultiples(HALVES, HIGHEST_MULTIPLE)) * M_UNIT_FACTOR);
  for (let index: usize = 0; index < M_WORDS; index++) {
    let word = fieldAt(JOINED_F16, index, 4) << 12;
    for (let along: usize = 0; along < M_MULTIPLES_PER_WORD; along++) {
      word |= multipleAt(index * M_MULTIPLES_PER_WORD + along) << (3 * u32(along));
    }
    store<u16>(words + 2 * index, word);
  }
}

function encodeMBlock(batch: Batch, first: usize, block: usize): void {
  gatherSuperBlock(batch.values, batch.weights, first, M_LENGTH);
  searchShiftedLevels(M_LENGTH, M_NEGLIGIBLE);
  const hasScales = largestScale(HALVES) !== 0;
  memory.fill(block, 0, M_BLOCK_BYTES);
  for (let octet: usize = 0; octet < OCTETS; octet++) {
    const down = hasScales ? isShiftedDown(octet / 2, octet % 2) : 0;
    store<u8>(block + octet, indexAt(octet));
    putField(block + M_NIBBLES_AT, octet, 4, (down << 3) | (indexAt(octet) >> 8));
  }
  if (hasScales) writeMScales(block + M_WORDS_AT);
}

/** It needs importances. */
export function encode_iq1_s(source: usize, destination: usize, rows: usize, columns: usize, importance: usize): void {
  chooseGrid(IQ1_GRID, IQ1_SIZE, COORDINATES, 3, DIRECTORY);
  encodeSuperBlocks(
    firstBatch(source, rows, columns, importance),
    destination,
    S_BLOCK_BYTES,
    weighByAnyImportance,
    encodeSBlock,
  );
}

export function encode_iq1_m(source: usize, destination: usize, rows: usize, columns: usize, importance: usize): void {
  chooseGrid(IQ1_GRID, IQ1_SIZE, COORDINATES, 3, DIRECTORY);
  encodeSuperBlocks(
    firstBatch(source, rows, columns, importance),
    destination,
    M_BLOCK_BYTES,
    weighByAnyImportance,
    encodeMBlock,
  );
}

export function decode_iq1_s(source: usize, destination: usize, count: usize): void {
  expandOnce(POINTS, IQ1_GRID, IQ1_SIZE, COORDINATES, GRID_LEVELS);
  decodeSuperBlocks(source, destination, count, S_BLOCK_BYTES, decodeSBlock);
}

export function decode_iq1_m(source: usize, destination: usize, count: usize): void {
  expandOnce(POINTS, IQ1_GRID, IQ1_SIZE, COORDINATES, GRID_LEVELS);
  decodeSuperBlocks(source, destination, count, M_BLOCK_BYTES, decodeMBlock);
}
