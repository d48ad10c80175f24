// Finds a job's parts, and checks that they belong together and are whole.
import fs from 'node:fs';
import path from 'node:path';
import { hashLocalFiles } from '../../engine/hash-files.js';
import { WeightsmithError } from '../../errors.js';
import { groupBy } from '../../group-by.js';
import { statIfPresent } from '../../io/local.js';
import { WHOLE } from '../../io/output/lock.js';
import { isStagedName, Staging } from '../../io/output/staging.js';
import type { Workspace } from '../../io/output/workspace.js';
import type { JobPart } from '../../plan/parts.js';
import { listSome } from '../../text/phrases.js';
import { DIFFERENCES, differenceBetween } from '../identity.js';
import type { JobOptions } from '../job.js';
import { areaNameOf, type PartRecord, partOfArea, readPartRecord } from './record.js';

/** A part's file, where it lies now. */
export interface PartFile {
  readonly name: string;
  readonly path: string;
}

const flagOf = ({ index, count }: JobPart): string => `--part ${index}/${count}`;

export function noParts(location: string): WeightsmithError {
  const remedy = 'Run the job with --part I/N first, and name the same destination here.';
  return new WeightsmithError('not-found', `No part has been written for ${location}. ${remedy}`);
}

function checkOneJob(records: readonly PartRecord[], location: string): void {
  const jobs = [...groupBy(records, ({ identity }) => JSON.stringify(identity)).values()];
  const [usual, ...others] = jobs.sort((a, b) => b.length - a.length);
  const [odd] = others.flat();
  if (!usual || !odd) return;
  const cause = DIFFERENCES[differenceBetween(usual[0].identity, odd.identity) ?? 'plan'];
  const found = `The parts of ${location} are of different jobs: beside ${flagOf(usual[0].part)}, ${flagOf(odd.part)} has ${cause}.`;
  const remedy = `Run ${listSome(
    others.flat().map(({ part }) => flagOf(part)),
    8,
  )} again with the same command. Copies of a source must keep its times.`;
  throw new WeightsmithError('parts-mismatch', `${found} ${remedy}`);
}

/** In order. Where the job was begun with several counts of parts, the one that was worked on last counts. */
export function readParts(workspace: Workspace, location: string): [PartRecord, ...PartRecord[]] {
  const changedAt = (part: JobPart): number => fs.statSync(workspace.area(areaNameOf(part))).mtimeMs;
  const begun = workspace.areaNames().flatMap((name) => partOfArea(name) ?? []);
  const count = begun.sort((a, b) => changedAt(b) - changedAt(a))[0]?.count;
  if (count === undefined) throw noParts(location);
  const parts = Array.from({ length: count }, (_, before) => ({ index: before + 1, count }));
  const records = parts.map((part) => readPartRecord(workspace.area(areaNameOf(part))));
  const missing = parts.filter((_, index) => !records[index]).map(flagOf);
  if (missing.length > 0) {
    const found = `${location} lacks ${missing.length} of its ${count} parts.`;
    throw new WeightsmithError('parts-missing', `${found} Run ${listSome(missing, 8)}, and then join again.`);
  }
  checkOneJob(records as PartRecord[], location);
  return records as [PartRecord, ...PartRecord[]];
}

/** Reads every file again. One that a stopped join has moved already is found where it went. */
export async function checkPartFiles(
  workspace: Workspace,
  records: readonly PartRecord[],
  options: JobOptions,
): Promise<PartFile[]> {
  const files = records.flatMap(({ part, receipt }) =>
    receipt.files.map(({ name, bytes, sha256 }) => {
      const places = [areaNameOf(part), WHOLE].map((area) =>
        path.join(new Staging(workspace.area(area), '').folder, name),
      );
      const place = isStagedName(name) ? places.find((each) => statIfPresent(each)) : undefined;
      return { part, name, bytes, sha256, path: place ?? '' };
    }),
  );
  const whole = files.filter((file) => file.path !== '' && Number(statIfPresent(file.path)?.size) === file.bytes);
  const hashes = await hashLocalFiles(whole, options);
  const damaged = files.filter((file) => hashes.get(file.path) !== file.sha256);
  if (damaged.length === 0) return files;
  const flags = [...new Set(damaged.map(({ part }) => flagOf(part)))];
  const found = `Of the parts' files, these are not as they were written: ${listSome(damaged.map(({ name }) => name))}.`;
  throw new WeightsmithError('parts-damaged', `${found} Run ${listSome(flags, 8)} again, which mends them.`);
}
