// bitsandbytes' FP4 and NF4, decoded with the file's own codebooks.

import type { Loader, Packing, Unpacker, Values } from '../../tensor/values.js';
import { type BnbKernels, selectCodebook } from './types.js';

export interface Bnb4 extends Packing {
  readonly kind: 'bnb4';
  /** `book` is the codebook. Journals hold a digest of these keys. */
  readonly operands: Readonly<Record<'codes' | 'absmax' | 'book', Values>> & Readonly<Record<string, Values>>;
  readonly values: number;
  readonly block: number;
  readonly floatType: string;
  /** With double quantization. The operands then have `nestedScales` and `nestedMap` too. */
  readonly nested?: { readonly block: number; readonly offset: number };
}

const f32 = Math.fround;
const CODEBOOK_ENTRIES = 16;
const MAP_ENTRIES = 256;

/** The address of the absmax of `count` blocks. */
function loadAbsmax({ operands, nested }: Bnb4, loader: Loader, first: number, count: number): number {
  if (!nested) return loader.floats(operands.absmax, first, count);
  const { kernels } = loader;
  const firstGroup = Math.floor(first / nested.block);
  const groups = Math.ceil((first + count) / nested.block) - firstGroup;
  const at = {
    codes: loader.stored(operands.absmax, first, count),
    scales: loader.floats(operands.nestedScales as Values, firstGroup, groups),
    map: loader.floats(operands.nestedMap as Values, 0, MAP_ENTRIES),
    absmax: kernels.borrow(count * Float32Array.BYTES_PER_ELEMENT),
  };
  const codes = kernels.bytes(at.codes, count);
  const scales = kernels.floats(at.scales, groups);
  const map = kernels.floats(at.map, MAP_ENTRIES);
  const absmax = kernels.floats(at.absmax, count);
  for (let index = 0; index < count; index++) {
    const scale = scales[Math.floor((first + index) / nested.block) - firstGroup] as number;
    absmax[index] = f32((map[codes[index] as number] as number) * scale) + f32(nested.offset);
  }
  return at.absmax;
}

export const bnb4: Unpacker<Bnb4> = {
  geometry: ({ block, values }) => ({ granule: block, values }),

  unpack(packing, loader, { first, count, target }) {
    const { operands, block, floatType } = packing;
    const { kernels } = loader;
    const codes = loader.stored(operands.codes, first / 2, Math.ceil(count / 2));
    const scales = loadAbsmax(packing, loader, first / block, Math.ceil(count / block));
    selectCodebook(kernels, kernels.floats(loader.floats(operands.book, 0, CODEBOOK_ENTRIES), CODEBOOK_ENTRIES));
    kernels.ofScheme<BnbKernels>().decode_codebook_apart(codes, scales, block, target, count);
    kernels.roundTo(floatType, target, count);
  },
};
