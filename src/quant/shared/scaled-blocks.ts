// Blocks of codes under one scale, as compressed-tensors and MLX's modes write them. See kernels/scaled/.

import type { Kernels } from '../../kernels/kernels.js';
import { blockEncoding, byteLength, type Encoding, FLOAT_TYPES } from '../../tensor/encoding.js';

/** Kernels know each of these by its place. */
const LEVELS = ['INT4', 'INT8', 'E2M1', 'E4M3'] as const;
const SCALES = ['FLOAT', 'E4M3', 'POWER'] as const;

export interface ScaledBlocks {
  readonly levels: (typeof LEVELS)[number];
  /** How a scale is stored: in the model's float type, in a byte of E4M3, or as the exponent of a power of two. */
  readonly scales: (typeof SCALES)[number];
  /** How many values of a row share it. */
  readonly group: number;
}

/** Whose arithmetic makes the blocks, and in which float type. */
interface Arithmetic {
  readonly floatType: string;
  readonly isMlx: boolean;
}

export interface ScaledKernels {
  select_scaled(levels: number, scales: number, group: number, float: number, isMlx: boolean): void;
  select_global_scale(global: number): void;
}

export const bitsOf = ({ levels }: Pick<ScaledBlocks, 'levels'>): number =>
  levels === 'INT4' || levels === 'E2M1' ? 4 : 8;

/** With the scales, in a model of sixteen bits. One for a whole row counts for nothing. */
export function bitsPerWeight(blocks: Omit<ScaledBlocks, 'group'> & { readonly group: number | undefined }): number {
  return bitsOf(blocks) + (blocks.scales === 'FLOAT' ? 16 : 8) / (blocks.group ?? Infinity);
}

/** Only the types of four bits gain enough from a search. */
export function refinementOf({ levels }: Pick<ScaledBlocks, 'levels'>): Encoding['refines'] {
  if (levels === 'E2M1') return 'always';
  return levels === 'INT4' ? 'with importance' : undefined;
}

export function selectScaled(kernels: Kernels, blocks: ScaledBlocks, { floatType, isMlx }: Arithmetic): void {
  const [levels, scales] = [LEVELS.indexOf(blocks.levels), SCALES.indexOf(blocks.scales)];
  kernels.ofScheme<ScaledKernels>().select_scaled(levels, scales, blocks.group, FLOAT_TYPES.indexOf(floatType), isMlx);
}

/** Its two subtensors have the names and types that MLX gives them. */
export function scaledEncoding(name: string, blocks: ScaledBlocks, arithmetic: Arithmetic): Encoding {
  const { floatType } = arithmetic;
  const codeBytes = (blocks.group * bitsOf(blocks)) / 8;
  const scaleType = blocks.scales === 'FLOAT' ? floatType : 'U8';
  return {
    ...blockEncoding(name, 'quantized', blocks.group, codeBytes + byteLength(scaleType, 1)),
    kernel: 'scaled',
    select: (kernels) => selectScaled(kernels, blocks, arithmetic),
    refines: refinementOf(blocks),
    floatType,
    subtensors: [
      { suffix: 'weight', dtype: 'U32', blockBytes: codeBytes },
      { suffix: 'scales', dtype: scaleType, blockBytes: byteLength(scaleType, 1) },
    ],
  };
}
