// Values picked from others by strides, as PyTorch's views do. Transposes, slices and interleavings are all such picks.
import { byteLength, encodingOf, packedType, valueCount } from './encoding.js';
import { type Extent, type Loader, type Packing, packedValues, type Unpacker, type Values } from './values.js';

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

class BoxCopier {
  readonly #loader: Loader;
  readonly #source: Values;
  readonly #decodes: boolean;
  readonly valueBytes: number;

  constructor(loader: Loader, source: Values) {
    this.#loader = loader;
    this.#source = source;
    this.#decodes = encodingOf(source.dtype).kind === 'quantized';
    this.valueBytes = byteLength(movableType(source.dtype), 1);
  }

  /** `axes` has the longest source step first. They are peeled off until what is left lies close together. */
  copy(axes: readonly Axis[], start: number, target: number): void {
    const reach = axes.reduce((sum, { size, sourceStep }) => sum + (size - 1) * sourceStep, 1);
    const [outer, ...inner] = axes;
    if (outer && reach > Math.max(CHEAP_READ_VALUES, 2 * volumeOf(axes))) {
      for (let index = 0; index < outer.size; index++) {
        this.copy(inner, start + index * outer.sourceStep, target + index * outer.targetStep * this.valueBytes);
      }
      return;
    }
    const loader = this.#loader;
    loader.kernels.scoped(() => {
      const from = this.#decodes
        ? loader.floats(this.#source, start, reach)
        : loader.stored(this.#source, start, reach);
      const longestLast = axes.toSorted((a, b) => a.size - b.size);
      this.#scatter(longestLast, from, target);
    });
  }

  #scatter([outer, ...inner]: readonly Axis[], from: number, to: number): void {
    const { valueBytes } = this;
    const { size = 1, sourceStep = 0, targetStep = 0 } = outer ?? {};
    const [fromStep, toStep] = [sourceStep * valueBytes, targetStep * valueBytes];
    if (inner.length === 0) {
      this.#loader.kernels.copyStrided(from, fromStep, to, toStep, valueBytes, size);
      return;
    }
    for (let index = 0; index < size; index++) this.#scatter(inner, from + index * fromStep, to + index * toStep);
  }
}

export const gathered: Unpacker<Gathered> = {
  geometry: ({ shape }) => ({ granule: 1, values: valueCount(shape) }),

  unpack(packing, loader, { first, count, target }) {
    const copier = new BoxCopier(loader, packing.operands.source);
    for (let done = 0; done < count; ) {
      const { start, axes } = boxAt(packing, first + done, count - done);
      const farthestFirst = axes.toSorted((a, b) => b.sourceStep - a.sourceStep);
      copier.copy(farthestFirst, start, target + done * copier.valueBytes);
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

/** For values of 32 bits: gives the address of the window's `width` columns, one after another. */
export function loadColumns(loader: Loader, words: Values, window: Window): number {
  const { rows, width } = window;
  const target = loader.kernels.borrow(byteLength(words.dtype, rows * width));
  loader.kernels.scoped(() => loader.kernels.transpose(loadWindow(loader, words, window), width, target, rows, width));
  return target;
}
