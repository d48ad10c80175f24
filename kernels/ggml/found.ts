// Searches a batch, and holds what was found until its blocks are packed. `first` is always the index of a value.
//
// With an importance matrix, the K types also search for the unit that their scales are multiples of. That is a search
// like the others, in which a super-block's scales are the values of one sub-block.
import { storeComputedF16 } from '../floats/f16';
import { FLOAT_BYTES } from '../vectors';
import { BATCH_SUPER_BLOCKS, BATCH_VALUES, Batch } from './batch';
import { BLOCK_VALUES } from './block-scales';
import { Method, Request, runSearch } from './search';
import { SUPER_BLOCK_VALUES } from './super-block';
import { GRID } from './uneven-grid';
import { sumWeights } from './weights';

export enum Side {
  Scales,
  Depths,
}

const SIDES: usize = 2;
const MOST_SUB_BLOCKS: usize = BATCH_VALUES / 16;
const REQUEST = memory.data(offsetof<Request>(), 16);
const FOUND_CODES = memory.data(i32(BATCH_VALUES), 64);

// Each of these has one half for each side.
const FOUND = memory.data(i32(SIDES * MOST_SUB_BLOCKS * FLOAT_BYTES), 64);
const UNITS = memory.data(i32(SIDES * BATCH_SUPER_BLOCKS * FLOAT_BYTES), 64);
const MULTIPLES = memory.data(i32(SIDES * MOST_SUB_BLOCKS), 64);

/** The address of the scale or depth of the sub-block that starts at `first`. Those of the next ones follow. */
export function foundAt(side: Side, first: usize, length: usize): usize {
  return FOUND + (usize(side) * MOST_SUB_BLOCKS + (first >> ctz(length))) * FLOAT_BYTES;
}

export function foundCodes(first: usize): usize {
  return FOUND_CODES + first;
}

/** For a search that leaves none, so that a sub-block with a scale of zero gets no codes of an earlier batch. */
export function clearFoundCodes(first: usize): void {
  memory.fill(foundCodes(first), 0, SUPER_BLOCK_VALUES);
}

function unitAt(side: Side, first: usize): usize {
  return UNITS + (usize(side) * BATCH_SUPER_BLOCKS + first / SUPER_BLOCK_VALUES) * FLOAT_BYTES;
}

function multiplesAt(side: Side, first: usize, length: usize): usize {
  return MULTIPLES + usize(side) * MOST_SUB_BLOCKS + (first >> ctz(length));
}

export function findScales(batch: Batch, method: Method, length: usize, highestLevel: f32): void {
  const request = changetype<Request>(REQUEST);
  request.method = method;
  request.subBlocks = batch.paddedCount / length;
  request.length = length;
  request.highestLevel = highestLevel;
  request.values = batch.values;
  request.weights = batch.weights;
  request.weighing = batch.weighing;
  request.grid = GRID;
  request.scales = foundAt(Side.Scales, 0, length);
  request.depths = foundAt(Side.Depths, 0, length);
  request.codes = FOUND_CODES;
  runSearch(request);
}

/** The trials are as in a `Request`. */
export function findAffine(
  batch: Batch,
  method: Method,
  length: usize,
  highestLevel: f32,
  firstStretch: f32,
  stretchStep: f32,
  trials: i32,
): void {
  const request = changetype<Request>(REQUEST);
  request.firstStretch = firstStretch;
  request.stretchStep = stretchStep;
  request.trials = trials;
  findScales(batch, method, length, highestLevel);
}

/** The finer search that every affine type uses with an importance matrix. */
export function findAffineFinely(batch: Batch, length: usize, highestLevel: f32): void {
  findAffine(batch, Method.Affine, length, highestLevel, -0.9, 0.05, 37);
}

export function findUnevenScales(batch: Batch): void {
  findScales(batch, Method.Uneven, BLOCK_VALUES, 0);
}

function findSideUnits(side: Side, method: Method, weights: usize, length: usize, highestMultiple: f32): void {
  const request = changetype<Request>(REQUEST);
  request.method = method;
  // In a short batch, the last of these are left from earlier ones, and their results are not read.
  request.subBlocks = BATCH_SUPER_BLOCKS;
  request.length = SUPER_BLOCK_VALUES / length;
  request.highestLevel = highestMultiple;
  request.values = foundAt(side, 0, length);
  request.weights = weights;
  request.scales = unitAt(side, 0);
  request.codes = multiplesAt(side, 0, length);
  runSearch(request);
}

/** Follows an affine search over sub-blocks of `length`. */
export function findUnsignedUnits(batch: Batch, length: usize, highestMultiple: f32): void {
  const weights = sumWeights(batch, length);
  findSideUnits(Side.Scales, Method.Unsigned, weights, length, highestMultiple);
  findSideUnits(Side.Depths, Method.Unsigned, weights, length, highestMultiple);
}

/** Follows a symmetric search. The multiples are shifted to start at 0. */
export function findSignedUnits(batch: Batch, length: usize, highestMultiple: f32): void {
  findSideUnits(Side.Scales, Method.Stretch, sumWeights(batch, length), length, highestMultiple);
}

/** Stores a super-block's unit as an f16, and gives its multiples as bytes. Those past its sub-blocks mean nothing. */
export function takeUnit(side: Side, first: usize, length: usize, destination: usize): v128 {
  storeComputedF16(destination, load<f32>(unitAt(side, first)));
  return v128.load(multiplesAt(side, first, length));
}
