// What `--slurm` prints.

import { type SlurmJob, type Submitted, shellWord } from '../run/slurm.js';
import { counted, plainText } from '../text/phrases.js';
import { sections } from './terminal.js';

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
