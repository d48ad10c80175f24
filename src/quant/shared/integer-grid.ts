import { encodingOf } from '../../tensor/encoding.js';
import { gather } from '../../tensor/gathered.js';
import type { Values } from '../../tensor/values.js';
import { valuesOfWeight, type Weight } from '../../tensor/weight.js';
import type { Scaled } from './scaled-layout.js';
import { type Subtensors, stackOf } from './subtensors.js';

interface IntegerWeight extends Pick<Scaled, 'operands' | 'bits' | 'tile' | 'codeLayout' | 'zeroLayout'> {
  readonly method: 'GPTQ' | 'AWQ' | 'INT';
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
  const { method, shape, isSymmetric, isReordered, isMoved, ...layout } = integers;
  const sizes = stackOf(shape);
  const { bits, operands } = layout;
  const group = Math.min(layout.tile.columns, sizes.columns);
  const { blockValues } = encodingOf('GRID');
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
  return subtensors.weight(`${method}${bits}${variant}`, operands.scales.dtype, shape, packing);
}
