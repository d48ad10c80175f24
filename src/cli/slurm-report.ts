import type { Warning } from '../errors.js';
import { sections } from '../report/terminal.js';
import { counted, plainText } from '../text/phrases.js';
import { shellWord } from './slurm-scripts.js';

interface SlurmJob {
  /** Absent in a dry run. */
  readonly id?: string;
  readonly options: readonly string[];
  readonly script: string;
}

export interface Submitted {
  readonly count: number;
  /** The numbers of the parts in the array. */
  readonly parts: readonly number[];
  readonly array: SlurmJob;
  readonly join: SlurmJob;
  /** A folder. Absent where the user told sbatch where they go. */
  readonly logs?: string;
  readonly retry: string;
}

export function retryAdvice(count: number): string {
  const one = `To retry part I, run the same command with --part I/${count}, which submits that part and a new join.`;
  return `If a part fails or is cancelled, Slurm cancels the join. ${one}`;
}

export function sparePartsWarnings(count: number, files: number): Warning[] {
  if (count <= files) return [];
  const found = `There are ${count} parts for ${counted(files, 'file')} of weights, so some parts will have none.`;
  return [{ code: 'spare-parts', message: `${found} Ask for fewer parts, or for more files.` }];
}

function asCommand({ options, script }: SlurmJob): string[] {
  return [`sbatch ${options.map(shellWord).join(' ')} <<'SCRIPT'`, `${script}SCRIPT`];
}

export function submittedReport({ count, parts, array, join, logs, retry }: Submitted, destination: string): string {
  if (array.id === undefined) {
    return sections(
      ['# Nothing was submitted. These are the parts, and their join.'],
      asCommand(array),
      asCommand(join),
    );
  }
  const what = parts.length === count ? counted(count, 'part') : `part ${parts[0]} of ${count}`;
  return [
    `Submitted ${what} as job array ${array.id}, and job ${join.id} to join and publish ${plainText(destination)}.`,
    `The logs go ${logs === undefined ? "where sbatch's --output says" : `to ${plainText(logs)}`}.`,
    retry,
  ].join('\n');
}
