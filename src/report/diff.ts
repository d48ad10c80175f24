// The report of `diff`: the weights and settings that differ, and a verdict.

import type { Comparison } from '../commands/diff/index.js';
import { isMismatch, type WeightComparison } from '../commands/diff/verdict.js';
import type { SettingDifference } from '../formats/shared/examine.js';
import { groupBy } from '../group-by.js';
import { counted, formatPercent, groupDigits, plainText } from '../text/phrases.js';
import { foldedName, withoutNumbers } from './tensors.js';
import { type Paint, rightAligned, sections, table } from './terminal.js';

const LONGEST_VALUE = 60;
const COUNTED = ['identical', 'close', 'different', 'only in A', 'only in B', 'left out by design'];

export const statusText = ({ status }: WeightComparison): string =>
  status.replace(/^only-in-(.)$/, (_, side) => `only in ${side.toUpperCase()}`);

/** The error of the finite values would pass for the weight's, though it has others that are not. */
export function shownError({ relativeError, cause }: WeightComparison): number | undefined {
  const isMeasured =
    relativeError !== null && Number.isFinite(relativeError) && cause !== 'nan' && cause !== 'infinite';
  return isMeasured ? relativeError : undefined;
}

function worstOf(weights: readonly WeightComparison[]): WeightComparison | undefined {
  const error = (weight: WeightComparison | undefined): number => weight?.relativeError ?? -1;
  return weights.reduce((worst, weight) => (error(weight) > error(worst) ? weight : worst), weights[0]);
}

/** Weights that differ only in their layer or expert numbers, and have the same finding, share a row. */
function faultTable(faults: readonly WeightComparison[], paint: Paint): string[] {
  if (faults.length === 0) return [];
  const groups = groupBy(faults, ({ name, status, cause }) => [withoutNumbers(name), status, cause].join('\n'));
  const rows = [...groups.values()].map((members) => {
    const worst = worstOf(members) as WeightComparison;
    const errors = [shownError(worst), worst.allowedError].map((error) =>
      typeof error === 'number' ? formatPercent(error) : '',
    );
    const cause = [worst.cause, worst.explanation].filter(Boolean).join(': ');
    return [foldedName(members), statusText(worst), ...errors, cause];
  });
  const columns = ['Weight', 'Status', ...rightAligned('Error', 'Allowed'), 'Cause'];
  return table(columns, rows, paint);
}

/** Two long texts are shown from just before the place where they part. */
function valueTexts({ a, b }: SettingDifference): string[] {
  const texts = [a, b].map((value) => {
    const isFraction = typeof value === 'number' && !Number.isInteger(value);
    return value === null ? 'absent' : JSON.stringify(isFraction ? Number(value.toPrecision(7)) : value);
  });
  const [textA = '', textB = ''] = texts;
  let shared = 0;
  while (shared < textA.length && textA[shared] === textB[shared]) shared++;
  const start = shared < LONGEST_VALUE / 2 ? 0 : shared - LONGEST_VALUE / 4;
  return texts.map((text) => {
    const end = start + LONGEST_VALUE;
    return `${start > 0 ? '…' : ''}${text.slice(start, end)}${text.length > end ? '…' : ''}`;
  });
}

function settingTable(title: string, differences: Comparison['config'], paint: Paint): string[] {
  const rows = (differences ?? []).filter(({ matters }) => matters).map((each) => [each.key, ...valueTexts(each)]);
  return rows.length === 0 ? [] : table([title, 'A', 'B'], rows, paint);
}

function leftOutLines(weights: readonly WeightComparison[]): string[] {
  const leftOut = weights.filter((weight) => weight.leftOut !== undefined);
  return [...groupBy(leftOut, (weight) => `${weight.status} ${weight.leftOut}`).values()].map((members) => {
    const [first] = members;
    const names = members.length === 1 ? first.name : `${first.name} and ${groupDigits(members.length - 1)} more`;
    return plainText(`By design ${statusText(first)}: ${names} (${first.leftOut}).`);
  });
}

export function settingState(differences: Comparison['config']): string {
  if (!differences) return 'not compared';
  const count = differences.filter(({ matters }) => matters).length;
  return count === 0 ? 'the same' : counted(count, 'difference');
}

export function statusCounts(weights: readonly WeightComparison[]): string {
  const groups = groupBy(weights, (weight) =>
    weight.leftOut === undefined ? statusText(weight) : 'left out by design',
  );
  const counts = COUNTED.filter((status) => groups.has(status)).map(
    (status) => `${groupDigits(groups.get(status)?.length ?? 0)} ${status}`,
  );
  return counts.join(', ') || 'none';
}

function summary({ weights, config, tokenizer, differs }: Comparison, paint: Paint): string[] {
  const worst = worstOf(weights.filter(({ status }) => status === 'close'));
  const largest = worst
    ? [plainText(`Largest error of a close weight: ${formatPercent(worst.relativeError ?? 0)}, in ${worst.name}.`)]
    : [];
  return [
    `Weights: ${statusCounts(weights)}. Config: ${settingState(config)}. Tokenizer: ${settingState(tokenizer)}.`,
    ...largest,
    differs ? paint('red', 'The models differ.') : paint('bold', 'The models match.'),
  ];
}

export function diffReport(comparison: Comparison, paint: Paint): string {
  const { weights, config, tokenizer } = comparison;
  return sections(
    faultTable(weights.filter(isMismatch), paint),
    settingTable('Config', config, paint),
    settingTable('Tokenizer', tokenizer, paint),
    [...leftOutLines(weights), ...summary(comparison, paint)],
  );
}
