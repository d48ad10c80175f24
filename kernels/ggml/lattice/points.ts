// The IQ1, IQ2 and IQ3 types store each 8 or 4 values as the index of a point in a fixed grid.
//
// The files in grids/ hold a point as one u16 of fields, each of which chooses a coordinate from the type's levels:
//
//   8 coordinates   | 7 | 6 | 5 | 4 | 3 | 2 | 1 | 0 |   2 bits each
//   4 coordinates   |   3   |   2   |   1   |   0   |   3 bits each, which is one octal digit
//
// Each grid ascends in this form, so a point's index can be found by bisection.
//
// Decoders read a grid expanded, with one signed byte for each coordinate.

/** Fills `points` from a grid, unless that has been done: no grid starts at the origin. */
export function expandOnce(points: usize, grid: usize, count: usize, coordinates: usize, levels: usize): void {
  if (load<u32>(points) !== 0) return;
  const width: u32 = coordinates === 8 ? 2 : 3;
  const mask: u32 = (1 << width) - 1;
  for (let index: usize = 0; index < count; index++) {
    let fields = u32(load<u16>(grid + 2 * index));
    for (let coordinate: usize = 0; coordinate < coordinates; coordinate++, fields >>= width) {
      store<i8>(points + index * coordinates + coordinate, load<i8>(levels + (fields & mask)));
    }
  }
}
