// Cuts what a plan writes into units, which are what workers are given and what the journal counts.
import { byteLength, encodingOf, LARGEST_BLOCK, rowLength, valueCount } from '../tensor/encoding.js';
import { type Extent, spansOf, subextent } from '../tensor/values.js';
import type { View } from '../tensor/view.js';
import type { Plan, PlannedFile, PlannedTensor } from './plan.js';

/** A few MB of one tensor, read in one piece. Its bounds depend on the plan alone, never on threads or memory. */
export interface Unit {
  readonly extent: Extent;
  /** Where its first value goes, counted in values from the start of the output tensor. */
  readonly start: number;
  /** Its values as a matrix, as they are stored. */
  readonly rows: number;
  readonly columns: number;
}

export const UNIT_VALUES = 2 ** 21;
export const UNIT_BYTES = 4 * 2 ** 20;
/** A transposed matrix is held whole up to this size, as all of GPT-2's are, and beyond it in bands of rows. */
const BAND_BYTES = 40 * 2 ** 20;

const roundDown = (count: number, step: number): number => Math.max(step, count - (count % step));

function valuesPerUnit(view: View, columns: number): number {
  if (view.transposed) {
    // Decoded, since quantized values cannot be moved one by one. A band's rows become whole blocks of the output's rows.
    const rows = Math.floor(BAND_BYTES / byteLength('F32', columns));
    return rows >= rowLength(view.shape) ? rows * columns : roundDown(rows, LARGEST_BLOCK) * columns;
  }
  const limit = Math.min(UNIT_VALUES, Math.floor(UNIT_BYTES / byteLength(view.dtype, 1)));
  if (view.shuffle) return roundDown(limit, Math.max(columns, view.shuffle.width * view.shuffle.order.length));
  return roundDown(limit, keepsRows(view, columns) ? columns : LARGEST_BLOCK);
}

/** A row longer than a unit, one that ends within a byte, or one of several extents, is cut at blocks instead. */
function keepsRows(view: View, columns: number): boolean {
  if (view.transposed || view.shuffle || view.keepsRows) return true;
  const fitsExtents = view.extents.every(({ values }) => values % columns === 0);
  return fitsExtents && columns <= UNIT_VALUES && columns % encodingOf(view.dtype).blockValues === 0;
}

/** No unit crosses a multiple of `boundary` values, so that each can have the importances of a single expert. */
export function* unitsOf(view: View, boundary = Infinity): Generator<Unit> {
  const storedColumns = view.transposed ? (view.shape[0] ?? 1) : rowLength(view.shape);
  const most = valuesPerUnit(view, storedColumns);
  const hasRows = keepsRows(view, storedColumns);
  let extentStart = 0;
  for (const extent of view.extents) {
    for (let done = 0; done < extent.values; ) {
      const values = Math.min(most, extent.values - done, boundary - ((extentStart + done) % boundary));
      const columns = hasRows ? storedColumns : values;
      yield {
        extent: subextent(extent, view.dtype, done, values),
        start: view.transposed ? done / columns : extentStart + done,
        rows: values / columns,
        columns,
      };
      done += values;
    }
    extentStart += extent.values;
  }
}

/** How much of the source an extent stands for. A packed one has its share of the stored bytes. */
export function sourceBytes(extent: Extent, dtype: string): number {
  const stored = extent.packed?.packing.stored;
  if (!stored) return byteLength(dtype, extent.values);
  const all = spansOf(extent, dtype).reduce((sum, { bytes }) => sum + bytes, 0);
  return Math.round((all * extent.values) / stored.values);
}

/** What the workers fill in a file: its tensors, or for a copied side file all of it. */
export function contentsOf({ name, bytes, tensors, copyOf }: PlannedFile): readonly PlannedTensor[] {
  if (copyOf === undefined) return tensors;
  const view: View = {
    dtype: 'U8',
    shape: [bytes],
    extents: [{ tensor: name, file: copyOf, offset: 0, values: bytes }],
  };
  return [{ name, dtype: view.dtype, shape: view.shape, offset: 0, bytes, view, reason: 'copied' }];
}

/** False for a tensor that its weight's first subtensor brings with it. */
export const leadsItsWork = ({ subtensor }: PlannedTensor): boolean => !subtensor?.encoded || subtensor.index === 0;

export function viewsOf({ files, sharesViews }: Pick<Plan, 'files' | 'sharesViews'>): View[] {
  const views = files
    .flatMap(contentsOf)
    .filter(leadsItsWork)
    .map((tensor) => tensor.view);
  return sharesViews ? [...new Set(views)] : views;
}

export type Weighted = Pick<PlannedTensor, 'importance' | 'view'>;

/** How many of a tensor's values share one row of importances. */
export function importanceSpan({ importance, view }: Weighted): number {
  return importance ? valueCount(view.shape) / importance.divisors.length : Infinity;
}

/** A refined search does harm without importances, so an expert that was never used is encoded as usual. */
export function refinesUnit(tensor: Weighted & Pick<PlannedTensor, 'isRefined'>, { start }: Unit): boolean {
  const divisor = tensor.importance?.divisors[Math.floor(start / importanceSpan(tensor))] ?? 1;
  return tensor.isRefined === true && divisor > 0;
}
