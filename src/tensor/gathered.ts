// The packings that rearranging makes: values picked from others by strides, as PyTorch's views do (transposes, slices
// and interleavings are all such picks), tensors joined side by side, and values rounded on their way to further steps.

import { WeightsmithError } from '../errors.js';
import type { Kernels } from '../kernels/kernels.js';
import { byteLength, encodingOf, packedType, valueCount } from './encoding.js';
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

/** The value at an index is the source's at `start + Σ index × stride`. */
export interface Selection {
  readonly shape: readonly number[];
  readonly strides: readonly number[];
  readonly start: number;
}

interface Gathered extends Packing, Selection {
  readonly operands: { readonly source: Values };
}

/** Steps are in values. */
interface Axis {
  readonly size: number;
  readonly sourceStep: number;
  readonly targetStep: number;
}

/** A read this short costs no more than its system call, however little of it is wanted. */
const CHEAP_READ_VALUES = 2048;

export function denseStrides(shape: readonly number[]): number[] {
  return shape.map((_, axis) => valueCount(shape.slice(axis + 1)));
}

/** Quantized values cannot be moved one by one, so they are decoded. */
export function movableType(dtype: string): string {
  const { kind, floatType = 'F32' } = encodingOf(dtype);
  return kind === 'quantized' ? packedType('DECODED', floatType) : dtype;
}

export function gather({ dtype, extents }: Values, selection: Selection): Values {
  const values = valueCount(selection.shape);
  if (values === 0) return { dtype, extents: [] };

  const packing: Gathered = { kind: 'gathered', operands: { source: { dtype, extents } }, ...selection };
  return packedValues(movableType(dtype), extents[0] as Extent, values, packing);
}

/** The largest box of the output that begins at `first` and holds at most `count` values. */
function boxAt({ shape, strides, start }: Selection, first: number, count: number): { start: number; axes: Axis[] } {
  const all = denseStrides(shape).map((targetStep, axis) => {
    const size = shape[axis] as number;
    return { size, targetStep, sourceStep: strides[axis] as number, index: Math.floor(first / targetStep) % size };
  });
  const outermost = all.findIndex(({ targetStep }) => first % targetStep === 0 && targetStep <= count);
  const axes = all.slice(outermost).map(({ size, index, sourceStep, targetStep }) => ({
    size: Math.min(size - index, Math.floor(count / targetStep)),
    sourceStep,
    targetStep,
  }));
  return { start: all.reduce((sum, { index, sourceStep }) => sum + index * sourceStep, start), axes };
}

const volumeOf = (axes: readonly Axis[]): number => valueCount(axes.map(({ size }) => size));

/** Gives the address of a stretch of values, in their `movableType`. */
function loadMovable(loader: Loader, values: Values, first: number, count: number): number {
  const decodes = encodingOf(values.dtype).kind === 'quantized';
  return decodes ? loader.floats(values, first, count) : loader.stored(values, first, count);
}

function scatter(kernels: Kernels, [outer, ...inner]: readonly Axis[], bytes: number, from: number, to: number): void {
  const { size = 1, sourceStep = 0, targetStep = 0 } = outer ?? {};
  const [fromStep, toStep] = [sourceStep * bytes, targetStep * bytes];
  if (inner.length === 0) kernels.copyStrided(from, fromStep, to, toStep, bytes, size);
  else for (let at = 0; at < size; at++) scatter(kernels, inner, bytes, from + at * fromStep, to + at * toStep);
}

export const gathered: Unpacker<Gathered> = {
  geometry: ({ shape }) => ({ granule: 1, values: valueCount(shape) }),

  unpack(packing, loader, { first, count, target }) {
    const { source } = packing.operands;
    const { kernels } = loader;
    const bytes = byteLength(movableType(source.dtype), 1);

    /** `axes` has the longest source step first. They are peeled off until what is left lies close together. */
    function copyBox(axes: readonly Axis[], start: number, to: number): void {
      const reach = axes.reduce((sum, { size, sourceStep }) => sum + (size - 1) * sourceStep, 1);
      const [outer, ...inner] = axes;
      if (outer && reach > Math.max(CHEAP_READ_VALUES, 2 * volumeOf(axes))) {
        for (let index = 0; index < outer.size; index++) {
          copyBox(inner, start + index * outer.sourceStep, to + index * outer.targetStep * bytes);
        }
      } else {
        const longestLast = axes.toSorted((a, b) => a.size - b.size);
        kernels.scoped(() => scatter(kernels, longestLast, bytes, loadMovable(loader, source, start, reach), to));
      }
    }

    for (let done = 0; done < count; ) {
      const { start, axes } = boxAt(packing, first + done, count - done);
      const farthestFirst = axes.toSorted((a, b) => b.sourceStep - a.sourceStep);
      copyBox(farthestFirst, start, target + done * bytes);
      done += volumeOf(axes);
    }
  },
};

