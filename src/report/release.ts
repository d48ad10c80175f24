// The reports of a release: the table of its quants, and what a run did.
import type { ReleaseResult } from '../commands/release/index.js';
import { QUALITY_TITLES, qualityCells } from '../llama-cpp/figures.js';
import type { Released } from '../release/present.js';
import type { Quant } from '../release/record.js';
import { counted, formatBytes, groupDigits, plainText } from '../text/phrases.js';
import { type Paint, rightAligned, sections, table } from './terminal.js';
import { partSentence } from './written.js';

/** The titles of the columns that follow a quant's file, and a row for each quant. */
export function quantCells(quants: readonly Quant[]): { titles: string[]; rows: string[][] } {
  const measures = quants.some(({ quality }) => quality) ? QUALITY_TITLES : [];
  const rows = quants.map(({ files, bytes, bitsPerWeight, quality = {} }) => [
    `${files[0]?.name}${files.length > 1 ? ` and ${files.length - 1} more` : ''}`,
    formatBytes(bytes),
    bitsPerWeight.toFixed(2),
    ...qualityCells(quality).slice(0, measures.length),
  ]);
  return { titles: ['Size', 'Bits', ...measures], rows };
}

export function quantTable(quants: readonly Quant[], paint: Paint): string[] {
  const { titles, rows } = quantCells(quants);
  return table(['File', ...rightAligned(...titles)], rows, paint);
}

/** `done` says what the run did. */
export function releasedReport({ quants, upload }: Released, done: string, paint: Paint): string {
  return sections(quantTable(quants, paint), [`${plainText(done)} To upload it:`], [`  ${upload}`]);
}

export function releaseReport(result: ReleaseResult, folder: string, seconds: number, paint: Paint): string {
  const { made, quants, files, temporaryBytes, part } = result;
  const bytes = files.reduce((sum, file) => sum + file.bytes, 0);
  const others = quants.length > made.length ? `, beside the ${quants.length - made.length} that it had` : '';
  const what = `${counted(made.length, 'quant')} into ${folder}${others}`;
  if (result.dryRun) {
    const staging =
      temporaryBytes > 0 ? ` It would stage up to ${formatBytes(temporaryBytes)} of temporary files.` : '';
    const closing = `Would write ${what}: ${formatBytes(bytes)} (${groupDigits(bytes)} bytes).${staging} Nothing was written.`;
    return sections(quantTable(quants, paint), [plainText(closing)]);
  }
  if (part) return partSentence(part, files, folder, seconds);
  const done =
    made.length > 0 ? `Wrote ${what}, and its card, in ${seconds.toFixed(1)} s.` : `${folder} has every quant already.`;
  return releasedReport(result, done, paint);
}
