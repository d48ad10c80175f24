// A cell is the 8 or 4 values that one point stands for. Here a group's cells move to the grid, each to the neighbour
// with the least weighted error. As everywhere a lane is a sub-block, but inside one cell's search it is a neighbour.
//
//   VALUES   [a0 b0 c0 d0] … [a7 b7 c7 d7]   [a8 b8 c8 d8] … [a15 b15 c15 d15]
//   POINTS   [a  b  c  d ]                   [a  b  c  d ]                          one u32 a cell
//
//   value ≈ scale × (coordinate + offset)
import { FLOAT_BYTES, smallestLane, VECTOR_BYTES, where, zeros } from '../../vectors';
import { groupSpan, SUPER_BLOCK_SPAN, VALUES } from '../super-block';
import { cellValues, countOfFours, FOUR_BYTES, firstFour, indexOf, listOf } from './neighbours';

/** The bytes of a vector for each cell of a group, which has up to eight. */
export const CELLS_SPAN: usize = 8 * VECTOR_BYTES;

// For the group in hand, a vector a cell.
export const POINTS = memory.data(i32(CELLS_SPAN), 64);
export const OFFSETS = memory.data(i32(CELLS_SPAN), 64);
/** A mask of the cells that had to move. */
export const STRAYS = memory.data(i32(CELLS_SPAN), 64);

/** Like WEIGHTS, for the choice among neighbours. */
export const NEIGHBOUR_WEIGHTS = memory.data(i32(SUPER_BLOCK_SPAN), 64);
/** One u16 for each cell of the super-block, in the source's order: its point's index in the grid. */
export const INDICES = memory.data(128, 16);

const LANE_SCALES = memory.data(16, 16);
const LANE_BESTS = memory.data(16, 16);

/** The lowest coordinate of each lane's point. */
export function coordinateOf(points: v128, width: i32): v128 {
  return f32x4.convert_i32x4_s(v128.and(points, i32x4.splat((1 << width) - 1)));
}

function errorTerm(coordinates: v128, at: usize, scale: v128, offset: v128): v128 {
  const difference = f32x4.sub(f32x4.mul(scale, f32x4.add(coordinates, offset)), v128.load32_splat(at, VALUES));
  return f32x4.mul(f32x4.mul(v128.load32_splat(at, NEIGHBOUR_WEIGHTS), difference), difference);
}

function addQuartet(error: v128, points: v128, width: i32, at: usize, scale: v128, offset: v128): v128 {
  const first = coordinateOf(points, width);
  const second = coordinateOf(i32x4.shr_u(points, width), width);
  const third = coordinateOf(i32x4.shr_u(points, 2 * width), width);
  const fourth = coordinateOf(i32x4.shr_u(points, 3 * width), width);
  error = f32x4.add(error, errorTerm(first, at, scale, offset));
  error = f32x4.add(error, errorTerm(second, at + 16, scale, offset));
  error = f32x4.add(error, errorTerm(third, at + 32, scale, offset));
  return f32x4.add(error, errorTerm(fourth, at + 48, scale, offset));
}

/** The earliest wins a tie. If every error overflows, where llama.cpp aborts, that is the first. */
function bestNeighbour(list: u32, width: i32, at: usize, scale: v128, offset: v128): u32 {
  let four = firstFour(list);
  const end = four + countOfFours(list) * FOUR_BYTES;
  let best = v128.load16x4_u(four);
  let least = f32x4.splat(F32.MAX_VALUE);
  do {
    const points = v128.load16x4_u(four);
    let error = addQuartet(zeros(), points, width, at, scale, offset);
    if (width === 2) error = addQuartet(error, i32x4.shr_u(points, 8), width, at + 64, scale, offset);
    best = where(f32x4.lt(error, least), points, best);
    least = f32x4.pmin(least, error);
    four += FOUR_BYTES;
  } while (four < end);
  v128.store(LANE_BESTS, best);
  const lane = ctz(i32x4.bitmask(f32x4.eq(least, f32x4.splat(smallestLane(least)))));
  return load<u32>(usize(lane) * FLOAT_BYTES, LANE_BESTS);
}

function moveCells(start: usize, end: usize, width: i32, values: usize): void {
  for (let at = start, cell: usize = 0; at < end; at += values * VECTOR_BYTES, cell += VECTOR_BYTES) {
    for (let lane: usize = 0; lane < VECTOR_BYTES; lane += FLOAT_BYTES) {
      const list = listOf(load<u32>(cell + lane, POINTS));
      const isStray = countOfFours(list) > 0;
      store<i32>(cell + lane, -i32(isStray), STRAYS);
      if (!isStray) continue;
      const scale = v128.load32_splat(lane, LANE_SCALES);
      const offset = v128.load32_splat(cell + lane, OFFSETS);
      store<u32>(cell + lane, bestNeighbour(list, width, at + lane, scale, offset), POINTS);
    }
  }
}

/** Moves POINTS onto the grid, and fills STRAYS. */
export function moveToGrid(start: usize, end: usize, scale: v128): void {
  v128.store(LANE_SCALES, scale);
  // Two copies, in each of which the shifts are constants.
  if (cellValues === 8) inline.always(moveCells(start, end, 2, 8));
  else inline.always(moveCells(start, end, 3, 4));
}

/** Writes a group's part of INDICES from POINTS. The sub-blocks in the lanes of `blank` get the index 0. */
export function keepIndices(group: usize, length: usize, blank: v128): void {
  const cells = length / cellValues;
  const firstSubBlock = (group / groupSpan(length)) * 4;
  for (let cell: usize = 0; cell < cells; cell++) {
    const at = cell * VECTOR_BYTES;
    // Every grid starts with the point 0.
    v128.store(at, v128.andnot(v128.load(at, POINTS), blank), POINTS);
    for (let lane: usize = 0; lane < 4; lane++) {
      const index = indexOf(load<u32>(at + lane * FLOAT_BYTES, POINTS));
      store<u16>(2 * ((firstSubBlock + lane) * cells + cell), index, INDICES);
    }
  }
}

export function indexAt(cell: usize): u32 {
  return load<u16>(2 * cell, INDICES);
}
