import type { FitPoint, FitResult } from '../fit/result.js';
import { formatBytes } from '../text/phrases.js';
import { rightAligned, sharesTable, sizePhrase } from './sizes.js';
import { type Paint, plainText, sections, table } from './terminal.js';

interface FitNotes {
  /** The recipe's file, if one was written. */
  readonly written: string | undefined;
  readonly imatrix?: string;
  readonly allowRequantize?: boolean;
  readonly preTokenizer?: string;
}

/** The result in its place among the presets. */
function comparison(result: FitResult, paint: Paint): string[] {
  if (result.presets.length === 0) return [];
  const points: (FitPoint & { name: string })[] = [...result.presets, { ...result, name: '> this fit' }];
  const rows = points
    .sort((a, b) => a.bytes - b.bytes)
    .map(({ name, bytes, bitsPerWeight, cost }) => [
      name,
      bitsPerWeight.toFixed(2),
      formatBytes(bytes),
      cost.toPrecision(3),
    ]);
  return table([{ title: 'Model' }, ...rightAligned('Bits', 'Size', 'Cost')], rows, paint);
}

function closingLines(result: FitResult, { written, imatrix, allowRequantize, preTokenizer }: FitNotes): string[] {
  if (written === undefined) return [`The best model has ${sizePhrase(result)}. No recipe was written.`];
  const flags = [
    `--to ${result.to} --recipe ${written}`,
    ...(result.to === 'gguf' && imatrix !== undefined ? [`--imatrix ${imatrix}`] : []),
    ...(allowRequantize ? ['--allow-requantize'] : []),
    ...(preTokenizer === undefined ? [] : [`--pre-tokenizer ${preTokenizer}`]),
  ];
  return [
    `Wrote ${written}, the recipe for a model of ${sizePhrase(result)}.`,
    `To make it: weightsmith convert SRC DST ${flags.join(' ')}`,
  ].map(plainText);
}

export function fitReport(result: FitResult, notes: FitNotes, paint: Paint): string {
  return sections(
    sharesTable('Type', result.types, paint),
    sharesTable('Role', result.roles, paint),
    comparison(result, paint),
    closingLines(result, notes),
  );
}
