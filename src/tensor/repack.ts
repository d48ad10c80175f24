// Decides where a quantized weight can go into another encoding with its codes as they are.
import { AFFINE_BITS, AFFINE_GROUPS, affineName } from '../quant/mlx/types.js';
import { encodingOf, rowLength } from './encoding.js';
import { GGML_GRIDS, gridOfType, MLX_MXFP4, type ScaledGrid } from './grids.js';
import type { View } from './view.js';

/** The grid that all of a view's values share. */
function gridOfView({ dtype, extents }: View): ScaledGrid | undefined {
  const { loadedAs, floatType = 'F32' } = encodingOf(dtype);
  if (loadedAs !== 'GRID') return gridOfType(dtype);
  const [first, ...others] = extents.map(({ packed }) => packed?.packing.grid);
  const isShared = others.every((grid) => JSON.stringify(grid) === JSON.stringify(first));
  return first && isShared ? { ...first, floatType } : undefined;
}

function keepsBlocks({ transposed, map, shuffle, shape }: View, block: number): boolean {
  return !transposed && !map && (shuffle?.width ?? block) % block === 0 && rowLength(shape) % block === 0;
}

export function repacks(view: View, dtype: string): boolean {
  if (dtype === view.dtype || !keepsBlocks(view, encodingOf(dtype).blockValues)) return false;
  const { loadedAs = view.dtype } = encodingOf(view.dtype);
  if (loadedAs === 'MXFP4') return dtype === 'MXFP4' || dtype === MLX_MXFP4;
  // Among its own types, llama-quantize's bytes are the ones to give.
  if (GGML_GRIDS.has(view.dtype) && GGML_GRIDS.has(dtype)) return false;
  const [from, to] = [gridOfView(view), gridOfType(dtype)];
  if (!from || !to || !keepsBlocks(view, Math.min(from.group, encodingOf(view.dtype).blockValues))) return false;
  return from.bits === to.bits && from.group % to.group === 0 && (from.isSymmetric || !to.isSymmetric);
}

/** For a view that is repacked: whether the new type may not hold each scale and bias exactly. */
export function roundsScales(view: View, dtype: string): boolean {
  const [from, to] = [gridOfView(view), gridOfType(dtype)];
  if (!from || !to || to.floatType === 'F32') return false;
  // A zero point becomes a bias of −zero × scale, which has more digits than the scale.
  const hasZeroPoints = !from.isSymmetric && encodingOf(view.dtype).loadedAs === 'GRID';
  return hasZeroPoints || from.floatType !== to.floatType;
}

/** The float type in which MLX holds a view's scales exactly, if it has scales. */
export function scaleTypeOf(view: View): string | undefined {
  return gridOfView(view)?.floatType;
}

function mlxCandidates(view: View): string[] {
  const grid = gridOfView(view);
  if (!grid || !AFFINE_BITS.includes(grid.bits)) return [];
  return AFFINE_GROUPS.toReversed().map((group) => affineName({ ...grid, group, arithmetic: 'MLX' }));
}

/** The smallest of a dialect's types into which a view can be repacked. */
export function coincidingType(view: View, dialect: 'gguf' | 'mlx'): string | undefined {
  const candidates = dialect === 'gguf' ? ['MXFP4', ...GGML_GRIDS.keys()] : [MLX_MXFP4, ...mlxCandidates(view)];
  return candidates.find((dtype) => repacks(view, dtype));
}
