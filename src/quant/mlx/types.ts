export interface AffineScheme {
  readonly bits: number;
  /** How many values share a scale and a bias. */
  readonly group: number;
}

/** MLX's affine quantization: value = code × scale + bias, with one scale and one bias for each group of a row. */
export interface Affine extends AffineScheme {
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

const DEFAULT_GROUP = 64;

/** Reads a type such as `mlx-4bit` or `mlx-6bit-g32`. */
export function parseAffineScheme(type: string): AffineScheme | undefined {
  const [, bits, group = DEFAULT_GROUP] = /^mlx-(\d)bit(?:-g(\d+))?$/i.exec(type) ?? [];
  const grid = { bits: Number(bits), group: Number(group) };
  return AFFINE_BITS.includes(grid.bits) && AFFINE_GROUPS.includes(grid.group) ? grid : undefined;
}

export function affineTypeName({ bits, group }: AffineScheme): string {
  return group === DEFAULT_GROUP ? `mlx-${bits}bit` : `mlx-${bits}bit-g${group}`;
}

export const AFFINE_TYPES_HELP = `mlx-Nbit or mlx-Nbit-gG (N: ${AFFINE_BITS.join(', ')}; G: ${AFFINE_GROUPS.join(', ')})`;
