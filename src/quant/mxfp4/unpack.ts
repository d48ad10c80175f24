// MXFP4 with its codes and its exponents in two tensors, both read as bytes.
import { byteLength, encodingOf } from '../../tensor/encoding.js';
import { loadWindow } from '../../tensor/gathered.js';
import type { Packing, Unpacker, Values } from '../../tensor/values.js';

export const MXFP4_BLOCK = 32;
export const MXFP4_CODE_BYTES = 16;

export interface Mxfp4 extends Packing {
  readonly operands: Readonly<Record<'codes' | 'exponents', Values>>;
  /** As stored. */
  readonly matrices: number;
  readonly rows: number;
  readonly columns: number;
}

interface Mxfp4Kernels {
  join_mxfp4(codes: number, exponents: number, destination: number, blocks: number): void;
}

/** Gives ggml's blocks. */
export const joinedMxfp4: Unpacker<Mxfp4> = {
  geometry: ({ matrices, rows, columns }) => ({ granule: MXFP4_BLOCK, values: matrices * rows * columns }),

  unpack({ operands }, loader, { first, count, target }) {
    const codes = loader.stored(operands.codes, first / 2, count / 2);
    const exponents = loader.stored(operands.exponents, first / MXFP4_BLOCK, count / MXFP4_BLOCK);
    loader.kernels.ofScheme<Mxfp4Kernels>().join_mxfp4(codes, exponents, target, count / MXFP4_BLOCK);
  },
};

/** Gives each matrix transposed, as f32. A granule is one block of every stored row. */
export const transposedMxfp4: Unpacker<Mxfp4> = {
  geometry: ({ matrices, rows, columns }) => ({ granule: MXFP4_BLOCK * rows, values: matrices * rows * columns }),

  unpack({ operands, rows, columns }, loader, { first, count, target }) {
    const { kernels } = loader;
    const granule = MXFP4_BLOCK * rows;
    const stride = columns / MXFP4_BLOCK;
    for (let done = 0; done < count; ) {
      const place = (first + done) / granule;
      const width = Math.min((count - done) / granule, stride - (place % stride));
      const start = Math.floor(place / stride) * rows * stride + (place % stride);
      const load = (values: Values, bytes: number): number =>
        loadWindow(loader, values, { first: start * bytes, rows, width: width * bytes, stride: stride * bytes });
      const values = width * granule;
      kernels.scoped(() => {
        const blocks = kernels.borrow(byteLength('MXFP4', values));
        const floats = kernels.borrow(byteLength('F32', values));
        const codes = load(operands.codes, MXFP4_CODE_BYTES);
        kernels.ofScheme<Mxfp4Kernels>().join_mxfp4(codes, load(operands.exponents, 1), blocks, rows * width);
        kernels.decode(encodingOf('MXFP4'), blocks, floats, values);
        kernels.transpose(floats, width * MXFP4_BLOCK, target + byteLength('F32', done), rows, width * MXFP4_BLOCK);
      });
      done += values;
    }
  },
};
