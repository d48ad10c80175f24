// Searches for scale ≈ unit × multiple and depth ≈ unit × multiple, side by side.
import { storeComputedF16 } from '../../floats/f16';
import { SCALE_GROUP } from '../super-block';
import { gatherScales } from './scale-group';
import { searchUnsigned } from './unsigned';

/** Follows an affine search. Stores the two units as consecutive f16, and leaves the rest to `foundMultiples`. */
export function searchUnits(length: usize, highestMultiple: f32, destination: usize): void {
  const units = searchUnsigned(SCALE_GROUP, gatherScales(length, true), highestMultiple);
  storeComputedF16(destination, f32x4.extract_lane(units, 0));
  storeComputedF16(destination + 2, f32x4.extract_lane(units, 1));
}
