// Small operations on 128-bit vectors. The optimizer inlines functions of this size.
// Float minima and maxima are pmin and pmax throughout: min and max take several instructions on x86.

export const VECTOR_BYTES: usize = 16;
export const FLOAT_BYTES: usize = 4;

export function zeros(): v128 {
  return i32x4.splat(0);
}

/** Takes `chosen` in the lanes where a comparison held, and `otherwise` in the rest. */
export function where(mask: v128, chosen: v128, otherwise: v128): v128 {
  return v128.bitselect(chosen, otherwise, mask);
}

export function reciprocalOrZero(values: v128): v128 {
  return v128.and(f32x4.div(f32x4.splat(1), values), f32x4.ne(values, zeros()));
}

function swapHalves(values: v128): v128 {
  return v128.shuffle<f32>(values, values, 2, 3, 0, 1);
}

function swapNeighbours(values: v128): v128 {
  return v128.shuffle<f32>(values, values, 1, 0, 3, 2);
}

export function largestLane(values: v128): f32 {
  const pairs = f32x4.pmax(values, swapHalves(values));
  return f32x4.extract_lane(f32x4.pmax(pairs, swapNeighbours(pairs)), 0);
}

export function smallestLane(values: v128): f32 {
  const pairs = f32x4.pmin(values, swapHalves(values));
  return f32x4.extract_lane(f32x4.pmin(pairs, swapNeighbours(pairs)), 0);
}

export function sumOfCounts(counts: v128): f64 {
  const front = i32x4.extract_lane(counts, 0) + i32x4.extract_lane(counts, 1);
  return f64(front + i32x4.extract_lane(counts, 2) + i32x4.extract_lane(counts, 3));
}

/** Writes the four columns of a 4 × 4 matrix of 32-bit elements, `stride` bytes apart. */
export function storeColumns(row0: v128, row1: v128, row2: v128, row3: v128, destination: usize, stride: usize): void {
  const upperLeft = v128.shuffle<u32>(row0, row1, 0, 4, 1, 5);
  const upperRight = v128.shuffle<u32>(row0, row1, 2, 6, 3, 7);
  const lowerLeft = v128.shuffle<u32>(row2, row3, 0, 4, 1, 5);
  const lowerRight = v128.shuffle<u32>(row2, row3, 2, 6, 3, 7);
  v128.store(destination, v128.shuffle<u64>(upperLeft, lowerLeft, 0, 2));
  v128.store(destination + stride, v128.shuffle<u64>(upperLeft, lowerLeft, 1, 3));
  v128.store(destination + 2 * stride, v128.shuffle<u64>(upperRight, lowerRight, 0, 2));
  v128.store(destination + 3 * stride, v128.shuffle<u64>(upperRight, lowerRight, 1, 3));
}

/** Transposes 4 × 4 elements of 32 bits. Strides are in bytes. */
export function transposeWords(source: usize, sourceStride: usize, destination: usize, destinationStride: usize): void {
  const row0 = v128.load(source);
  const row1 = v128.load(source + sourceStride);
  const row2 = v128.load(source + 2 * sourceStride);
  const row3 = v128.load(source + 3 * sourceStride);
  storeColumns(row0, row1, row2, row3, destination, destinationStride);
}

/** For a few vectors, which `memory.copy` would take longer to set out on than to copy. */
export function copyVectors(destination: usize, source: usize, bytes: usize): void {
  for (let at: usize = 0; at < bytes; at += VECTOR_BYTES) v128.store(destination + at, v128.load(source + at));
}
