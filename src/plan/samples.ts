import { encodingOf, rowLength, valueCount } from '../tensor/encoding.js';
import { subextent } from '../tensor/values.js';
import type { View } from '../tensor/view.js';
import { type Unit, unitsOf } from './units.js';

/** Some whole rows of a view. */
interface Sample extends Unit {
  /** Of a transposed unit, which is read whole: how many of its columns to take, as they are the output's rows. */
  readonly takenColumns?: number;
}

/** Many places, since experts and heads differ, and each a read that is worth a request. */
const PLACES = 32;
const VALUES_PER_PLACE = 4096;
/** Its multiples spread evenly, so the places favour neither the first row nor any row of a head. */
const GOLDEN_RATIO = 0.618_033_988_75;

function samplesAt(view: View, unit: Unit, offsets: readonly number[]): Sample[] {
  if (offsets.length === 0) return [];
  const { extent, start, columns } = unit;
  const wantedRows = Math.ceil(VALUES_PER_PLACE / rowLength(view.shape));
  if (view.transposed) return [{ ...unit, takenColumns: Math.min(columns, offsets.length * wantedRows) }];
  const canBeCut = columns % encodingOf(view.dtype).blockValues === 0;
  if (!canBeCut || offsets.length * wantedRows >= unit.rows) return [unit];
  return offsets.map((offset) => {
    const first = Math.min(Math.floor(offset / columns), unit.rows - wantedRows) * columns;
    const values = wantedRows * columns;
    return { extent: subextent(extent, view.dtype, first, values), start: start + first, rows: wantedRows, columns };
  });
}

/** Rows from all over a view, and the same ones on every run. `boundary` is as for `unitsOf`. */
export function samplesOf(view: View, boundary: number): Sample[] {
  const stride = valueCount(view.shape) / PLACES;
  const places = Array.from({ length: PLACES }, (_, place) => stride * (place + (((place + 1) * GOLDEN_RATIO) % 1)));
  const samples: Sample[] = [];
  let passed = 0;
  for (const unit of unitsOf(view, boundary)) {
    const offsets = places
      .map((place) => place - passed)
      .filter((offset) => offset >= 0 && offset < unit.extent.values);
    samples.push(...samplesAt(view, unit, offsets));
    passed += unit.extent.values;
  }
  return samples;
}
