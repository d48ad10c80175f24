// Rounding each coordinate of a cell gives a point that is seldom on the grid. Its neighbours are the grid's points at
// the least one, two or three distances from it, nearest first and then by index. Points are in the form of points.ts.
//
// A point's list is made when it is first met, in a few microseconds, so nothing is built at start-up. A list is stored
// in fours, and each lane takes a consecutive quarter of it, so that of two lanes the lower has the earlier neighbours:
//
//   neighbours   a b c d e f g        fours   [a c e g] [b d f g]
//
// Each grid has a directory, with a u32 for every point:   | first four: 24 | count of fours: 8 |
import { VECTOR_BYTES, zeros } from '../../vectors';

export const POINT_BYTES: usize = 2;
export const FOUR_BYTES: usize = 4 * POINT_BYTES;
/** The highest points are 0xaaaa and 0o7777. */
export const OCTET_DIRECTORY_BYTES = 4 * 0xaaab;
export const QUARTET_DIRECTORY_BYTES = 4 * 0o10000;

const UNKNOWN: u32 = 0;
/** A list of no fours. */
const ON_GRID: u32 = 1 << 8;

const LARGEST_GRID: usize = 2048;
/** The lists of all points of all six grids, of which the longest has 292 neighbours. Only those made take memory. */
const MOST_FOURS: usize = 189020;
const FOURS = memory.data(i32(MOST_FOURS * FOUR_BYTES), 16);
const DISTANCES = memory.data(i32(LARGEST_GRID * POINT_BYTES), 16);
const FOUND = memory.data(i32(LARGEST_GRID * POINT_BYTES), 16);

let storedFours: usize = 0;

let grid: usize = 0;
let gridSize: usize = 0;
let shells = 0;
let directory: usize = 0;
/** How many values make a cell of the chosen grid: 8 or 4. */
export let cellValues: usize = 0;

/** `distances` is how many of the least distances a list takes in. */
export function chooseGrid(points: usize, size: usize, coordinates: usize, distances: i32, entries: usize): void {
  grid = points;
  gridSize = size;
  cellValues = coordinates;
  shells = distances;
  directory = entries;
}

export function coordinateBits(): i32 {
  return cellValues === 8 ? 2 : 3;
}

/** The index of the last point of the grid that is not above `point`. */
export function indexOf(point: u32): usize {
  let index: usize = 0;
  for (let step = gridSize / 2; step > 0; step /= 2) {
    index = select<usize>(index + step, index, u32(load<u16>(grid + (index + step) * POINT_BYTES)) <= point);
  }
  return index;
}

/** Fills DISTANCES with the squared distance of each point of the grid, eight at a time. */
function measureDistances(point: u32): void {
  const width = coordinateBits();
  const mask = i16x8.splat((1 << i16(width)) - 1);
  for (let at: usize = 0; at < gridSize * POINT_BYTES; at += VECTOR_BYTES) {
    let theirs = v128.load(grid + at);
    let ours = i16x8.splat(i16(point));
    let distances = zeros();
    for (let coordinate: usize = 0; coordinate < cellValues; coordinate++) {
      const differences = i16x8.sub(v128.and(theirs, mask), v128.and(ours, mask));
      distances = i16x8.add(distances, i16x8.mul(differences, differences));
      theirs = i16x8.shr_u(theirs, width);
      ours = i16x8.shr_u(ours, width);
    }
    v128.store(at, distances, DISTANCES);
  }
}

/** Adds the points at one distance to the `count` in FOUND, and gives the new count. */
function findShell(distance: i16, count: usize): usize {
  for (let at: usize = 0; at < gridSize * POINT_BYTES; at += VECTOR_BYTES) {
    let lanes = i16x8.bitmask(i16x8.eq(v128.load(at, DISTANCES), i16x8.splat(distance)));
    for (; lanes !== 0; lanes &= lanes - 1, count++) {
      store<u16>(count * POINT_BYTES, load<u16>(grid + at + usize(ctz(lanes)) * POINT_BYTES), FOUND);
    }
  }
  return count;
}

function findNeighbours(point: u32): usize {
  measureDistances(point);
  let count: usize = 0;
  for (let distance: i16 = 1, shellsLeft = shells; shellsLeft > 0; distance++) {
    const before = count;
    count = findShell(distance, count);
    if (count > before) shellsLeft--;
  }
  return count;
}

function makeList(point: u32): u32 {
  if (u32(load<u16>(grid + indexOf(point) * POINT_BYTES)) === point) return ON_GRID;
  const count = findNeighbours(point);
  const fours = (count + 3) / 4;
  const first = storedFours;
  storedFours += fours;
  if (storedFours > MOST_FOURS) unreachable();
  for (let four: usize = 0; four < fours; four++) {
    for (let lane: usize = 0; lane < 4; lane++) {
      const neighbour = load<u16>(min(lane * fours + four, count - 1) * POINT_BYTES, FOUND);
      store<u16>((first + four) * FOUR_BYTES + lane * POINT_BYTES, neighbour, FOURS);
    }
  }
  return u32((first << 8) | fours);
}

/** A point's entry in the directory. */
export function listOf(point: u32): u32 {
  const entry = directory + 4 * usize(point);
  if (load<u32>(entry) === UNKNOWN) store<u32>(entry, makeList(point));
  return load<u32>(entry);
}

export function firstFour(list: u32): usize {
  return FOURS + usize(list >> 8) * FOUR_BYTES;
}

/** 0 for a point that is on the grid. */
export function countOfFours(list: u32): usize {
  return usize(list & 0xff);
}
