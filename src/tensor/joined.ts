// Tensors side by side: each row of the output is one row of every member in turn.
import { byteLength, encodingOf } from './encoding.js';
import { movableType } from './gathered.js';
import {
  countOf,
  type Extent,
  type Loader,
  type Packing,
  packedValues,
  type Stretch,
  type Unpacker,
  type Values,
} from './values.js';

interface Joined extends Packing {
  readonly rows: number;
  /** The row length of each operand. Operands are named by their place here. */
  readonly widths: readonly number[];
}

/** Where a member lies within an output row. */
interface Band {
  readonly left: number;
  readonly width: number;
  readonly rowWidth: number;
}

const sum = (numbers: readonly number[]): number => numbers.reduce((total, each) => total + each, 0);

/** The members have one type, and `rows` rows each. Quantized values are decoded. */
export function joinRows(members: readonly Values[], rows: number): Values {
  const counts = members.map(countOf);
  const { dtype } = members[0] as Values;
  const values = sum(counts);
  if (values === 0) return { dtype, extents: [] };
  const origin = members.flatMap(({ extents }) => extents)[0] as Extent;
  const operands = Object.fromEntries(members.map(({ extents }, place) => [place, { dtype, extents }]));
  const packing: Joined = { kind: 'joined', operands, rows, widths: counts.map((count) => count / rows) };
  return packedValues(movableType(dtype), origin, values, packing);
}

/** How many of a member's values come before a position in the output. */
function valuesBefore(position: number, { left, width, rowWidth }: Band): number {
  const inLastRow = Math.min(Math.max((position % rowWidth) - left, 0), width);
  return Math.floor(position / rowWidth) * width + inLastRow;
}

function copyMember(loader: Loader, member: Values, band: Band, { first, count, target }: Stretch): void {
  const { left, width, rowWidth } = band;
  const [start, end] = [valuesBefore(first, band), valuesBefore(first + count, band)];
  if (start === end) return;
  const decodes = encodingOf(member.dtype).kind === 'quantized';
  const loaded = decodes ? loader.floats(member, start, end - start) : loader.stored(member, start, end - start);
  const bytes = byteLength(movableType(member.dtype), 1);
  // At most three rounds: the end of a row, whole rows, and the start of a row.
  for (let next = start; next < end; ) {
    const column = next % width;
    const length = Math.min(width - column, end - next);
    const rows = length === width ? Math.floor((end - next) / width) : 1;
    const from = loaded + (next - start) * bytes;
    const to = target + (Math.floor(next / width) * rowWidth + left + column - first) * bytes;
    loader.kernels.copyStrided(from, width * bytes, to, rowWidth * bytes, length * bytes, rows);
    next += rows * length;
  }
}

export const joined: Unpacker<Joined> = {
  geometry: ({ rows, widths }) => ({ granule: 1, values: rows * sum(widths) }),

  unpack({ operands, widths }, loader, stretch) {
    const rowWidth = sum(widths);
    let left = 0;
    for (const [place, width] of widths.entries()) {
      loader.kernels.scoped(() => copyMember(loader, operands[place] as Values, { left, width, rowWidth }, stretch));
      left += width;
    }
  },
};
