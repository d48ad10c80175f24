import fs from 'node:fs';
import path from 'node:path';
import type { CastCounts, Receipt } from '../../engine/receipt.js';
import { throwIfAborted } from '../../errors.js';
import { checkDestination, destinationAt, destinationsOf } from '../../io/output/destination.js';
import { WHOLE } from '../../io/output/lock.js';
import { finishPublishing, settleAside } from '../../io/output/publish.js';
import { Staging } from '../../io/output/staging.js';
import { Workspace } from '../../io/output/workspace.js';
import { explainSystemError } from '../../io/system-error.js';
import { differenceBetween } from '../identity.js';
import { checkJobOptions } from '../job.js';
import { closeAndPublish, type PublishedNote } from '../publishing.js';
import type { Summary } from '../summary.js';
import type { WriteOptions, WriteResult } from '../write.js';
import { checkPartFiles, noParts, type PartFile, readParts } from './gather.js';
import { type Outcome, type PartRecord, readPartRecord } from './record.js';

export type JoinOptions = Omit<WriteOptions, 'part'>;

function distinct<Item>(items: readonly Item[]): Item[] {
  return [...new Map(items.map((item) => [JSON.stringify(item), item])).values()];
}

function addCounts(a: CastCounts, b: CastCounts): CastCounts {
  return {
    exact: a.exact + b.exact,
    rounded: a.rounded + b.rounded,
    flushedToZero: a.flushedToZero + b.flushedToZero,
    overflowed: a.overflowed + b.overflowed,
  };
}

function joinedOutcome(records: readonly [PartRecord, ...PartRecord[]]): Outcome {
  const [{ receipt: first, names }] = records;
  const receipts = records.map(({ receipt }) => receipt);
  const places = new Map(names.map((name, index) => [name, index]));
  const files = receipts.flatMap((receipt) => receipt.files);
  const receipt: Receipt = {
    ...first,
    createdAt: new Date().toISOString(),
    files: files.sort((a, b) => (places.get(a.name) ?? 0) - (places.get(b.name) ?? 0)),
    values: first.values && receipts.flatMap(({ values }) => values ?? []).reduce(addCounts),
    warnings: distinct(receipts.flatMap(({ warnings }) => warnings)),
  };
  return { receipt, sourceHashes: records.flatMap(({ sourceHashes }) => sourceHashes) };
}

function resultOf(summary: Summary, receipt: Receipt, dryRun: boolean): WriteResult {
  const files = receipt.files.map(({ name, bytes, tensors }) => ({
    name,
    bytes,
    tensors: tensors.map(({ xxh64, relativeError, values, ...description }) => description),
  }));
  const { dropped, warnings } = receipt;
  return { dryRun, ...summary, files, dropped, warnings, receipt: dryRun ? undefined : receipt };
}

/** Whatever else an unfinished run of the whole job left there goes. */
function moveTogether(files: readonly PartFile[], workspace: Workspace, staging: Staging): void {
  if (!files.some((file) => file.path.startsWith(staging.folder))) workspace.removeArea(WHOLE);
  for (const file of files) {
    const target = path.join(staging.folder, file.name);
    fs.mkdirSync(path.dirname(target), { recursive: true });
    fs.renameSync(file.path, target);
  }
}

/** Parts may have been written since an earlier job died while it was being published. */
function isOfLaterJob(area: string, note: unknown): boolean {
  const identity = readPartRecord(area)?.identity;
  return identity !== undefined && differenceBetween(identity, (note as PublishedNote).identity) !== undefined;
}

async function joinIn(workspace: Workspace, location: string, options: JoinOptions): Promise<WriteResult> {
  const { dryRun = false, force = false, signal } = options;
  const { path: target } = destinationAt(location, 'folder');
  await workspace.lock(WHOLE, signal);
  if (!dryRun) settleAside(target);
  const finished = dryRun ? undefined : finishPublishing(workspace, target, isOfLaterJob);
  if (finished && workspace.areaNames().length === 0)
    return resultOf((finished.note as PublishedNote).summary, finished.receipt as Receipt, false);

  const records = readParts(workspace, location);
  const [job] = records;
  const destinations = destinationsOf(destinationAt(location, job.kind), job.names);
  const guard = (): void => {
    for (const destination of destinations) checkDestination(destination, [], force);
  };
  guard();
  const files = await checkPartFiles(workspace, records, options);
  const outcome = joinedOutcome(records);
  for (const warning of outcome.receipt.warnings) options.onWarning?.(warning);
  if (dryRun) return resultOf(job.summary, outcome.receipt, true);

  throwIfAborted(signal);
  const [destination] = destinations;
  const staging = new Staging(workspace.area(WHOLE), destination.folder);
  moveTogether(files, workspace, staging);
  const receipt = await closeAndPublish({ workspace, staging, destination, job, outcome, beforePublishing: guard });
  return resultOf(job.summary, receipt, false);
}

/** Checks that a job's parts belong to one plan and are whole, and publishes them with one receipt. */
export async function join(destination: string, options: JoinOptions = {}): Promise<WriteResult> {
  checkJobOptions(options);
  const workspace = new Workspace(destinationAt(destination, 'folder'));
  if (!workspace.exists) throw noParts(destination);
  try {
    return await joinIn(workspace, destination, options);
  } catch (error) {
    throw explainSystemError(error, 'write', destination);
  } finally {
    workspace.close();
  }
}
