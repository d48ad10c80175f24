import { gather } from '../../encodings/packings/gathered.js';
import type { Scaled } from '../../encodings/packings/scaled-layout.js';
import { encodingOf } from '../../encodings/registry.js';
import type { Values } from '../../encodings/values.js';
import type { Weight } from '../checkpoint.js';
import { valuesOfWeight } from '../weight-values.js';
import { type Parts, stackOf } from './parts.js';

interface IntegerWeight extends Pick<Scaled, 'operands' | 'bits' | 'tile' | 'codeLayout' | 'zeroLayout'> {
  readonly method: 'GPTQ' | 'AWQ' | 'INT';
  readonly shape: readonly number[];
  readonly isSymmetric: boolean;
  /** Whether `groups` may put the columns in any order. */
  readonly isReordered?: boolean;
  /** Whether it is transposed afterwards, and so needed as floats. */
  readonly isMoved?: boolean;
}

export function transposedValues(part: Weight, rows: number, columns: number): Values {
  return gather(valuesOfWeight(part), { shape: [columns, rows], strides: [1, columns], start: 0 });
}

/** It is loaded as `GRID` wherever its groups allow, so that its codes can be repacked. */
export function integerWeight(parts: Parts, integers: IntegerWeight): Weight {
  const { method, shape, isSymmetric, isReordered, isMoved, ...layout } = integers;
  const sizes = stackOf(shape);
  const { bits, operands } = layout;
  const group = Math.min(layout.tile.columns, sizes.columns);
  const { blockValues } = encodingOf('GRID');
  const isOdd = isMoved || group % blockValues !== 0 || sizes.columns % blockValues !== 0;
  const variant = (isReordered && group < sizes.columns && '_ACT') || (isOdd && '_ODD') || '';
  const packing: Scaled = {
    kind: 'scaled',
    label: parts.label,
    levels: 'INTEGER',
    ...sizes,
    ...layout,
    tile: { rows: layout.tile.rows, columns: group },
    grid: variant === '' ? { bits, group, isSymmetric } : undefined,
  };
  return parts.weight(`${method}${bits}${variant}`, operands.scales.dtype, shape, packing);
}
