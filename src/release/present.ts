// The last step of a release, whether one run or `join` takes it: brings the card up to date with the folder's quants.

import { createHash } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import { accessing } from '../io/descriptor.js';
import { saveText } from '../io/files.js';
import { lstatIfPresent } from '../io/local.js';
import type { Job } from '../run/job.js';
import { shellWord } from '../run/slurm.js';
import { presentation } from './card.js';
import {
  describeQuant,
  type Measurements,
  presentQuants,
  type Quant,
  RECORD_FORMAT,
  RECORD_NAME,
  type ReleaseFacts,
  readReleaseRecord,
} from './record.js';

export interface Released {
  /** All that the folder now holds, smallest first. */
  readonly quants: readonly Quant[];
  /** The command of Hugging Face's client that uploads it. */
  readonly upload: string;
}

const sha256 = (contents: string | Uint8Array): string => createHash('sha256').update(contents).digest('hex');

/** Whether a name is free, or has a file with one of these hashes. */
function mayWrite(file: string, hashes: readonly (string | undefined)[]): boolean {
  const stats = lstatIfPresent(file);
  return !stats || (stats.isFile() && hashes.includes(sha256(accessing('read', file, () => fs.readFileSync(file)))));
}

/** As in `README.new.md`. */
const besideName = (name: string): string => name.replace(/(\.\w+)?$/, '.new$1');

export function uploadCommand({ name, repoId = `${name}-GGUF` }: ReleaseFacts, location: string): string {
  const folder = location.startsWith('-') ? `./${location}` : location;
  return `hf upload ${shellWord(repoId)} ${shellWord(folder)} .`;
}

/** `measured` replaces the measurements of the record. A file that the user has edited stays as it is. */
export async function present(
  { inputs, warnings }: Pick<Job, 'inputs' | 'warnings'>,
  location: string,
  facts: ReleaseFacts,
  measured?: Measurements,
): Promise<Released> {
  const opened = await inputs.location(location);
  const earlier = await readReleaseRecord(opened);
  const measurements = measured ?? earlier?.measurements;
  const written = { ...earlier?.written };
  const quants = await presentQuants(opened.folder, facts.name, measurements);

  for (const [name, text] of await presentation({ facts, quants, measurements })) {
    const hash = sha256(text);
    const isOurs = (each: string): boolean => mayWrite(path.join(location, each), [written[each], hash]);
    const isStale = written[name] !== hash;
    const target = [name, ...(isStale ? [besideName(name)] : [])].find(isOurs);
    if (target) {
      saveText(path.join(location, target), text, path.join(location, target));
      written[target] = hash;
    }
    if (target === name || !isStale) continue;
    const fate = target
      ? `The new one is ${target}: take what you need from it, and delete it.`
      : 'It may be out of date.';
    warnings.add([
      { code: 'file-kept', message: `${path.join(location, name)} is yours, so it stays as it is. ${fate}` },
    ]);
  }
  const record = path.join(location, RECORD_NAME);
  saveText(record, `${JSON.stringify({ ...RECORD_FORMAT, facts, measurements, written }, null, 2)}\n`, record);
  return { quants: quants.map(describeQuant), upload: uploadCommand(facts, location) };
}
