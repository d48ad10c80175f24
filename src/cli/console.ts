// What the commands share of the terminal: their flags, progress, warnings, results and the page of `--html`.
import { type Command, Option } from '@commander-js/extra-typings';
import type { Warning } from '../errors.js';
import type { PageContents } from '../report/page/contents.js';
import { type Paint, ProgressLine, paintFor, wrapped } from '../report/terminal.js';
import { writtenReport } from '../report/written.js';
import type { JobOptions } from '../run/job.js';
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
import type { WriteResult } from '../run/write.js';
import { jsonPieces } from '../text/json-pieces.js';
import { plainLines, plainText } from '../text/phrases.js';
import { onStopSignal } from './process.js';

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

export type OutputFlags = OptionsOf<typeof OUTPUT_FLAGS>;

/** A terminal would break a line anywhere. A log gets it whole, to be searched. */
export function printLine(stream: NodeJS.WriteStream, text: string): void {
  const paths = process.argv.slice(2).map((word) => word.replace(/^--[\w-]+=/, ''));
  stream.write(`${stream.isTTY && stream.columns ? wrapped(text, stream.columns, paths) : text}\n`);
}

export function printWarning({ code, message }: Warning): void {
  printLine(process.stderr, `${paintFor(process.stderr)('yellow', `warning [${code}]`)}: ${plainText(message)}`);
}

/** Runs a job with its progress and warnings on stderr. Ctrl-C stops it cleanly, and a second one at once. */
export async function runJob<Result>(flags: OutputFlags, job: (hooks: JobOptions) => Promise<Result>): Promise<Result> {
  const controller = new AbortController();
  const progress = new ProgressLine(process.stderr);
  const reporting: JobOptions = {
    onProgress: (state) => progress.update(state),
    onWarning: (warning) => {
      progress.clear();
      printWarning(warning);
    },
  };
  const stopListening = onStopSignal(() => controller.abort());
  try {
    return await job({ signal: controller.signal, ...(flags.quiet ? {} : reporting) });
  } finally {
    progress.clear();
    stopListening();
  }
}

/** Writes as fast as the reader of a pipe takes it, so that the text does not pile up. The process waits for the end. */
function printJson(result: unknown): void {
  const pieces = jsonPieces(result);
  const { stdout } = process;
  const writeMore = (): void => {
    for (let piece = pieces.next(); !piece.done && stdout.writable; piece = pieces.next()) {
      if (stdout.write(plainLines(piece.value))) continue;
      stdout.once('drain', writeMore);
      return;
    }
  };
  writeMore();
}

export function printResult(flags: OutputFlags, result: unknown, report: (paint: Paint) => string): void {
  if (flags.json) printJson(result);
  else process.stdout.write(`${report(paintFor(process.stdout))}\n`);
}

export function printWritten(flags: OutputFlags, result: WriteResult, destination: string): void {
  if (flags.quiet && !flags.json && !result.dryRun) return;
  const report = (paint: Paint): string => writtenReport(result, destination, process.uptime(), paint);
  if (flags.json || result.dryRun) printResult(flags, result, report);
  else printLine(process.stdout, report(paintFor(process.stdout)));
}

export interface Page {
  write(contents: PageContents): void;
}

/**
 * For `--html`. A file that may not be replaced is refused now, before the job has taken its time.
 * `others` are the paths that the job reads or writes.
 */
export async function openPage(
  { html, quiet, dryRun }: OutputFlags & { readonly html?: string; readonly dryRun?: boolean },
  others: readonly (string | undefined)[],
): Promise<Page | undefined> {
  if (html === undefined) return undefined;
  const { checkPageFile, pageHtml, writePageFile } = await import('../report/page/file.js');
  const paths = others.filter((other) => other !== undefined);
  checkPageFile(html, paths);
  if (dryRun) return undefined;
  return {
    write(contents) {
      writePageFile(html, pageHtml(contents), paths);
      if (!quiet) process.stderr.write(`Wrote ${plainText(html)}.\n`);
    },
  };
}
