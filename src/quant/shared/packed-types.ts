// The types of weights that come from a packing. Each name ends in the float type that its library decodes to.

export const GPTQ_BITS: readonly number[] = [2, 3, 4, 8];
/** Of compressed-tensors' integers. */
export const INT_BITS: readonly number[] = [2, 3, 4, 5, 6, 7, 8];

type LoadedAs = 'F32' | 'GRID' | 'MXFP4';

/** `ACT` has its groups in any order, and `ODD` has groups or rows that do not fit blocks of 32. */
function integerMethods(method: string, bits: readonly number[]): Record<string, LoadedAs> {
  const variants = Object.entries<LoadedAs>({ '': 'GRID', _ACT: 'F32', _ODD: 'F32' });
  return Object.fromEntries(
    bits.flatMap((width) => variants.map(([variant, loadedAs]) => [`${method}${width}${variant}`, loadedAs])),
  );
}

/** By method, the encoding in which a packing leaves its values in memory. */
export const PACKED_METHODS: Readonly<Record<string, LoadedAs>> = {
  /** Once quantized, and since rearranged or added to. */
  DECODED: 'F32',
  BNB_FP4: 'F32',
  BNB_NF4: 'F32',
  BNB_FP4_DQ: 'F32',
  BNB_NF4_DQ: 'F32',
  BNB_INT8: 'F32',
  ...integerMethods('GPTQ', GPTQ_BITS),
  ...integerMethods('INT', INT_BITS),
  AWQ4: 'GRID',
  AWQ4_ODD: 'F32',
  FP8_E4M3: 'F32',
  FP8_E5M2: 'F32',
  NVFP4: 'F32',
  MXFP4: 'MXFP4',
  /** Stored transposed, so that its blocks run down the columns. */
  MXFP4_T: 'F32',
};

/** As in `BNB_NF4_BF16`. */
export function packedType(method: string, floatType: string): string {
  return `${method}_${floatType}`;
}
