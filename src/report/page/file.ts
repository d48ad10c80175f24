// Where a page may be written, and writing it whole or not at all.
import fs from 'node:fs';
import path from 'node:path';
import { isWeightFileName } from '../../checkpoint/choose-files.js';
import { WeightsmithError } from '../../errors.js';
import { statIfPresent } from '../../io/local.js';
import { destinationAt } from '../../io/output/destination.js';
import { checkWritable } from '../../io/output/disk.js';
import { writeWhole } from '../../io/output/records.js';
import { explainSystemError } from '../../io/system-error.js';
import { PAGE_MARK } from './html.js';

const REMEDY = 'Give --html another name, such as report.html.';

/** Git or an editor may have changed its line ends, or added a byte-order mark. */
function isOurPage(file: string): boolean {
  const start = Buffer.alloc(2 * PAGE_MARK.length);
  try {
    const descriptor = fs.openSync(file, 'r');
    try {
      fs.readSync(descriptor, start);
    } finally {
      fs.closeSync(descriptor);
    }
  } catch (error) {
    throw explainSystemError(error, 'read', file);
  }
  return new TextDecoder().decode(start).replaceAll('\r', '').startsWith(PAGE_MARK);
}

/** `others` are the paths that the job reads or writes. */
export function checkPageFile(location: string, others: readonly string[]): void {
  const file = destinationAt(location, 'file').path;
  const existing = statIfPresent(file);
  const isSame = (other: string): boolean => {
    const stats = existing && statIfPresent(other);
    return stats ? stats.dev === existing.dev && stats.ino === existing.ino : path.resolve(other) === file;
  };
  if (others.some(isSame)) {
    throw new WeightsmithError('destination-is-source', `${location} is one of this job's own files. ${REMEDY}`);
  }
  if (existing && !(existing.isFile() && isOurPage(file))) {
    const found = `${location} exists and is not a page that weightsmith wrote, so it is not replaced.`;
    throw new WeightsmithError('destination-exists', `${found} ${REMEDY}`);
  }
  checkWritable(path.dirname(existing ? fs.realpathSync(file) : file), location);
  // Beside a model, a page of such a name would be read as a part of it.
  if (isWeightFileName(path.basename(file)) || /\.json$/i.test(file)) {
    throw new WeightsmithError('usage', `${location} is named like a file of a model. ${REMEDY}`);
  }
}

export function writePageFile(location: string, html: string, others: readonly string[]): void {
  checkPageFile(location, others);
  // A link to an earlier page stays a link.
  const file = statIfPresent(location) ? fs.realpathSync(location) : path.resolve(location);
  try {
    fs.mkdirSync(path.dirname(file), { recursive: true });
    writeWhole(file, html);
  } catch (error) {
    throw explainSystemError(error, 'write', location);
  }
}
