// The types of weights that come from a packing. Each name ends in the float type that its library decodes to.

/** By method, the encoding in which a packing leaves its values in memory. */
export const PACKED_METHODS: Readonly<Record<string, 'F32' | 'GRID'>> = {
  /** Once quantized, and since rearranged or added to. */
  DECODED: 'F32',
  BNB_FP4: 'F32',
  BNB_NF4: 'F32',
  BNB_FP4_DQ: 'F32',
  BNB_NF4_DQ: 'F32',
};

/** As in `BNB_NF4_BF16`. */
export function packedType(method: string, floatType: string): string {
  return `${method}_${floatType}`;
}
