// The one way into the scale searches. native/ has the same ones for wider vectors, and gives the same bits.
import { scales as searchNatively } from '../../native';
import { copyVectors, FLOAT_BYTES } from '../../vectors';
import { gatherSuperBlock } from '../batch';
import {
  DEPTHS,
  groupSpan,
  SCALES,
  SUPER_BLOCK_SPAN,
  SUPER_BLOCK_VALUES,
  scatterCodes,
  Weighing,
} from '../super-block';
import { ErrorMeasure, searchAffine } from './affine';
import { searchByDescent } from './descent';
import { searchByStretching } from './stretch';
import { searchUneven } from './uneven';
import { searchUnsigned } from './unsigned';

export enum Method {
  Affine,
  AffineAbsolute,
  Stretch,
  Descent,
  Uneven,
  Unsigned,
}

/** native/request.h declares the same fields in the same order. Addresses are offsets into this module's memory. */
@unmanaged
export class Request {
  method: Method;
  /** A multiple of 32. */
  subBlocks: usize;
  /** The values of a sub-block: 8, 16 or 32. */
  length: usize;
  /** The lowest level is 0, but for stretch and descent, where it is −highestLevel − 1. */
  highestLevel: f32;
  // An affine search's trial t spreads the range over highestLevel + firstStretch + t × stretchStep levels.
  firstStretch: f32;
  stretchStep: f32;
  trials: i32;
  weighing: Weighing;

  values: usize;
  /** 0 to go by `weighing`. */
  weights: usize;
  /** The tables of ../uneven-grid.ts. */
  grid: usize;

  // The results. Only an affine search has depths, and the uneven one has no codes.
  scales: usize;
  depths: usize;
  /** A byte for each value: its level, shifted to start at 0. */
  codes: usize;
}

function searchUnsignedGroups(length: usize, highestMultiple: f32): void {
  for (let group: usize = 0; group < SUPER_BLOCK_SPAN; group += groupSpan(length)) {
    v128.store(group / length, searchUnsigned(group, group + groupSpan(length), highestMultiple), SCALES);
  }
}

function searchSuperBlock(request: Request, first: usize): void {
  const length = request.length;
  const highest = request.highestLevel;
  const method = request.method;
  const place = (first / length) * FLOAT_BYTES;
  const resultSpan = SUPER_BLOCK_SPAN / length;
  gatherSuperBlock(request.values, request.weights, first, length, request.weighing);

  if (method === Method.Stretch) searchByStretching(length, highest + 1);
  else if (method === Method.Descent) searchByDescent(length, highest + 1);
  else if (method === Method.Uneven) searchUneven();
  else if (method === Method.Unsigned) searchUnsignedGroups(length, highest);
  else {
    const measure = method === Method.Affine ? ErrorMeasure.Squared : ErrorMeasure.Absolute;
    searchAffine(length, highest, request.firstStretch, request.stretchStep, request.trials, measure);
    copyVectors(request.depths + place, DEPTHS, resultSpan);
  }
  copyVectors(request.scales + place, SCALES, resultSpan);

  const isSigned = method === Method.Stretch || method === Method.Descent;
  if (method !== Method.Uneven) scatterCodes(request.codes + first, length, isSigned ? highest + 1 : 0);
}

export function runSearch(request: Request): void {
  if (searchNatively(changetype<usize>(request))) return;
  const count = request.subBlocks * request.length;
  for (let first: usize = 0; first < count; first += SUPER_BLOCK_VALUES) searchSuperBlock(request, first);
}
