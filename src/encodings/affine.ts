/** MLX's affine quantization: value = code × scale + bias, with one scale and one bias for each group of a row. */
export interface Affine {
  readonly bits: number;
  readonly group: number;
  /** Of the scales and biases. */
  readonly floatType: string;
  /**
   * `MLX` is mlx's own on a CPU. `FLASH` is for flash-moe's 2-bit experts: it decodes in f32 as that engine does,
   * and encodes from the group's minimum, choosing codes against the scale and bias as stored.
   */
  readonly arithmetic: 'MLX' | 'FLASH';
}

export const AFFINE_BITS: readonly number[] = [2, 3, 4, 5, 6, 8];
export const AFFINE_GROUPS: readonly number[] = [32, 64, 128];
export const AFFINE_FLOAT_TYPES: readonly string[] = ['F32', 'F16', 'BF16'];

export const EVERY_AFFINE: readonly Affine[] = (['MLX', 'FLASH'] as const).flatMap((arithmetic) =>
  AFFINE_BITS.flatMap((bits) =>
    AFFINE_GROUPS.flatMap((group) => AFFINE_FLOAT_TYPES.map((floatType) => ({ bits, group, floatType, arithmetic }))),
  ),
);

/** As in `MLX4_G64_BF16`. */
export function affineName({ arithmetic, bits, group, floatType }: Affine): string {
  return `${arithmetic}${bits}_G${group}_${floatType}`;
}
