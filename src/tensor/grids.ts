// The encodings whose values are code × scale + bias. Where two of them have the same levels, codes can be repacked.

import type { Kernels } from '../kernels/kernels.js';
import { AFFINE_FLOAT_TYPES } from '../quant/mlx/types.js';
import { encodingOf } from './encoding.js';
import type { IntegerGrid } from './packing.js';

export interface ScaledGrid extends IntegerGrid {
  /** Of its scales, and of its biases if it stores them. */
  readonly floatType: string;
}

const ggmlGrid = (bits: number, isSymmetric: boolean): ScaledGrid => ({
  bits,
  group: 32,
  isSymmetric,
  floatType: 'F16',
});

/** Of two with the same bits, the smaller comes first. */
export const GGML_GRIDS: ReadonlyMap<string, ScaledGrid> = new Map([
  ['Q4_0', ggmlGrid(4, true)],
  ['Q4_1', ggmlGrid(4, false)],
  ['Q5_0', ggmlGrid(5, true)],
  ['Q5_1', ggmlGrid(5, false)],
  ['Q8_0', ggmlGrid(8, true)],
]);

/** ggml's MXFP4 in the layout of MLX's mxfp4 mode. It is only ever repacked into. */
export const MLX_MXFP4 = 'MXFP4_MLX';

export function gridOfType(dtype: string): ScaledGrid | undefined {
  const { affine } = encodingOf(dtype);
  return affine?.arithmetic === 'MLX' ? { ...affine, isSymmetric: false } : GGML_GRIDS.get(dtype);
}

function moveGrid(
  kernels: Kernels,
  way: 'from' | 'to',
  dtype: string,
  source: number,
  target: number,
  count: number,
): void {
  const { bits, group, isSymmetric, floatType } = gridOfType(dtype) as ScaledGrid;
  const { repacking } = kernels;
  if (GGML_GRIDS.has(dtype)) {
    repacking[way === 'to' ? 'ggml_to_grid' : 'grid_to_ggml'](source, target, count, bits, !isSymmetric);
    return;
  }
  const type = AFFINE_FLOAT_TYPES.indexOf(floatType);
  repacking[way === 'to' ? 'affine_to_grid' : 'grid_to_affine'](source, target, count, bits, group, type);
}

/** Gives the address of `count` values as `GRID`: where they are, or in `room`. */
export function toGrid(kernels: Kernels, dtype: string, stored: number, count: number, room: number): number {
  if (encodingOf(dtype).loadedAs === 'GRID') return stored;
  moveGrid(kernels, 'to', dtype, stored, room, count);
  return room;
}

export function fromGrid(kernels: Kernels, dtype: string, grid: number, count: number, output: number): void {
  moveGrid(kernels, 'from', dtype, grid, output, count);
}
