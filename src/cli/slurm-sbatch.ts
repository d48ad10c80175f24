// Calls sbatch.
import { execFile } from 'node:child_process';
import { type Warning, WeightsmithError } from '../errors.js';

/** Those that would undo the array, or keep its id from us. */
const RESERVED = /^(--(array|wrap|wait|test-only|quiet|help|usage|version)(=|$)|-[aWQhV])/;

interface Submission {
  /** What is submitted, for messages. */
  readonly title: string;
  readonly options: readonly string[];
  readonly script: string;
  readonly variables?: Readonly<Record<string, string>>;
}

export function checkSbatchOption(option: string): void {
  if (!/^--?[a-z]/i.test(option)) {
    throw new WeightsmithError('usage', `--sbatch takes one option, as in --sbatch=--time=2:00:00, not "${option}".`);
  }
  if (RESERVED.test(option)) {
    const found = `--sbatch=${option} does not go with --slurm, which makes the array itself and needs its id at once.`;
    const remedy = /^(--array|-a)/.test(option)
      ? 'To limit how many parts run at once, pass --slurm-parallel K.'
      : 'Leave it out, or submit the scripts that --dry-run prints.';
    throw new WeightsmithError('usage', `${found} ${remedy}`);
  }
}

/** Gives the job's id. What else sbatch says is a warning. */
export function sbatch(
  { title, options, script, variables }: Submission,
  warn: (said: Warning) => void,
): Promise<string> {
  return new Promise((resolve, reject) => {
    const fail = (message: string): void => reject(new WeightsmithError('slurm-failed', message));
    const child = execFile('sbatch', options, { env: { ...process.env, ...variables } }, (error, stdout, stderr) => {
      const said = stderr.trim().replace(/\s*\n\s*/g, ' ');
      // A cluster's name may follow the id, and a site's wrapper may print lines of its own.
      const id = /^(\d+)(;\S+)?$/m.exec(stdout)?.[1];
      if (typeof error?.code === 'string') {
        const cause = error.code === 'ENOENT' ? 'is not on PATH' : `cannot be run (${error.code})`;
        fail(`sbatch ${cause}. Run this on a machine that submits to Slurm, or run each --part I/N yourself.`);
      } else if (error) {
        const cause = said || `it ended with ${error.signal ?? `status ${error.code}`}`;
        fail(`sbatch refused ${title}: ${cause.replace(/\.$/, '')}. Check the --sbatch options and the cluster.`);
      } else if (id === undefined) {
        fail(
          `sbatch printed "${stdout.trim()}" for ${title}, where a job id was expected. Look for the job with squeue.`,
        );
      } else {
        if (said) warn({ code: 'sbatch', message: said });
        resolve(id);
      }
    });
    // One that refuses its options does not read the script.
    child.stdin?.on('error', () => undefined).end(script);
  });
}
