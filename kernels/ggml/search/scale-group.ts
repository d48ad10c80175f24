// With an importance matrix, the K types also search for the unit that their scales are multiples of.
// That search runs on the spare group, with one position for each sub-block:
//
//   VALUES    [scale depth 0 0]        WEIGHTS   the sum of the sub-block's weights, in every lane
import { FLOAT_BYTES, storeColumns, VECTOR_BYTES, zeros } from '../../vectors';
import { DEPTHS, groupSpan, LEVELS, SCALE_GROUP, SCALES, SUPER_BLOCK_SPAN, VALUES, WEIGHTS } from '../super-block';

export const SCALE_LANE: usize = 0;
export const DEPTH_LANE: usize = 1;

const MULTIPLES = memory.data(16, 16);

/** Fills the spare group from the results of a search over sub-blocks of `length`, and gives the position of its end. */
export function gatherScales(length: usize, hasDepths: bool): usize {
  let position = SCALE_GROUP;
  for (let group: usize = 0; group < SUPER_BLOCK_SPAN; group += groupSpan(length)) {
    let weights = zeros();
    for (let at = group; at < group + groupSpan(length); at += VECTOR_BYTES) {
      weights = f32x4.add(weights, v128.load(at, WEIGHTS));
    }
    const depths = hasDepths ? v128.load(group / length, DEPTHS) : zeros();
    storeColumns(v128.load(group / length, SCALES), depths, zeros(), zeros(), VALUES + position, VECTOR_BYTES);
    storeColumns(weights, weights, weights, weights, WEIGHTS + position, VECTOR_BYTES);
    position += 4 * VECTOR_BYTES;
  }
  return position;
}

/** The levels that a search left in one lane of the spare group, as bytes. Those past `count` mean nothing. */
export function foundMultiples(lane: usize, count: usize): v128 {
  for (let index: usize = 0; index < count; index++) {
    const level = load<f32>(SCALE_GROUP + index * VECTOR_BYTES + lane * FLOAT_BYTES, LEVELS);
    store<u8>(index, i32(level), MULTIPLES);
  }
  return v128.load(MULTIPLES);
}
