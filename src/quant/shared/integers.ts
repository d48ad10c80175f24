// Weights of whole numbers with a scale and a zero for each tile: their types, and the packing that reads them.

import { F32, GRID, isEncoding, packedType } from '../../tensor/encoding.js';
import { gather } from '../../tensor/gathered.js';
import type { Packing, Values } from '../../tensor/values.js';
import { valuesOfWeight, type Weight } from '../../tensor/weight.js';
import { type Scaled, stackSizes } from './scaled.js';
import { type NoiseModel, packedTypes, type QuantType } from './scheme.js';
import type { Subtensors } from './subtensors.js';

/** `steps` is the count of even steps that would give the same error. */
export function integerNoise(steps: number, packing: Packing | undefined, isReordered = false): NoiseModel {
  const { tile, columns = Infinity, grid } = (packing ?? {}) as Partial<Scaled>;
  // With act-order, a group's columns lie anywhere in the row.
  const inRow = isReordered ? columns : (tile?.columns ?? columns);
  return { block: tile?.rows === 1 ? inRow : Infinity, steps, isSymmetric: grid?.isSymmetric ?? true };
}

interface IntegerFamily {
  readonly family: string;
  readonly widths: readonly number[];
  readonly mayBeReordered: boolean;
  /** How many times the error of plain rounding its quantizer leaves in the weights. */
  readonly errorFactor: number;
}

/** As in `GPTQ4_F16`. `ACT` has its groups in any order, and `ODD` has groups or rows that do not fit blocks of 32. */
export function integerTypes({ family, widths, mayBeReordered, errorFactor }: IntegerFamily): QuantType[] {
  const variants = mayBeReordered ? ['', '_ACT', '_ODD'] : ['', '_ODD'];
  return widths.flatMap((bits) =>
    variants.flatMap((variant) =>
      packedTypes(`${family}${bits}${variant}`, variant === '' ? GRID : F32, (packing) =>
        integerNoise((2 ** bits - 1) / errorFactor, packing, variant === '_ACT'),
      ),
    ),
  );
}

export const hasWidth = (family: string, bits: number): boolean => isEncoding(packedType(`${family}${bits}`, 'F16'));

interface IntegerWeight extends Pick<Scaled, 'operands' | 'bits' | 'tile' | 'codeLayout' | 'zeroLayout'> {
  /** Begins the name of its type. */
  readonly family: string;
  readonly shape: readonly number[];
  readonly isSymmetric: boolean;
  /** Whether `groups` may put the columns in any order. */
  readonly isReordered?: boolean;
  /** Whether it is transposed afterwards, and so needed as floats. */
  readonly isMoved?: boolean;
}

export function transposedValues(subtensor: Weight, rows: number, columns: number): Values {
  return gather(valuesOfWeight(subtensor), { shape: [columns, rows], strides: [1, columns], start: 0 });
}

/** It is loaded as `GRID` wherever its groups allow, so that its codes can be repacked. */
export function integerWeight(subtensors: Subtensors, integers: IntegerWeight): Weight {
  const { family, shape, isSymmetric, isReordered, isMoved, ...layout } = integers;
  const sizes = stackSizes(shape);
  const { bits, operands } = layout;
  const group = Math.min(layout.tile.columns, sizes.columns);
  const { blockValues } = GRID;
  const isOdd = isMoved || group % blockValues !== 0 || sizes.columns % blockValues !== 0;
  const variant = (isReordered && group < sizes.columns && '_ACT') || (isOdd && '_ODD') || '';
  const packing: Scaled = {
    kind: 'scaled',
    label: subtensors.label,
    levels: 'INTEGER',
    ...sizes,
    ...layout,
    tile: { rows: layout.tile.rows, columns: group },
    grid: variant === '' ? { bits, group, isSymmetric } : undefined,
  };
  return subtensors.weight(`${family}${bits}${variant}`, operands.scales.dtype, shape, packing);
}
