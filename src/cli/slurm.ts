// Runs a writing command here, or hands it to Slurm.
import type { CommandUnknownOpts } from '@commander-js/extra-typings';
import { WeightsmithError } from '../errors.js';
import type { WriteOptions } from '../run/job.js';
import type { OptionsOf } from '../run/options.js';
import type { WriteResult } from '../run/write.js';
import { printResult, printWritten, runJob } from './console.js';
import type { CLUSTER_FLAGS } from './flags.js';

/** These are for the command that submits, or are written into the scripts by it. */
const NOT_FOR_PARTS = [
  '--slurm',
  '--slurm-parallel',
  '--sbatch',
  '--part',
  '--force',
  '--dry-run',
  '--json',
  '--threads',
  '--memory',
];

/** The command line as it was typed, so that every flag reaches the parts with no code of its own. */
function wordsForParts({ options }: CommandUnknownOpts): string[] {
  const left = process.argv.slice(2);
  const kept: string[] = [];
  while (left.length > 0 && left[0] !== '--') {
    const takesValue = options.some(({ long, required }) => required && long === left[0]);
    const words = left.splice(0, takesValue ? 2 : 1);
    if (!NOT_FOR_PARTS.includes(words[0]?.split('=')[0] ?? '')) kept.push(...words);
  }
  return [...kept, ...left];
}

/** `run` does the job, with these options over the command's own. */
export async function writeOrSubmit(
  command: CommandUnknownOpts,
  flags: OptionsOf<typeof CLUSTER_FLAGS>,
  destination: string,
  run: (options: WriteOptions) => Promise<WriteResult>,
): Promise<void> {
  const { slurm: count, sbatch: sbatchOptions = [] } = flags;
  if (count === undefined) {
    if (sbatchOptions.length > 0) throw new WeightsmithError('usage', '--sbatch needs --slurm N.');
    if (flags.slurmParallel !== undefined) throw new WeightsmithError('usage', '--slurm-parallel needs --slurm N.');
    return printWritten(flags, await runJob(flags, run), destination);
  }
  const { submitToSlurm } = await import('../run/slurm.js');
  const { submittedReport } = await import('../report/slurm.js');
  const request = { ...flags, count, sbatchOptions, words: wordsForParts(command), destination, run };
  const result = await runJob(flags, (hooks) => submitToSlurm(request, hooks));
  // The ids are the result, so --quiet keeps them.
  printResult(flags, result, () => submittedReport(result.slurm, destination));
}
