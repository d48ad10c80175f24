// The reports of the commands that run a model in llama.cpp: `imatrix` and `eval`.
import type { Evaluation } from '../commands/eval/index.js';
import type { ImatrixResult } from '../commands/imatrix/index.js';
import { QUALITY_TITLES, qualityCells, withError } from '../llama-cpp/figures.js';
import { counted, formatBytes, plainText } from '../text/phrases.js';
import { type Paint, rightAligned, sections, table } from './terminal.js';

const rehearsed = (temporaryBytes: number): string =>
  `It would take up to ${formatBytes(temporaryBytes)} of temporary files. Nothing was run.`;

export function imatrixReport(result: ImatrixResult, output: string, seconds: number): string {
  const { text, tensors = 0, tokens = 0, bytes = 0, temporaryBytes } = result;
  if (result.dryRun) return plainText(`Would write ${output}, from ${text}. ${rehearsed(temporaryBytes)}`);
  const contents = `${counted(tensors, 'tensor')} on ${counted(tokens, 'token')} of ${text}, ${formatBytes(bytes)}`;
  return plainText(`Wrote ${output} in ${seconds.toFixed(1)} s: ${contents}.`);
}

export const EVALUATION_TITLES = ['Size', 'Bits', ...QUALITY_TITLES];

/** The reference first. Each row has a name, and then a cell for each of `EVALUATION_TITLES`. */
export function evaluationRows({ reference, models }: Evaluation): string[][] {
  const sizeCells = ({ name, bytes, bitsPerWeight }: Evaluation['reference']): string[] => [
    name,
    formatBytes(bytes),
    bitsPerWeight.toFixed(2),
  ];
  const perplexity = reference.perplexity ? withError(reference.perplexity) : '';
  return [
    [...sizeCells(reference), 'reference', '', '', perplexity],
    ...models.map((model) => [...sizeCells(model), ...qualityCells(model)]),
  ];
}

export function evaluationCaption({ text, tokens = 0 }: Evaluation): string {
  return `On ${counted(tokens, 'token')} of ${text}. A lower KL divergence is better, and ± is one standard error.`;
}

export function evaluationReport(evaluation: Evaluation, paint: Paint): string {
  const titles = evaluation.dryRun ? EVALUATION_TITLES.slice(0, 2) : EVALUATION_TITLES;
  const rows = evaluationRows(evaluation).map((row) => row.slice(0, titles.length + 1));
  const closing = evaluation.dryRun ? rehearsed(evaluation.temporaryBytes) : evaluationCaption(evaluation);
  return sections(table(['Model', ...rightAligned(...titles)], rows, paint), [plainText(closing)]);
}
