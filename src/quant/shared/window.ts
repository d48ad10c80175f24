import { byteLength } from '../../tensor/encoding.js';
import type { Loader } from '../../tensor/packing.js';
import type { Values } from '../../tensor/values.js';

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
