// Flags that several commands share.
import { Option } from '@commander-js/extra-typings';
import { WeightsmithError } from '../errors.js';
import { parseSize } from '../text/size.js';

export const SOURCE_HELP = 'a file, a folder, an index file, an https:// URL or hf://owner/repo[@revision][/path]';

function parseThreads(text: string): number {
  if (/^\d+$/.test(text)) return Number(text);
  throw new WeightsmithError('usage', `--threads takes a whole number, not "${text}".`);
}

export const jsonFlag = new Option('--json', 'print the result, or the error, as JSON');
export const quietFlag = new Option('-q, --quiet', 'print no progress, warnings or closing line');
export const dryRunFlag = new Option('--dry-run', 'show the plan with exact sizes, and write nothing');
export const forceFlag = new Option('--force', 'replace an existing destination');
export const threadsFlag = new Option('--threads <n>', 'worker threads (default: one for each core)').argParser(
  parseThreads,
);
export const memoryFlag = new Option(
  '--memory <size>',
  'stay within this much memory, by using fewer threads',
).argParser((text) => parseSize(text, '--memory'));
