// Affine encodings: one group of 32, 64 or 128 values to a block, with codes of 2 to 8 bits.
//
//   | codes: group × bits | scale: T | bias: T |        value = code × scale + bias,   T is f32, f16 or bf16
//
//            input          codes are chosen under       decoding
//   MLX      rounded to T   the f32 scale and bias       T(T(code × scale) + bias)
//   FLASH    as it is       the stored scale and bias    in f32
//
// The refined encoder of either takes the input as it is, and chooses codes under the stored scale and bias.
import { advance, Batch, firstBatch } from '../ggml/batch';
import { gatherGroup, weighBatch } from '../refined/groups';
import { searchStoredLine } from '../refined/lines';
import { copy_strided } from '../strided-copy';
import { FLOAT_BYTES } from '../vectors';
import { BATCH_VALUES, BIASES, CODES, ROUNDED_VALUES, SCALES, STORED, STREAM } from './batch';
import {
  bytesOfFloat,
  FloatType,
  narrowFloats,
  needsNoRounding,
  roundFloats,
  roundLanes,
  widenFloats,
} from './float-types';
import { addBiases, chooseCodes, scaleCodes } from './levels';
import { packCodes, unpackCodes } from './packing';
import { findExtremes, findFlashScales, findMlxScales, respellNanScales } from './scales';

/** Of the refined search. More take little off the error, and with eight it is no faster than mlx-lm. */
const TRIALS = 5;

// The encoding that the next calls use.
let bits: i32 = 0;
let group: usize = 0;
let floatType = FloatType.F32;
let isMlx = false;
let codeBytes: usize = 0;
let floatBytes: usize = 0;
let blockBytes: usize = 0;

/** Chooses the encoding for `encode_affine` and `decode_affine`. */
export function select_affine(codeBits: i32, groupValues: usize, type: FloatType, mlxArithmetic: bool): void {
  bits = codeBits;
  group = groupValues;
  floatType = type;
  isMlx = mlxArithmetic;
  codeBytes = (group * usize(bits)) / 8;
  floatBytes = bytesOfFloat(type);
  blockBytes = codeBytes + 2 * floatBytes;
}

/** Fills SCALES and BIASES from each group's extremes. */
function findScales(values: usize, groups: usize): void {
  const highestCode = f32((1 << bits) - 1);
  findExtremes(values, groups, group);
  if (isMlx) findMlxScales(groups, highestCode);
  else findFlashScales(groups, highestCode, floatType);
}

function packBatch(blocks: usize, groups: usize): void {
  packCodes(CODES, STREAM, groups * group, bits);
  copy_strided(STREAM, codeBytes, blocks, blockBytes, codeBytes, groups);
  narrowFloats(floatType, SCALES, STORED, groups);
  if (isMlx) respellNanScales(floatType, groups);
  copy_strided(STORED, floatBytes, blocks + codeBytes, blockBytes, floatBytes, groups);
  narrowFloats(floatType, BIASES, STORED, groups);
  copy_strided(STORED, floatBytes, blocks + codeBytes + floatBytes, blockBytes, floatBytes, groups);
}

function encodeBatch(values: usize, blocks: usize, count: usize): void {
  const groups = count / group;
  if (isMlx && !needsNoRounding(floatType, values, count)) {
    roundFloats(floatType, values, ROUNDED_VALUES, count);
    values = ROUNDED_VALUES;
  }
  findScales(values, groups);
  chooseCodes(values, groups, group, (1 << bits) - 1);
  packBatch(blocks, groups);
}

/** For the `count` values of a weighed batch that start at the index `first`. */
function refineBatch(batch: Batch, first: usize, blocks: usize, count: usize): void {
  const values = batch.values + first * FLOAT_BYTES;
  const groups = count / group;
  const highestCode = (1 << bits) - 1;
  findScales(values, groups);
  for (let done: usize = 0; done < groups; done += 4) {
    const at = done * FLOAT_BYTES;
    const four = gatherGroup(0, batch, first + done * group, group, 0, f32(highestCode));
    const plainScale = roundLanes(floatType, v128.load(at, SCALES));
    searchStoredLine(four, TRIALS, floatType, plainScale, roundLanes(floatType, v128.load(at, BIASES)));
    v128.store(at, four.scale, SCALES);
    v128.store(at, four.offset, BIASES);
  }
  chooseCodes(values, groups, group, highestCode);
  packBatch(blocks, groups);
}

function gatherFloats(first: usize, destination: usize, groups: usize): void {
  copy_strided(first, blockBytes, STORED, floatBytes, floatBytes, groups);
  widenFloats(floatType, STORED, destination, groups);
}

function decodeBatch(blocks: usize, values: usize, count: usize): void {
  const groups = count / group;
  copy_strided(blocks, blockBytes, STREAM, codeBytes, codeBytes, groups);
  unpackCodes(STREAM, CODES, count, bits);
  gatherFloats(blocks + codeBytes, SCALES, groups);
  gatherFloats(blocks + codeBytes + floatBytes, BIASES, groups);

  const roundsEachStep = isMlx && floatType !== FloatType.F32;
  scaleCodes(values, groups, group);
  if (roundsEachStep) roundFloats(floatType, values, values, count);
  addBiases(values, groups, group);
  if (roundsEachStep) roundFloats(floatType, values, values, count);
}

export function encode_affine(source: usize, destination: usize, rows: usize, columns: usize): void {
  const count = rows * columns;
  for (let done: usize = 0; done < count; done += BATCH_VALUES) {
    const blocks = destination + (done / group) * blockBytes;
    encodeBatch(source + done * FLOAT_BYTES, blocks, min(BATCH_VALUES, count - done));
  }
}

export function encode_affine_refined(from: usize, to: usize, rows: usize, columns: usize, importance: usize): void {
  for (const batch = firstBatch(from, rows, columns, importance); batch.count > 0; advance(batch)) {
    weighBatch(batch);
    for (let first: usize = 0; first < batch.count; first += BATCH_VALUES) {
      const blocks = to + ((batch.start + first) / group) * blockBytes;
      refineBatch(batch, first, blocks, min(BATCH_VALUES, batch.count - first));
    }
  }
}

export function decode_affine(source: usize, destination: usize, count: usize): void {
  for (let done: usize = 0; done < count; done += BATCH_VALUES) {
    const blocks = source + (done / group) * blockBytes;
    decodeBatch(blocks, destination + done * FLOAT_BYTES, min(BATCH_VALUES, count - done));
  }
}
