// Encodings with one scale for a group of 16 to 128 values: those of compressed-tensors, and MLX's modes.
//
//   | codes: group × 4 or 8 bits, the first in the lowest | scale |        value = level × scale ÷ global
//
// Both libraries compute in the model's float type T. So a value is rounded to T, and so is its quotient by the scale,
// unless a global scale has made that f32.
import { FloatType, needsNoRounding, roundFloats } from '../affine/float-types';
import { packCodes, unpackCodes } from '../affine/packing';
import { advance, BATCH_VALUES, Batch, firstBatch } from '../ggml/batch';
import { gatherGroup, weighBatch } from '../refined/groups';
import { searchStoredScale } from '../refined/lines';
import { largest_magnitude } from '../statistics';
import { copy_strided } from '../strided-copy';
import { FLOAT_BYTES, VECTOR_BYTES } from '../vectors';
import { bitsOf, chooseCodes, Levels, levelsOfCodes } from './levels';
import { bytesOfScale, narrowScales, plainScales, Scales, Scheme, widenScales } from './scales';
import { bestScale } from './search';

const SMALLEST_GROUP: usize = 16;
/** Of the refined search for integers. */
const TRIALS = 12;

export const QUOTIENTS = memory.data(i32(BATCH_VALUES * FLOAT_BYTES), 16);
export const CODES = memory.data(i32(BATCH_VALUES), 16);
/** The packed codes of all a batch's groups, end to end. */
const STREAM = memory.data(i32(BATCH_VALUES + VECTOR_BYTES), 16);
/** One f32 for each group, and the same in their stored form. */
const SCALES = memory.data(i32((BATCH_VALUES / SMALLEST_GROUP) * FLOAT_BYTES), 16);
const STORED = memory.data(i32((BATCH_VALUES / SMALLEST_GROUP) * FLOAT_BYTES), 16);

const SCHEME = memory.data(offsetof<Scheme>(), 16);

export function selected(): Scheme {
  return changetype<Scheme>(SCHEME);
}

/** Chooses the encoding for the kernels of this folder. */
export function select_scaled(levels: Levels, scales: Scales, group: usize, type: FloatType, isMlx: bool): void {
  const scheme = selected();
  scheme.levels = levels;
  scheme.scales = scales;
  scheme.group = group;
  scheme.floatType = type;
  scheme.isMlx = isMlx;
  scheme.global = 1;
}

/** Follows `select_scaled`, for NVFP4. */
export function select_global_scale(global: f32): void {
  selected().global = global;
}

function codeBytes(scheme: Scheme): usize {
  return (scheme.group * usize(bitsOf(scheme.levels))) / 8;
}

function blockBytes(scheme: Scheme): usize {
  return codeBytes(scheme) + bytesOfScale(scheme);
}

/** Gives the address of the values as T holds them: where they are, or in QUOTIENTS. It may go on to a multiple of 16. */
export function inFloatType(scheme: Scheme, values: usize, count: usize): usize {
  if (needsNoRounding(scheme.floatType, values, count)) return values;
  roundFloats(scheme.floatType, values, QUOTIENTS, count);
  return QUOTIENTS;
}

/** It is a true division, as a reciprocal would change some codes. A divisor of zero gives zeros. */
export function divide(values: usize, quotients: usize, count: usize, divisor: f32): void {
  const divisors = f32x4.splat(divisor === 0 ? Infinity : divisor);
  for (let at: usize = 0; at < count * FLOAT_BYTES; at += VECTOR_BYTES) {
    v128.store(quotients + at, f32x4.div(v128.load(values + at), divisors));
  }
}

export function multiply(values: usize, products: usize, count: usize, factor: f32): void {
  for (let at: usize = 0; at < count * FLOAT_BYTES; at += VECTOR_BYTES) {
    v128.store(products + at, f32x4.mul(v128.load(values + at), f32x4.splat(factor)));
  }
}

export function roundQuotients(scheme: Scheme, count: usize): void {
  if (scheme.floatType !== FloatType.F32) roundFloats(scheme.floatType, QUOTIENTS, QUOTIENTS, count);
}

function findPlainScales(scheme: Scheme, values: usize, groups: usize): void {
  const span = scheme.group * FLOAT_BYTES;
  for (let index: usize = 0; index < groups; index++) {
    store<f32>(index * FLOAT_BYTES, largest_magnitude(values + index * span, scheme.group), SCALES);
  }
  for (let at: usize = 0; at < groups * FLOAT_BYTES; at += VECTOR_BYTES) {
    v128.store(at, plainScales(scheme, v128.load(at, SCALES)), SCALES);
  }
}

