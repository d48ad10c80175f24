// Turns declared options into commander's flags, and declares those that only the command line has.
import { type Command, Option } from '@commander-js/extra-typings';
import {
  type Declarations,
  type Flag,
  JOB_OPTIONS,
  type OptionsOf,
  repeated,
  text,
  toggle,
  WRITE_OPTIONS,
  wholeNumber,
} from '../run/options.js';

export const SOURCE_HELP = 'a file, a folder, an index file, an https:// URL or hf://owner/repo[@revision][/path]';

export const OUTPUT_FLAGS = {
  json: toggle('--json', 'print the result, or the error, as JSON'),
  quiet: toggle('-q, --quiet', 'print no progress, warnings or closing line'),
};

export const PAGE_FLAGS = { html: text('--html <file>', 'also write the result as one self-contained web page') };

export const READING_FLAGS = { ...JOB_OPTIONS, ...OUTPUT_FLAGS };

const { part, ...WHOLE_JOB_OPTIONS } = WRITE_OPTIONS;

export const WRITING_FLAGS = { ...WHOLE_JOB_OPTIONS, ...OUTPUT_FLAGS };

/** For a writing command that can be shared among machines. */
export const CLUSTER_FLAGS = {
  ...WRITING_FLAGS,
  part,
  slurm: wholeNumber('--slurm <N>', 'submit N parts to Slurm as a job array, and their join'),
  slurmParallel: wholeNumber('--slurm-parallel <K>', 'let at most K of those parts run at once'),
  sbatch: repeated('--sbatch <option>', 'an option for sbatch, as in --sbatch=--time=2:00:00'),
};

/** Keeps its value under the name of the declared option, which may not be the flag's: `--input` fills `inputs`. */
function commanderOption(name: string, { usage, help, choices, parse }: Flag<unknown>): Option {
  const flag = new Option(usage, help);
  flag.attributeName = () => name;
  if (choices) flag.choices(choices);
  if (parse) flag.argParser(parse);
  return flag;
}

/** The command's action is then given the options as the library takes them. */
export function withFlags<Words extends unknown[], Declared extends Declarations>(
  command: Command<Words>,
  declared: Declared,
): Command<Words, Partial<OptionsOf<Declared>>> {
  for (const [name, { flags }] of Object.entries(declared)) {
    for (const flag of flags) command.addOption(commanderOption(name, flag));
    // commander gives a `--no-` flag the default true, which a receipt would record.
    if (command.getOptionValue(name) === true) command.setOptionValue(name, undefined);
  }
  return command as Command<Words, Partial<OptionsOf<Declared>>>;
}
