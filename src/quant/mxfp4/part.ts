// The way back: from ggml's blocks to the two tensors of bytes in which transformers takes MXFP4.

import { byteLength, valueCount } from '../../tensor/encoding.js';
import { type Extent, type Packing, packedValues, type Unpacker } from '../../tensor/values.js';
import type { View } from '../../tensor/view.js';
import { MXFP4_BLOCK, MXFP4_CODE_BYTES } from './unpack.js';

/** Where each part lies in a block that is in MLX's order, which is also that of transformers. */
const PARTS = {
  codes: { offset: 0, bytes: MXFP4_CODE_BYTES },
  exponents: { offset: MXFP4_CODE_BYTES, bytes: 1 },
};

/** The operands give a row each in turn. They are named by their place. */
interface Parted extends Packing {
  readonly part: keyof typeof PARTS;
  /** Of each operand. */
  readonly rows: number;
  readonly columns: number;
}

interface PartingKernels {
  mxfp4_to_mlx(source: number, target: number, count: number): void;
}

function geometry({ operands, part, rows, columns }: Parted): { granule: number; values: number } {
  const granule = Object.keys(operands).length * (columns / MXFP4_BLOCK) * PARTS[part].bytes;
  return { granule, values: rows * granule };
}

export const partedMxfp4: Unpacker<Parted> = {
  geometry,
  unpack(packing, loader, { first, count, target }) {
    const { kernels } = loader;
    const { operands, part, columns } = packing;
    const { offset, bytes } = PARTS[part];
    const { granule } = geometry(packing);
    const rows = count / granule;
    const rowBytes = (columns / MXFP4_BLOCK) * bytes;
    const values = rows * columns;
    const reordered = kernels.borrow(byteLength('MXFP4', values));
    const parted = kernels.borrow(rows * rowBytes);
    for (const [place, operand] of Object.values(operands).entries()) {
      kernels.scoped(() => {
        const blocks = loader.stored(operand, (first / granule) * columns, values);
        kernels.ofScheme<PartingKernels>().mxfp4_to_mlx(blocks, reordered, values);
      });
      kernels.copyStrided(reordered + offset, MXFP4_CODE_BYTES + 1, parted, bytes, bytes, values / MXFP4_BLOCK);
      kernels.copyStrided(parted, rowBytes, target + place * rowBytes, granule, rowBytes, rows);
    }
  },
};

/** The `_blocks` and `_scales` of one expert, from its matrices in MXFP4, whose rows will alternate. */
export function blocksAndScales(matrices: readonly View[]): { blocks: View; scales: View } {
  const [{ shape, extents }] = matrices as [View];
  const [rows = 1, columns = 1] = shape;
  const operands = Object.fromEntries(
    matrices.map((view, place) => [place, { dtype: view.dtype, extents: view.extents }]),
  );
  const outer = [matrices.length * rows, columns / MXFP4_BLOCK];

  function viewOfPart(part: Parted['part'], partShape: readonly number[]): View {
    const packing: Parted = { kind: 'partedMxfp4', operands, part, rows, columns };
    return { ...packedValues('U8', extents[0] as Extent, valueCount(partShape), packing), shape: partShape };
  }

  return { blocks: viewOfPart('codes', [...outer, MXFP4_CODE_BYTES]), scales: viewOfPart('exponents', outer) };
}
