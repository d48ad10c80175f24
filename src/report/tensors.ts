// How reports show tensors: folded by layer, and summed by type or role.
import { groupBy } from '../group-by.js';
import type { Share, Summary } from '../run/summary.js';
import type { StoredTensor } from '../tensor/weight.js';
import { sortNaturally } from '../text/order.js';
import { counted, formatBytes, formatParameters, formatShape, groupDigits } from '../text/phrases.js';
import { type Column, type Paint, rightAligned, table } from './terminal.js';

interface Named {
  readonly name: string;
}

/** Tensors that differ only in their layer or expert numbers. */
export interface Fold<Tensor> {
  /** As in `blk.{0-11}.attn_q.weight`. */
  readonly name: string;
  readonly first: Tensor;
  readonly members: readonly Tensor[];
}

const NUMBER_SEGMENT = /(?<=^|\.)\d+(?=\.)/g;
const MOST_RANGES = 6;

/** A name with `mark` in place of each layer's or expert's number. */
export const withoutNumbers = (name: string, mark = '0'): string => name.replace(NUMBER_SEGMENT, mark);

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

export function foldedName(members: readonly [Named, ...Named[]]): string {
  const numbers = members.map(({ name }) => name.match(NUMBER_SEGMENT) ?? []);
  let position = 0;
  return members[0].name.replace(NUMBER_SEGMENT, (own) => {
    const seen = numbers.map((list) => Number(list[position]));
    position++;
    return new Set(seen).size === 1 ? own : `{${formatNumbers(seen)}}`;
  });
}

/** `detailOf` gives what else must be equal for two to share a row. */
export function foldNames<Row extends Named>(rows: readonly Row[], detailOf: (row: Row) => string): Fold<Row>[] {
  const byName = sortNaturally(rows, ({ name }) => name);
  const byPattern = sortNaturally(byName, ({ name }) => withoutNumbers(name));
  const groups = groupBy(byPattern, (row) => `${withoutNumbers(row.name)}\n${detailOf(row)}`);
  return [...groups.values()].map((members) => ({ name: foldedName(members), first: members[0], members }));
}

/** Tensors share a row only if they have one type and shape. */
export function foldLayers<Tensor extends StoredTensor>(
  tensors: readonly Tensor[],
  detailOf: (tensor: Tensor) => string = () => '',
): Fold<Tensor>[] {
  return foldNames(tensors, (tensor) => [tensor.dtype, formatShape(tensor.shape), detailOf(tensor)].join('\n'));
}

export const FOLD_COLUMNS: readonly Column[] = ['Tensor', 'Type', 'Shape', ...rightAligned('Count', 'Size')];

export function foldCells({ name, first, members }: Fold<StoredTensor>): string[] {
  const bytes = members.reduce((sum, member) => sum + member.bytes, 0);
  return [name, first.dtype, formatShape(first.shape), groupDigits(members.length), formatBytes(bytes)];
}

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
  return table([title, ...rightAligned('Tensors', 'Parameters', 'Bits', 'Size', 'Share')], rows, paint);
}

export function sizePhrase({ bytes, bitsPerWeight }: Summary): string {
  return `${formatBytes(bytes)} (${groupDigits(bytes)} bytes), ${bitsPerWeight.toFixed(2)} bits per weight`;
}

export function parametersPhrase(parameters: number): string {
  return `${formatParameters(parameters)} (${groupDigits(parameters)})`;
}

export function tensorsPhrase(files: readonly { readonly tensors: readonly unknown[] }[]): string {
  const count = files.reduce((sum, { tensors }) => sum + tensors.length, 0);
  return counted(count, 'tensor');
}
