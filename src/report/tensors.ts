import { groupBy } from '../group-by.js';
import type { Share, Summary } from '../run/summary.js';
import type { StoredTensor } from '../tensor/weight.js';
import { sortNaturally } from '../text/order.js';
import { formatBytes, formatParameters, formatShape, groupDigits } from '../text/phrases.js';
import { type Column, type Paint, table } from './terminal.js';

/** Tensors that differ only in their layer or expert numbers. */
export interface Fold<Tensor> {
  /** As in `blk.{0-11}.attn_q.weight`. */
  readonly name: string;
  readonly first: Tensor;
  readonly count: number;
  readonly bytes: number;
}

const NUMBER_SEGMENT = /(?<=^|\.)\d+(?=\.)/g;
const MOST_RANGES = 6;

/** "0-3,6,9-11", or for a longer list its ends and an ellipsis. */
function formatNumbers(numbers: readonly number[]): string {
  const ranges: { first: number; last: number }[] = [];
  for (const number of [...new Set(numbers)].sort((a, b) => a - b)) {
    const open = ranges.at(-1);
    if (open?.last === number - 1) open.last = number;
    else ranges.push({ first: number, last: number });
  }
  const parts = ranges.map(({ first, last }) => (first === last ? `${first}` : `${first}-${last}`));
  const shown = parts.length > MOST_RANGES ? [...parts.slice(0, 3), '…', ...parts.slice(-1)] : parts;
  return shown.join(',');
}

function foldedName(members: readonly StoredTensor[], first: StoredTensor): string {
  const numbers = members.map(({ name }) => name.match(NUMBER_SEGMENT) ?? []);
  let position = 0;
  return first.name.replace(NUMBER_SEGMENT, (own) => {
    const seen = numbers.map((list) => Number(list[position]));
    position++;
    return new Set(seen).size === 1 ? own : `{${formatNumbers(seen)}}`;
  });
}

/** `detailOf` gives anything else that must be equal for two tensors to share a row. */
export function foldLayers<Tensor extends StoredTensor>(
  tensors: readonly Tensor[],
  detailOf: (tensor: Tensor) => string = () => '',
): Fold<Tensor>[] {
  const patternOf = ({ name }: Tensor): string => name.replace(NUMBER_SEGMENT, '0');
  const inOrder = sortNaturally(
    sortNaturally(tensors, ({ name }) => name),
    patternOf,
  );
  const groups = groupBy(inOrder, (tensor) =>
    [patternOf(tensor), tensor.dtype, formatShape(tensor.shape), detailOf(tensor)].join('\n'),
  );
  return [...groups.values()].map((members) => ({
    name: foldedName(members, members[0]),
    first: members[0],
    count: members.length,
    bytes: members.reduce((sum, { bytes }) => sum + bytes, 0),
  }));
}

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
