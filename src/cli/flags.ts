// Flags that several commands share.
import { type Command, Option, type OptionValues } from '@commander-js/extra-typings';
import { WeightsmithError } from '../errors.js';
import type { JobPart } from '../plan/parts.js';
import { parseSize } from '../text/phrases.js';

export const SOURCE_HELP = 'a file, a folder, an index file, an https:// URL or hf://owner/repo[@revision][/path]';

export function wholeNumber(flag: string): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text)) return Number(text);
    throw new WeightsmithError('usage', `${flag} takes a whole number, not "${text}".`);
  };
}

export const jsonFlag = new Option('--json', 'print the result, or the error, as JSON');
export const quietFlag = new Option('-q, --quiet', 'print no progress, warnings or closing line');
export const htmlFlag = new Option('--html <file>', 'also write the result as one self-contained web page');
const dryRunFlag = new Option('--dry-run', 'show the plan with exact sizes, and write nothing');
const forceFlag = new Option('--force', 'replace an existing destination');
const threadsFlag = new Option('--threads <n>', 'worker threads (default: one for each core)').argParser(
  wholeNumber('--threads'),
);
const memoryFlag = new Option('--memory <size>', 'stay within this much memory, by using fewer threads').argParser(
  (text) => parseSize(text, '--memory'),
);

function parsePart(text: string): JobPart {
  const [, index, count] = /^(\d+)\/(\d+)$/.exec(text) ?? [];
  if (count === undefined) throw new WeightsmithError('usage', `--part takes I/N, such as 1/4, not "${text}".`);
  return { index: Number(index), count: Number(count) };
}

export const collect = (value: string, earlier: string[] | undefined): string[] => [...(earlier ?? []), value];

const partFlag = new Option('--part <I/N>', "write only this part's files, for `join` to publish").argParser(parsePart);

const slurmFlag = new Option('--slurm <N>', 'submit N parts to Slurm as a job array, and their join').argParser(
  wholeNumber('--slurm'),
);
const parallelFlag = new Option('--slurm-parallel <K>', 'let at most K of those parts run at once').argParser(
  wholeNumber('--slurm-parallel'),
);
const sbatchFlag = new Option(
  '--sbatch <option>',
  'an option for sbatch, as in --sbatch=--time=2:00:00; may be repeated',
).argParser(collect);

export type ClusterFlags = { part?: JobPart; slurm?: number; slurmParallel?: number; sbatch?: string[] };

type ReadingFlags = { threads?: number; memory?: number; json?: true; quiet?: true };

export type WritingFlags = ReadingFlags & { dryRun?: true; force?: true };

/** Gives a function that adds these flags to a command, and `Added` to the type of its options. */
function adding<Added extends OptionValues>(...flags: readonly unknown[]) {
  return <Words extends unknown[], Flags extends OptionValues>(
    command: Command<Words, Flags>,
  ): Command<Words, Flags & Added> => {
    for (const flag of flags) command.addOption(flag as Option);
    return command as Command<Words, Flags & Added>;
  };
}

const READING = [threadsFlag, memoryFlag, jsonFlag, quietFlag];
const WRITING = [dryRunFlag, forceFlag, ...READING];

export const withReadingFlags = adding<ReadingFlags>(...READING);
export const withWritingFlags = adding<WritingFlags>(...WRITING);
/** For a writing command that can be shared among machines. */
export const withClusterFlags = adding<WritingFlags & ClusterFlags>(
  ...WRITING,
  partFlag,
  slurmFlag,
  parallelFlag,
  sbatchFlag,
);
