// Working space for a batch of groups, which goes through each step together and stays in the first-level cache.
// One group alone would wait on a chain of divisions, and fill only one lane.
import { FLOAT_BYTES, VECTOR_BYTES } from '../vectors';

export const BATCH_VALUES: usize = 2048;
const SMALLEST_GROUP: usize = 32;
const GROUP_LANES_BYTES = i32((BATCH_VALUES / SMALLEST_GROUP) * FLOAT_BYTES);

// One f32 for each group.
export const MINIMA = memory.data(GROUP_LANES_BYTES, 16);
export const MAXIMA = memory.data(GROUP_LANES_BYTES, 16);
export const SCALES = memory.data(GROUP_LANES_BYTES, 16);
export const BIASES = memory.data(GROUP_LANES_BYTES, 16);
/** The scales or the biases, in their stored type. */
export const STORED = memory.data(GROUP_LANES_BYTES, 16);

export const ROUNDED_VALUES = memory.data(i32(BATCH_VALUES * FLOAT_BYTES), 16);
/** One byte for each code. */
export const CODES = memory.data(i32(BATCH_VALUES), 16);
/** The packed codes of all the groups, end to end. */
export const STREAM = memory.data(i32(BATCH_VALUES + VECTOR_BYTES), 16);
