// A cell is the 8 or 4 values that one point stands for. Off the grid, it moves to the neighbour with the least error:
//
//   error = Σ weight × (scale × level − value)²        level = lowest + spacing × coordinate
//
// A coordinate has only 3 or 8 levels, so the terms are worked out once, and a neighbour costs one addition for each
// coordinate. Here a lane is a scale: nearby scales mostly round to one point, and so share its list.
import { VECTOR_BYTES, where } from '../../vectors';
import { SUPER_BLOCK_SPAN, VALUES } from '../super-block';
import { cellValues, countOfNeighbours, firstNeighbour, indexOf, listOf, POINT_BYTES } from './neighbours';

/** Like WEIGHTS, for the choice among neighbours. */
export const NEIGHBOUR_WEIGHTS = memory.data(i32(SUPER_BLOCK_SPAN), 64);
/** One u16 for each cell of the super-block, in the source's order: its point's index in the grid. */
const INDICES = memory.data(128, 16);

/** A row for each of a cell's values, with a vector for each of up to eight coordinates. */
const ROW_SPAN: usize = 8 * VECTOR_BYTES;
const TERMS = memory.data(i32(ROW_SPAN * 8), 64);

function errorTerm(scaledLevel: v128, at: usize): v128 {
  const difference = f32x4.sub(scaledLevel, v128.load32_splat(at, VALUES));
  return f32x4.mul(f32x4.mul(v128.load32_splat(at, NEIGHBOUR_WEIGHTS), difference), difference);
}

/** Fills four rows of TERMS, for the values from `at`. */
function fillTerms(rows: usize, at: usize, scales: v128, lowest: f32, spacing: f32, levels: usize): void {
  let level = f32x4.splat(lowest);
  for (let term = rows; term < rows + levels * VECTOR_BYTES; term += VECTOR_BYTES) {
    const scaledLevel = f32x4.mul(scales, level);
    v128.store(term, errorTerm(scaledLevel, at), TERMS);
    v128.store(term, errorTerm(scaledLevel, at + 16), TERMS + ROW_SPAN);
    v128.store(term, errorTerm(scaledLevel, at + 32), TERMS + 2 * ROW_SPAN);
    v128.store(term, errorTerm(scaledLevel, at + 48), TERMS + 3 * ROW_SPAN);
    level = f32x4.add(level, f32x4.splat(spacing));
  }
}

// Each shift leaves one coordinate at bit 4, as the offset of its vector in a row.

function octetError(point: usize): v128 {
  let error = v128.load((point << 4) & 0x30, TERMS);
  error = f32x4.add(error, v128.load((point << 2) & 0x30, TERMS + ROW_SPAN));
  error = f32x4.add(error, v128.load(point & 0x30, TERMS + 2 * ROW_SPAN));
  error = f32x4.add(error, v128.load((point >> 2) & 0x30, TERMS + 3 * ROW_SPAN));
  error = f32x4.add(error, v128.load((point >> 4) & 0x30, TERMS + 4 * ROW_SPAN));
  error = f32x4.add(error, v128.load((point >> 6) & 0x30, TERMS + 5 * ROW_SPAN));
  error = f32x4.add(error, v128.load((point >> 8) & 0x30, TERMS + 6 * ROW_SPAN));
  return f32x4.add(error, v128.load((point >> 10) & 0x30, TERMS + 7 * ROW_SPAN));
}

function quartetError(point: usize): v128 {
  let error = v128.load((point << 4) & 0x70, TERMS);
  error = f32x4.add(error, v128.load((point << 1) & 0x70, TERMS + ROW_SPAN));
  error = f32x4.add(error, v128.load((point >> 2) & 0x70, TERMS + 2 * ROW_SPAN));
  return f32x4.add(error, v128.load((point >> 5) & 0x70, TERMS + 3 * ROW_SPAN));
}

/** The earliest wins a tie. If every error overflows, where llama.cpp aborts, that is the first. */
function bestNeighbours(list: u32, isOctet: bool): v128 {
  let neighbour = firstNeighbour(list);
  const end = neighbour + countOfNeighbours(list) * POINT_BYTES;
  let best = v128.load16_splat(neighbour);
  let least = f32x4.splat(F32.MAX_VALUE);
  do {
    const point = usize(load<u16>(neighbour));
    const error = isOctet ? inline.always(octetError(point)) : inline.always(quartetError(point));
    best = where(f32x4.lt(error, least), v128.load16_splat(neighbour), best);
    least = f32x4.pmin(least, error);
    neighbour += POINT_BYTES;
  } while (neighbour < end);
  return i32x4.shr_u(best, 16);
}

/** For each of four scales, the point of the grid for the cell at `at`, whose values round to `point`. */
export function pointsOnGrid(point: u32, at: usize, scales: v128, lowest: f32, spacing: f32): v128 {
  const list = inline.always(listOf(point));
  if (countOfNeighbours(list) === 0) return i32x4.splat(point);
  if (cellValues === 4) {
    inline.always(fillTerms(0, at, scales, lowest, spacing, 8));
    return inline.always(bestNeighbours(list, false));
  }
  inline.always(fillTerms(0, at, scales, lowest, spacing, 3));
  inline.always(fillTerms(4 * ROW_SPAN, at + 4 * VECTOR_BYTES, scales, lowest, spacing, 3));
  return inline.always(bestNeighbours(list, true));
}

/** The lowest coordinate of each lane's point. */
export function coordinateOf(points: v128, width: i32): v128 {
  return f32x4.convert_i32x4_s(v128.and(points, i32x4.splat((1 << width) - 1)));
}

export function keepPoint(cell: usize, point: u32): void {
  store<u16>(2 * cell, indexOf(point), INDICES);
}

export function indexAt(cell: usize): u32 {
  return load<u16>(2 * cell, INDICES);
}