/** Fills QUOTIENTS with each value in units of its group's scale. */
function divideByScales(scheme: Scheme, values: usize, groups: usize): void {
  for (let index: usize = 0; index < groups; index++) {
    const at = index * scheme.group * FLOAT_BYTES;
    divide(values + at, QUOTIENTS + at, scheme.group, load<f32>(index * FLOAT_BYTES, SCALES) / scheme.global);
  }
}

function packBatch(scheme: Scheme, batch: Batch, destination: usize): void {
  const groups = batch.count / scheme.group;
  const blocks = destination + (batch.start / scheme.group) * blockBytes(scheme);
  chooseCodes(scheme.levels, QUOTIENTS, CODES, batch.count);
  packCodes(CODES, STREAM, batch.count, bitsOf(scheme.levels));
  copy_strided(STREAM, codeBytes(scheme), blocks, blockBytes(scheme), codeBytes(scheme), groups);
  narrowScales(scheme, SCALES, STORED, groups);
  const scaleBytes = bytesOfScale(scheme);
  copy_strided(STORED, scaleBytes, blocks + codeBytes(scheme), blockBytes(scheme), scaleBytes, groups);
}

export function encode_scaled(source: usize, destination: usize, rows: usize, columns: usize): void {
  const scheme = selected();
  const dividesInF32 = scheme.scales === Scales.E4M3 && !scheme.isMlx;
  for (const batch = firstBatch(source, rows, columns, 0); batch.count > 0; advance(batch)) {
    const values = inFloatType(scheme, batch.values, batch.count);
    findPlainScales(scheme, values, batch.count / scheme.group);
    divideByScales(scheme, values, batch.count / scheme.group);
    if (!dividesInF32) roundQuotients(scheme, batch.count);
    packBatch(scheme, batch, destination);
  }
}

function refineIntegerScales(scheme: Scheme, batch: Batch): void {
  const middle = f32(i32(1) << (bitsOf(scheme.levels) - 1));
  for (let first: usize = 0; first < batch.count; first += 4 * scheme.group) {
    const at = (first / scheme.group) * FLOAT_BYTES;
    const four = gatherGroup(0, batch, first, scheme.group, -middle, middle - 1);
    searchStoredScale(four, TRIALS, scheme.floatType, v128.load(at, SCALES));
    v128.store(at, four.scale, SCALES);
  }
}

function refineFloatScales(scheme: Scheme, batch: Batch): void {
  for (let index: usize = 0; index < batch.count / scheme.group; index++) {
    const at = index * scheme.group * FLOAT_BYTES;
    const weights = batch.weights ? batch.weights + at : 0;
    const plain = load<f32>(index * FLOAT_BYTES, SCALES);
    store<f32>(index * FLOAT_BYTES, bestScale(scheme, batch.values + at, weights, plain), SCALES);
  }
}

/** For 4-bit levels. Integers need importances. Nothing is rounded to T but the scales. */
export function encode_scaled_refined(from: usize, to: usize, rows: usize, columns: usize, importance: usize): void {
  const scheme = selected();
  for (const batch = firstBatch(from, rows, columns, importance); batch.count > 0; advance(batch)) {
    if (importance) weighBatch(batch);
    findPlainScales(scheme, batch.values, batch.count / scheme.group);
    if (scheme.levels === Levels.E2M1) refineFloatScales(scheme, batch);
    else refineIntegerScales(scheme, batch);
    divideByScales(scheme, batch.values, batch.count / scheme.group);
    packBatch(scheme, batch, to);
  }
}

function decodeBatch(scheme: Scheme, blocks: usize, values: usize, count: usize): void {
  const groups = count / scheme.group;
  const scaleBytes = bytesOfScale(scheme);
  copy_strided(blocks, blockBytes(scheme), STREAM, codeBytes(scheme), codeBytes(scheme), groups);
  unpackCodes(STREAM, CODES, count, bitsOf(scheme.levels));
  levelsOfCodes(scheme.levels, CODES, values, count);
  copy_strided(blocks + codeBytes(scheme), blockBytes(scheme), STORED, scaleBytes, scaleBytes, groups);
  widenScales(scheme, STORED, SCALES, groups);
  for (let index: usize = 0; index < groups; index++) {
    const own = values + index * scheme.group * FLOAT_BYTES;
    multiply(own, own, scheme.group, load<f32>(index * FLOAT_BYTES, SCALES) / scheme.global);
  }
}

export function decode_scaled(source: usize, destination: usize, count: usize): void {
  const scheme = selected();
  for (let done: usize = 0; done < count; done += BATCH_VALUES) {
    const blocks = source + (done / scheme.group) * blockBytes(scheme);
    decodeBatch(scheme, blocks, destination + done * FLOAT_BYTES, min(BATCH_VALUES, count - done));
  }
}
