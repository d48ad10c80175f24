// What a finished part leaves for `join`.
import path from 'node:path';
import { readRecord, writeRecord } from '../io/files.js';
import type { Destination } from '../io/output/destination.js';
import type { JobPart } from '../plan/parts.js';
import { isJsonObject } from '../text/json.js';
import type { Identity } from './journal.js';
import type { ManifestDraft } from './manifest.js';
import type { Receipt } from './receipt.js';
import type { Summary } from './summary.js';

const FORMAT = 'weightsmith-part';
const FORMAT_VERSION = 1;

/** The same in every part of a job, but for what tells its copy of the source. */
export interface WholeJob {
  readonly identity: Identity;
  /** Of the local sources, as this machine sees them. The first release noted none. */
  readonly stamps?: string;
  readonly kind: Destination['kind'];
  /** Of all the output's files, in order. */
  readonly names: readonly string[];
  readonly summary: Summary;
  readonly manifest?: ManifestDraft;
}

/** What a run has written, before it is published. */
export interface Outcome {
  readonly receipt: Receipt;
  readonly sourceHashes: readonly (readonly [file: string, sha256: string])[];
}

export interface PartRecord extends WholeJob, Outcome {
  readonly part: JobPart;
  /** Absent in the parts of the first release. */
  readonly source?: {
    /** A digest of all its bytes. */
    readonly contents: string;
    readonly changedAtMs: number;
  };
}

/** With the file that is written only once all the others have their hashes. */
export function allNamesOf({ names, manifest }: Pick<WholeJob, 'names' | 'manifest'>): readonly string[] {
  return manifest ? [...names, manifest.name] : names;
}

export function areaNameOf({ index, count }: JobPart): string {
  return `${index}-of-${count}`;
}

export function partOfArea(name: string): JobPart | undefined {
  const [, index, count] = /^(\d+)-of-(\d+)$/.exec(name) ?? [];
  return count === undefined ? undefined : { index: Number(index), count: Number(count) };
}

export const partRecordPath = (area: string): string => path.join(area, 'done.json');

export function writePartRecord(area: string, record: PartRecord): void {
  writeRecord(partRecordPath(area), { format: FORMAT, formatVersion: FORMAT_VERSION, ...record });
}

/** Undefined for a part that has not finished. */
export function readPartRecord(area: string): PartRecord | undefined {
  const record = readRecord(partRecordPath(area));
  const isOurs = isJsonObject(record) && record.format === FORMAT && record.formatVersion === FORMAT_VERSION;
  return isOurs ? (record as unknown as PartRecord) : undefined;
}
