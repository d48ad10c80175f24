import type { Share, Summary } from '../run/summary.js';
import type { StoredTensor } from '../tensor/weight.js';
import { formatBytes, formatParameters, formatShape, groupDigits } from '../text/phrases.js';
import type { Fold } from './fold.js';
import { type Column, type Paint, table } from './terminal.js';

export const rightAligned = (...titles: readonly string[]): Column[] =>
  titles.map((title) => ({ title, alignRight: true }));

export function sharesTable(title: string, shares: readonly Share[], paint: Paint): string[] {
  const total = shares.reduce((sum, { bytes }) => sum + bytes, 0);
  const rows = shares.map(({ name, tensors, parameters, bytes }) => [
    name,
    groupDigits(tensors),
    formatParameters(parameters),
    parameters === 0 ? '' : ((8 * bytes) / parameters).toFixed(2),
    formatBytes(bytes),
    total === 0 ? '' : `${((100 * bytes) / total).toFixed(1)}%`,
  ]);
  return table([{ title }, ...rightAligned('Tensors', 'Parameters', 'Bits', 'Size', 'Share')], rows, paint);
}

export function sizePhrase({ bytes, bitsPerWeight }: Summary): string {
  return `${formatBytes(bytes)} (${groupDigits(bytes)} bytes), ${bitsPerWeight.toFixed(2)} bits per weight`;
}

export const FOLD_COLUMNS: readonly Column[] = [
  { title: 'Tensor' },
  { title: 'Type' },
  { title: 'Shape' },
  ...rightAligned('Count', 'Size'),
];

export function foldCells({ name, first, count, bytes }: Fold<StoredTensor>): string[] {
  return [name, first.dtype, formatShape(first.shape), groupDigits(count), formatBytes(bytes)];
}