/** `rows` pieces of `width` values, `stride` values apart, from `first` on. */
interface Window {
  readonly first: number;
  readonly rows: number;
  readonly width: number;
  readonly stride: number;
}

/** Reading past a gap this short costs less than another system call. */
const CHEAP_GAP_BYTES = 16_384;
/** Stays in the second-level cache. */
const READ_BYTES = 2 ** 18;

/** Gives the address of the pieces, as stored, end to end. */
export function loadWindow(loader: Loader, values: Values, { first, rows, width, stride }: Window): number {
  const { kernels } = loader;
  const [widthBytes, strideBytes] = [byteLength(values.dtype, width), byteLength(values.dtype, stride)];
  const target = kernels.borrow(rows * widthBytes);
  const rowsPerRead = strideBytes - widthBytes > CHEAP_GAP_BYTES ? 1 : Math.ceil(READ_BYTES / strideBytes);
  for (let row = 0; row < rows; row += rowsPerRead) {
    const count = Math.min(rowsPerRead, rows - row);
    kernels.scoped(() => {
      const read = loader.stored(values, first + row * stride, (count - 1) * stride + width);
      kernels.copyStrided(read, strideBytes, target + row * widthBytes, widthBytes, widthBytes, count);
    });
  }
  return target;
}

/** Whole rows at even distances. Unlike gathered values, quantized ones keep their codes. */
interface Spaced extends Packing {
  readonly operands: { readonly source: Values };
  readonly window: Window;
}

/** Of every `period` rows of `width` values, the one at `place`. */
export function everyNthRow({ dtype, extents }: Values, width: number, period: number, place: number): Values {
  const source = { dtype, extents };
  const stride = period * width;
  const window = { first: place * width, rows: countOf(source) / stride, width, stride };
  const packing: Spaced = { kind: 'spaced', operands: { source }, window };
  return packedValues(dtype, extents[0] as Extent, window.rows * width, packing);
}

export const spaced: Unpacker<Spaced> = {
  geometry: ({ window: { rows, width } }) => ({ granule: width, values: rows * width }),
  unpack({ operands: { source }, window }, loader, { first, count, target }) {
    const { width, stride } = window;
    const part = { ...window, first: window.first + (first / width) * stride, rows: count / width };
    loader.kernels.copy(loadWindow(loader, source, part), target, byteLength(source.dtype, count));
  },
};

/** For values of 32 bits: gives the address of the window's `width` columns, one after another. */
export function loadColumns(loader: Loader, words: Values, window: Window): number {
  const { rows, width } = window;
  const target = loader.kernels.borrow(byteLength(words.dtype, rows * width));
  loader.kernels.scoped(() => loader.kernels.transpose(loadWindow(loader, words, window), width, target, rows, width));
  return target;
}

/** Each row of the output is one row of every member in turn. */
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
  const loaded = loadMovable(loader, member, start, end - start);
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

interface Rounded extends Packing {
  readonly operands: { readonly source: Values };
  readonly dtype: string;
  readonly values: number;
  /** The message for a value that the type cannot hold. */
  readonly overflow: string;
}

/** The largest F16. Every float type holds what is no larger. */
const SURELY_IN_RANGE = 65_504;

export function roundedTo(dtype: string, source: Values, overflow: string): Values {
  const [first] = source.extents;
  if (!first) return { dtype, extents: [] };
  const values = countOf(source);
  const operands = { source: { dtype: source.dtype, extents: source.extents } };
  const packing: Rounded = { kind: 'rounded', operands, dtype, values, overflow };
  return packedValues(dtype, first, values, packing);
}

export const rounded: Unpacker<Rounded> = {
  geometry: ({ values }) => ({ granule: 1, values }),

  unpack({ operands, dtype, overflow }, loader, { first, count, target }) {
    const { kernels } = loader;
    const floats = loader.floats(operands.source, first, count);
    kernels.encode(encodingOf(dtype), floats, target, 1, count);
    const before = kernels.scan(floats, count);
    if (before.largest <= SURELY_IN_RANGE) return;
    kernels.decode(encodingOf(dtype), target, floats, count);
    if (kernels.scan(floats, count).infinite > before.infinite) throw new WeightsmithError('overflow', overflow);
  },
};
