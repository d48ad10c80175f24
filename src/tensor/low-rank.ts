// A matrix plus the scaled product of two thin ones: a weight with its LoRA merged.
import { byteLength, encodingOf } from './encoding.js';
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

/** Where a library rounds. The sums are in f32. */
export interface Arithmetic {
  readonly scale: number;
  /** What is multiplied by the scale. */
  readonly scaled: 'left' | 'right' | 'product';
  /** Whether the product is rounded to the weight's float type before it is added. */
  readonly roundsProduct: boolean;
}

interface Product extends Arithmetic {
  readonly rank: number;
  readonly columns: number;
}

/** `left` is rows × rank and `right` is columns × rank. A vector has no `right`, which stands for a single 1. */
type Factors = { readonly left: Values; readonly right?: Values };

interface LowRank extends Packing {
  readonly operands: { readonly base: Values } & Readonly<Record<string, Values>>;
  readonly dtype: string;
  readonly values: number;
  /** Without one, the base is only given the type. */
  readonly product?: Product;
}

/** So much of the right factor stays in the second-level cache while every row passes it. */
const RIGHT_VALUES = 2 ** 15;
const LEFT_VALUES = 2 ** 18;
const PANEL_COLUMNS = 8;
const CHUNK_VALUES = 2 ** 15;

const floatBytes = (count: number): number => byteLength('F32', count);

/** `dtype` is a float type, or a packed one that is loaded as F32. */
export function lowRankSum(base: Values, dtype: string, addend?: Factors & Product): Values {
  const origin = base.extents[0] as Extent;
  const values = countOf(base);
  const retyping: LowRank = { kind: 'lowRank', operands: { base }, dtype, values };
  if (!addend) return packedValues(dtype, origin, values, retyping);
  const { left, right, ...product } = addend;
  const sum: LowRank = { ...retyping, operands: { base, left, ...(right && { right }) }, product };
  // The name is for errors about its values, which either side may cause.
  const tensor = `${origin.tensor} (merged with ${left.extents[0]?.tensor})`;
  return packedValues(dtype, { ...origin, tensor }, values, sum);
}

/** Whether any of these values come from such a sum. */
export function isMerged({ extents }: Values): boolean {
  const packings = extents.flatMap(({ packed }) => packed?.packing ?? []);
  return packings.some(({ kind, operands }) => kind === 'lowRank' || Object.values(operands).some(isMerged));
}

function loadFactor({ operands, product }: LowRank, loader: Loader, side: keyof Factors, first: number, rows: number) {
  const { rank, scale, scaled } = product as Product;
  const { kernels } = loader;
  const factor = operands[side];
  const address = factor ? loader.floats(factor, first * rank, rows * rank) : kernels.borrow(floatBytes(1));
  if (!factor) kernels.floats(address, 1).fill(1);
  if (scaled === side) kernels.scale(address, rows * rank, scale);
  return address;
}

/** Writes some whole rows of the product, as f32. */
function multiply(packing: LowRank, loader: Loader, { first, count, target }: Stretch): void {
  const { rank, columns } = packing.product as Product;
  const { kernels } = loader;
  const height = Math.ceil(LEFT_VALUES / rank);
  const width = Math.ceil(RIGHT_VALUES / rank / PANEL_COLUMNS) * PANEL_COLUMNS;
  for (let row = 0; row < count / columns; row += height) {
    kernels.scoped(() => {
      const rows = Math.min(height, count / columns - row);
      const left = loadFactor(packing, loader, 'left', first / columns + row, rows);
      for (let column = 0; column < columns; column += width) {
        kernels.scoped(() => {
          const size = { rows, columns: Math.min(width, columns - column), rank };
          const right = loadFactor(packing, loader, 'right', column, size.columns);
          kernels.multiplyLowRank(left, right, target + floatBytes(row * columns + column), columns, size);
        });
      }
    });
  }
}

export const lowRank: Unpacker<LowRank> = {
  geometry: ({ product, values }) => ({ granule: product?.columns ?? 1, values }),

  unpack(packing, loader, { first, count, target }) {
    const { operands, dtype, product } = packing;
    const { kernels } = loader;
    const { floatType = dtype, loadedAs = dtype } = encodingOf(dtype);
    const products = kernels.borrow(product ? floatBytes(count) : 0);
    if (product) multiply(packing, loader, { first, count, target: products });

    for (let done = 0; done < count; done += CHUNK_VALUES) {
      kernels.scoped(() => {
        const length = Math.min(CHUNK_VALUES, count - done);
        const sums = loader.floats(operands.base, first + done, length);
        const addends = products + floatBytes(done);
        if (product?.scaled === 'product') kernels.scale(addends, length, product.scale);
        if (product?.roundsProduct) kernels.roundTo(floatType, addends, length);
        if (product) kernels.add(sums, addends, length);
        if (loadedAs !== floatType) kernels.roundTo(floatType, sums, length);
        kernels.encode(encodingOf(loadedAs), sums, target + byteLength(dtype, done), 1, length);
      });
    }
  },
};
