import type { TensorDescription } from '../plan/description.js';
import type { WriteResult } from '../run/write.js';
import { counted, formatBytes } from '../text/phrases.js';
import { foldLayers } from './fold.js';
import { FOLD_COLUMNS, foldCells, rightAligned, sharesTable, sizePhrase } from './sizes.js';
import { type Paint, plainText, sections, table } from './terminal.js';

function howOf({ treatment, roundsScales }: TensorDescription): string {
  return roundsScales ? `${treatment}, scales rounded` : treatment;
}

function planReport(result: WriteResult, destination: string, paint: Paint): string {
  const folds = foldLayers(
    result.files.flatMap((file) => file.tensors),
    (tensor) => `${howOf(tensor)} ${tensor.reason}`,
  );
  const tensorRows = folds.map((fold) => [...foldCells(fold), howOf(fold.first), fold.first.reason]);
  const fileRows = result.files.map(({ name, bytes, tensors }) => [
    name,
    `${tensors.length || ''}`,
    formatBytes(bytes),
  ]);
  return sections(
    table([...FOLD_COLUMNS, { title: 'How' }, { title: 'Why' }], tensorRows, paint),
    sharesTable('Type', result.types, paint),
    table([{ title: 'File' }, ...rightAligned('Tensors', 'Size')], fileRows, paint),
    [`Would write ${plainText(destination)}: ${sizePhrase(result)}. Nothing was written.`],
  );
}

/** A dry run's plan, or one line about a finished run. */
export function writtenReport(result: WriteResult, destination: string, seconds: number, paint: Paint): string {
  if (result.dryRun) return planReport(result, destination, paint);
  const tensors = counted(
    result.files.reduce((sum, file) => sum + file.tensors.length, 0),
    'tensor',
  );
  if (result.part) {
    const { index, count } = result.part;
    const done = `Wrote part ${index} of ${count} in ${seconds.toFixed(1)} s: ${counted(result.files.length, 'file')}, ${tensors}.`;
    return `${done} Once every part is written, \`weightsmith join\` publishes ${plainText(destination)}.`;
  }
  const parts = result.files.filter(({ name }) => /-\d{5}-of-\d{5}\.gguf$/.test(name));
  const [first] = parts;
  const written = first && parts.length > 1 ? `${counted(parts.length, 'part')} from ${first.name}` : destination;
  return `Wrote ${plainText(written)} and its receipt in ${seconds.toFixed(1)} s: ${tensors}, ${sizePhrase(result)}.`;
}
