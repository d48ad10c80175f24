// Rounding each coordinate of a cell gives a point that is seldom on the grid. Its neighbours are the grid's points at
// the least one, two or three distances from it, nearest first and then by index. Points are in the form of points.ts.
//
// A point's list is made when it is first needed, in a few microseconds, so nothing is built at start-up. Each grid has
// a directory of them, with a u32 for every point:   | where in LISTS it starts: 23 | its length: 9 |
import { VECTOR_BYTES, zeros } from '../../vectors';

export const POINT_BYTES: usize = 2;
/** The highest points are 0xaaaa and 0o7777. */
export const OCTET_DIRECTORY_BYTES = 4 * 0xaaab;
export const QUARTET_DIRECTORY_BYTES = 4 * 0o10000;

const UNKNOWN: u32 = 0;
const LENGTH_BITS: u32 = 9;
/** A list of no neighbours. */
const ON_GRID: u32 = 1 << LENGTH_BITS;

const LARGEST_GRID: usize = 2048;
/** The lists of all points of all six grids, of which the longest has 292 neighbours. Only those made take memory. */
const ALL_NEIGHBOURS: usize = 711033;
export const LISTS = memory.data(i32(ALL_NEIGHBOURS * POINT_BYTES), 16);
const DISTANCES = memory.data(i32(LARGEST_GRID * POINT_BYTES), 16);

let listed: usize = 0;

let grid: usize = 0;
let gridSize: usize = 0;
let shells = 0;
export let directory: usize = 0;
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
  const width = cellValues === 8 ? 2 : 3;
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

/** Adds the points at one distance to LISTS, and tells whether there were any. */
function listShell(distance: i16): bool {
  const before = listed;
  for (let at: usize = 0; at < gridSize * POINT_BYTES; at += VECTOR_BYTES) {
    let lanes = i16x8.bitmask(i16x8.eq(v128.load(at, DISTANCES), i16x8.splat(distance)));
    for (; lanes !== 0; lanes &= lanes - 1, listed++) {
      if (listed === ALL_NEIGHBOURS) unreachable();
      store<u16>(listed * POINT_BYTES, load<u16>(grid + at + usize(ctz(lanes)) * POINT_BYTES), LISTS);
    }
  }
  return listed > before;
}

function makeList(point: u32): u32 {
  if (u32(load<u16>(grid + indexOf(point) * POINT_BYTES)) === point) return ON_GRID;
  measureDistances(point);
  const first = listed;
  for (let distance: i16 = 1, shellsLeft = shells; shellsLeft > 0; distance++) {
    if (listShell(distance)) shellsLeft--;
  }
  return (u32(first) << LENGTH_BITS) | u32(listed - first);
}

/** A point's entry in the directory. */
export function listOf(point: u32): u32 {
  const entry = directory + 4 * usize(point);
  if (load<u32>(entry) === UNKNOWN) store<u32>(entry, makeList(point));
  return load<u32>(entry);
}

/** The native search cannot make lists, so it needs all of the chosen grid's beforehand. */
export function listEveryPoint(): void {
  const highest: u32 = cellValues === 8 ? 0xaaaa : 0o7777;
  if (load<u32>(directory + 4 * usize(highest)) !== UNKNOWN) return;
  for (let point: u32 = 0; point <= highest; point++) {
    // An octet's coordinates are never 3.
    if (cellValues === 4 || (point & (point >> 1) & 0x5555) === 0) listOf(point);
  }
}

export function firstNeighbour(list: u32): usize {
  return LISTS + usize(list >> LENGTH_BITS) * POINT_BYTES;
}

/** 0 for a point that is on the grid. */
export function countOfNeighbours(list: u32): usize {
  return usize(list & ((1 << LENGTH_BITS) - 1));
}
