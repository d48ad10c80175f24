// What the commands share of the terminal: progress, warnings, results and the page that `--html` asks for.

import type { Warning } from '../errors.js';
import type { PageContents } from '../report/page/contents.js';
import { jsonText, type Paint, ProgressLine, paintFor } from '../report/terminal.js';
import { writtenReport } from '../report/written.js';
import type { JobOptions } from '../run/job.js';
import type { OptionsOf } from '../run/options.js';
import type { WriteResult } from '../run/write.js';
import { plainText } from '../text/phrases.js';
import type { OUTPUT_FLAGS } from './flags.js';
import { onStopSignal } from './process.js';

export type OutputFlags = OptionsOf<typeof OUTPUT_FLAGS>;

export function printWarning({ code, message }: Warning): void {
  process.stderr.write(`${paintFor(process.stderr)('yellow', `warning [${code}]`)}: ${plainText(message)}\n`);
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

export function printResult(flags: OutputFlags, result: unknown, report: (paint: Paint) => string): void {
  process.stdout.write(`${flags.json ? jsonText(result) : report(paintFor(process.stdout))}\n`);
}

export function printWritten(flags: OutputFlags, result: WriteResult, destination: string): void {
  if (flags.quiet && !flags.json && !result.dryRun) return;
  printResult(flags, result, (paint) => writtenReport(result, destination, process.uptime(), paint));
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
