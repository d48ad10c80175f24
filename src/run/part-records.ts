// What a finished part leaves for `join`, which finds the parts and checks that they belong together and are whole.

import fs from 'node:fs';
import path from 'node:path';
import { WeightsmithError } from '../errors.js';
import { groupBy } from '../group-by.js';
import { readRecord, readRecordFile, writeRecord, writeWhole } from '../io/files.js';
import { lstatIfPresent } from '../io/local.js';
import { WHOLE } from '../io/output/lock.js';
import { type CheckedFile, isStagedName, Staging, stampAt } from '../io/output/staging.js';
import type { Workspace } from '../io/output/workspace.js';
import type { JobPart } from '../plan/parts.js';
import { isJsonObject } from '../text/json.js';
import { listSome } from '../text/phrases.js';
import { unlessItFails } from '../unless-it-fails.js';
import { type HashStore, hashLocalFiles, wholeAmong } from './hashing.js';
import { DIFFERENCES, differenceBetween, digestOf, type Identity, type SourceStates } from './identity.js';
import type { JobOptions } from './job.js';
import { begunAtMs } from './journal.js';
import type { Outcome, WholeJob } from './publishing.js';

const FORMAT = 'weightsmith-part';
const FORMAT_VERSION = 1;

export interface PartRecord extends WholeJob, Outcome {
  readonly part: JobPart;
  /** Absent in the parts of the first release. */
  readonly source?: {
    /** A digest of all its bytes. */
    readonly contents: string;
    readonly changedAtMs: number;
  };
}

export function areaNameOf({ index, count }: JobPart): string {
  return `${index}-of-${count}`;
}

export const partRecordPath = (area: string): string => path.join(area, 'done.json');

export function writePartRecord(area: string, record: PartRecord): void {
  writeRecord(partRecordPath(area), { format: FORMAT, formatVersion: FORMAT_VERSION, ...record });
}

/** Undefined for a part that has not finished. */
export function readPartRecord(area: string): PartRecord | undefined {
  const record = unlessItFails(() => readRecordFile(partRecordPath(area)));
  const isOurs = isJsonObject(record) && record.format === FORMAT && record.formatVersion === FORMAT_VERSION;
  return isOurs ? (record as unknown as PartRecord) : undefined;
}

/** The area where parts that read the very same files leave their hashes for each other. */
const HASHES = 'source-hashes';

/** A `key` is equal only for one file in one state. */
function storeIn<File extends { readonly key: string }>(folder: string): HashStore<File> {
  fs.mkdirSync(folder, { recursive: true });
  return {
    recall({ key }) {
      const sha256 = readRecord(path.join(folder, key));
      return typeof sha256 === 'string' ? sha256 : undefined;
    },
    keep: ({ key }, sha256) => writeWhole(path.join(folder, key), JSON.stringify(sha256)),
  };
}

/**
 * A digest of every byte of the files that a job reads, since parts may each read their own copy of a source. For a remote
 * file, the server's word stands for them.
 */
export async function contentsDigest(
  states: SourceStates,
  workspace: Workspace,
  { index, count }: JobPart,
  { threads, signal }: JobOptions,
): Promise<string> {
  const files = states.local.map(({ descriptor, size, fingerprint }) => ({
    path: descriptor.path,
    bytes: size,
    descriptor,
    key: digestOf([fingerprint, descriptor.stamp ?? '']),
  }));
  // Parts that end together begin at different files, and so share the work.
  const first = Math.floor((files.length * (index - 1)) / count);
  const turned = [...files.slice(first), ...files.slice(0, first)];
  const hashes = await hashLocalFiles(turned, { threads, signal }, storeIn(workspace.area(HASHES)));
  return digestOf([...states.remoteFingerprints, ...files.map((file) => hashes.get(file.path) ?? '')]);
}

const flagOf = ({ index, count }: JobPart): string => `--part ${index}/${count}`;

export function noParts(location: string): WeightsmithError {
  const remedy = 'Run the job with --part I/N first, and name the same destination here.';
  return new WeightsmithError('not-found', `No part has been written for ${location}. ${remedy}`);
}

