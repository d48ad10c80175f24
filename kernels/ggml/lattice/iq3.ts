// The IQ3 types: each octet is two points of 4 coordinates, and has 8 signs. See blocks.ts.
//
//   IQ3_XXS   98 bytes  | unit × 4: f16 | 64 indices: u8 | for each sub-block, the shared word: u32 |
//   IQ3_S    110 bytes  | unit: f16 | low 8 bits of indices: 64 | ninth bits: 8 | signs: 32 | multiples: 4 |
//
//   multiples: 4 bits for each sub-block
import { loadF16 } from '../../floats/f16';
import { CODES, decodeSuperBlocks } from '../super-block';
import { expandSigned, fieldAt, readSharedWord, SIGNS, SUB_BLOCKS, setSubBlockScale } from './blocks';
import { IQ3_S_GRID, IQ3_S_SIZE } from './grids/iq3-s';
import { IQ3_XXS_GRID, IQ3_XXS_SIZE } from './grids/iq3-xxs';
import { expandOnce } from './points';

const XXS_BLOCK_BYTES: usize = 98;
const S_BLOCK_BYTES: usize = 110;
const INDICES_AT: usize = 2;
const XXS_WORDS_AT: usize = 66;
const S_NINTH_BITS_AT: usize = 66;
const S_SIGNS_AT: usize = 74;
const S_MULTIPLES_AT: usize = 106;

const QUARTETS: usize = 64;
const COORDINATES: usize = 4;
const XXS_LEVELS = memory.data<i8>([4, 12, 20, 28, 36, 44, 52, 62]);
const S_LEVELS = memory.data<i8>([1, 3, 5, 7, 9, 11, 13, 15]);
const XXS_POINTS = memory.data(i32(IQ3_XXS_SIZE * COORDINATES), 16);
const S_POINTS = memory.data(i32(IQ3_S_SIZE * COORDINATES), 16);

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

export function decode_iq3_xxs(source: usize, destination: usize, count: usize): void {
  expandOnce(XXS_POINTS, IQ3_XXS_GRID, IQ3_XXS_SIZE, COORDINATES, XXS_LEVELS);
  decodeSuperBlocks(source, destination, count, XXS_BLOCK_BYTES, decodeXxsBlock);
}

export function decode_iq3_s(source: usize, destination: usize, count: usize): void {
  expandOnce(S_POINTS, IQ3_S_GRID, IQ3_S_SIZE, COORDINATES, S_LEVELS);
  decodeSuperBlocks(source, destination, count, S_BLOCK_BYTES, decodeSBlock);
}
