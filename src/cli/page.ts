import type { PageContents } from '../report/page/contents.js';
import { plainText } from '../text/phrases.js';
import type { OutputFlags } from './console.js';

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