function mismatch(location: string, found: string, odd: readonly PartRecord[]): WeightsmithError {
  const flags = odd.map(({ part }) => flagOf(part));
  const remedy = `Run ${listSome(flags, 8)} again with the same command, on the same source.`;
  return new WeightsmithError('parts-mismatch', `The parts of ${location} are of different jobs: ${found}. ${remedy}`);
}

function checkAllAlike(records: readonly PartRecord[], location: string, of: (record: PartRecord) => Identity): void {
  const jobs = [...groupBy(records, (record) => JSON.stringify(of(record))).values()];
  const [usual, ...others] = jobs.sort((a, b) => b.length - a.length);
  const [odd] = others.flat();
  if (!usual || !odd) return;
  const cause = DIFFERENCES[differenceBetween(of(usual[0]), of(odd)) ?? 'plan'];
  throw mismatch(location, `beside ${flagOf(usual[0].part)}, ${flagOf(odd.part)} has ${cause}`, others.flat());
}

function checkOneJob(workspace: Workspace, records: readonly PartRecord[], location: string): void {
  const hashed = records.filter(({ source }) => source);
  checkAllAlike(hashed, location, ({ identity, source }) => ({ ...identity, source: source?.contents ?? '' }));
  if (hashed.length === records.length) return;
  // The first release knew a source only by its sizes, times and samples. Its parts must be newer than any change.
  checkAllAlike(records, location, ({ identity }) => identity);
  const changedAtMs = hashed.reduce((latest, { source }) => Math.max(latest, source?.changedAtMs ?? 0), 0);
  const stale = records.filter(
    ({ source, part }) => !source && begunAtMs(workspace.area(areaNameOf(part))) < changedAtMs,
  );
  if (stale.length > 0) throw mismatch(location, `some have ${DIFFERENCES.source}`, stale);
}

/** In order. Where the job was begun with several counts of parts, the one that was worked on last counts. */
export function readParts(workspace: Workspace, location: string): [PartRecord, ...PartRecord[]] {
  const changedAt = (part: JobPart): number => fs.statSync(workspace.area(areaNameOf(part))).mtimeMs;
  const begun = workspace.areaNames().flatMap((name) => {
    const [, index, count] = /^(\d+)-of-(\d+)$/.exec(name) ?? [];
    return count === undefined ? [] : [{ index: Number(index), count: Number(count) }];
  });
  const count = begun.sort((a, b) => changedAt(b) - changedAt(a))[0]?.count;
  if (count === undefined) throw noParts(location);
  const parts = Array.from({ length: count }, (_, before) => ({ index: before + 1, count }));
  const records = parts.map((part) => readPartRecord(workspace.area(areaNameOf(part))));
  const missing = parts.filter((_, index) => !records[index]).map(flagOf);
  if (missing.length > 0) {
    const found = `${location} lacks ${missing.length} of its ${count} parts.`;
    throw new WeightsmithError('parts-missing', `${found} Run ${listSome(missing, 8)}, and then join again.`);
  }
  checkOneJob(workspace, records as PartRecord[], location);
  return records as [PartRecord, ...PartRecord[]];
}

/** Reads every file again. One that a stopped join has moved already is found where it went. */
export async function checkPartFiles(
  workspace: Workspace,
  records: readonly PartRecord[],
  options: JobOptions,
): Promise<CheckedFile[]> {
  const files = records.flatMap(({ part, receipt }) =>
    receipt.files.map(({ name, bytes, sha256 }) => {
      const places = [areaNameOf(part), WHOLE].map((area) => new Staging(workspace.area(area), '').pathOf(name));
      const place = isStagedName(name) ? places.find((each) => lstatIfPresent(each)?.isFile()) : undefined;
      return { part, name, bytes, sha256, path: place ?? '', stamp: place && stampAt(place) };
    }),
  );
  const present = files.filter((file) => file.path !== '');
  const whole = await wholeAmong(present, options);
  const damaged = files.filter((file) => !whole.has(file));
  if (damaged.length === 0) return files;
  const flags = [...new Set(damaged.map(({ part }) => flagOf(part)))];
  const found = `Of the parts' files, these are not as they were written: ${listSome(damaged.map(({ name }) => name))}.`;
  throw new WeightsmithError('parts-damaged', `${found} Run ${listSome(flags, 8)} again, which mends them.`);
}
