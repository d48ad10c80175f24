// The reports of the commands that write: a dry run's plan, a finished run, the recipe of `fit`, and a submission to
// Slurm.
import type { FitPoint, FitResult } from '../fit/result.js';
import type { JobPart } from '../plan/parts.js';
import type { TensorDescription } from '../plan/plan.js';
import { type SlurmJob, type Submitted, shellWord } from '../run/slurm.js';
import type { WriteResult } from '../run/write.js';
import { counted, formatBytes, plainText } from '../text/phrases.js';
import { FOLD_COLUMNS, foldCells, foldLayers, sharesTable, sizePhrase, tensorsPhrase } from './tensors.js';
import { type Paint, rightAligned, sections, table } from './terminal.js';

function howOf({ treatment, roundsScales, refined }: TensorDescription): string {
  if (refined) return `${treatment}, refined`;
  return roundsScales ? `${treatment}, scales rounded` : treatment;
}

function planReport(result: WriteResult, destination: string, paint: Paint): string {
  const folds = foldLayers(
    result.files.flatMap((file) => file.tensors),
    (tensor) => `${howOf(tensor)} ${tensor.reason}`,
  );
  const tensorRows = folds.map((fold) => [...foldCells(fold), howOf(fold.first), fold.first.reason]);
  const fileRows = result.files.map((file) => [file.name, `${file.tensors.length || ''}`, formatBytes(file.bytes)]);
  return sections(
    table([...FOLD_COLUMNS, 'How', 'Why'], tensorRows, paint),
    sharesTable('Type', result.types, paint),
    table(['File', ...rightAligned('Tensors', 'Size')], fileRows, paint),
    [`Would write ${plainText(destination)}: ${sizePhrase(result)}. Nothing was written.`],
  );
}

export function partSentence(
  { index, count }: JobPart,
  files: WriteResult['files'],
  destination: string,
  seconds: number,
): string {
  const done = `Wrote part ${index} of ${count} in ${seconds.toFixed(1)} s: ${counted(files.length, 'file')}, ${tensorsPhrase(files)}.`;
  return `${done} Once every part is written, \`weightsmith join\` publishes ${plainText(destination)}.`;
}

/** A dry run's plan, or one line about a finished run. */
export function writtenReport(result: WriteResult, destination: string, seconds: number, paint: Paint): string {
  if (result.dryRun) return planReport(result, destination, paint);
  const tensors = tensorsPhrase(result.files);
  if (result.part) return partSentence(result.part, result.files, destination, seconds);
  const shards = result.files.filter(({ name }) => /-\d{5}-of-\d{5}\.gguf$/.test(name));
  const [first] = shards;
  const written = first && shards.length > 1 ? `${counted(shards.length, 'part')} from ${first.name}` : destination;
  return `Wrote ${plainText(written)} and its receipt in ${seconds.toFixed(1)} s: ${tensors}, ${sizePhrase(result)}.`;
}

interface FitNotes {
  /** The recipe's file, if one was written. */
  readonly written: string | undefined;
  readonly imatrix?: string;
  readonly refine?: boolean;
  readonly allowRequantize?: boolean;
  readonly preTokenizer?: string;
}

/** The result in its place among the presets. */
function presetTable(result: FitResult, paint: Paint): string[] {
  if (result.presets.length === 0) return [];
  const points: (FitPoint & { name: string })[] = [...result.presets, { ...result, name: '> this fit' }];
  points.sort((a, b) => a.bytes - b.bytes);
  const rows = points.map((point) => [
    point.name,
    point.bitsPerWeight.toFixed(2),
    formatBytes(point.bytes),
    point.cost.toPrecision(3),
  ]);
  return table(['Model', ...rightAligned('Bits', 'Size', 'Cost')], rows, paint);
}

function closingLines(result: FitResult, notes: FitNotes): string[] {
  const { written, imatrix, refine, allowRequantize, preTokenizer } = notes;
  if (written === undefined) return [`The best model has ${sizePhrase(result)}. No recipe was written.`];
  const flags = [
    `--to ${result.to} --recipe ${written}`,
    ...(imatrix === undefined ? [] : [`--imatrix ${imatrix}`]),
    ...(refine ? ['--refine'] : []),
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
    presetTable(result, paint),
    closingLines(result, notes),
  );
}

function asCommand({ options, script }: SlurmJob): string[] {
  return [`sbatch ${options.map(shellWord).join(' ')} <<'SCRIPT'`, `${script}SCRIPT`];
}

export function submittedReport({ count, parts, array, join, logs, retry }: Submitted, destination: string): string {
  if (array.id === undefined) {
    const heading = '# Nothing was submitted. These are the parts, and their join.';
    return sections([heading], asCommand(array), asCommand(join));
  }
  const what = parts.length === count ? counted(count, 'part') : `part ${parts[0]} of ${count}`;
  return [
    `Submitted ${what} as job array ${array.id}, and job ${join.id} to join and publish ${plainText(destination)}.`,
    `The logs go ${logs === undefined ? "where sbatch's --output says" : `to ${plainText(logs)}`}.`,
    retry,
  ].join('\n');
}
