import { WeightsmithError } from '../../errors.js';
import { explainSystemError } from '../../io/descriptor.js';
import { statIfPresent } from '../../io/local.js';
import { destinationAt } from '../../io/output/destination.js';
import { WHOLE } from '../../io/output/lock.js';
import { isBeingPublished } from '../../io/output/publish.js';
import { Staging } from '../../io/output/staging.js';
import { Workspace } from '../../io/output/workspace.js';
import type { Released } from '../../release/present.js';
import { differenceBetween } from '../../run/identity.js';
import { checkInterrupted, checkJobOptions, WarningLog, type WriteOptions, withJob } from '../../run/job.js';
import { clearingFor } from '../../run/outputs.js';
import { checkPartFiles, noParts, type PartRecord, readPartRecord, readParts } from '../../run/part-records.js';
import { type Outcome, type PublishedNote, settlePublishing } from '../../run/publishing.js';
import type { CastCounts, Receipt } from '../../run/receipt.js';
import type { Summary } from '../../run/summary.js';
import type { WriteResult } from '../../run/write.js';

export type JoinOptions = Omit<WriteOptions, 'part'>;

interface JoinResult extends WriteResult {
  /** Set where the parts were those of `release`. */
  readonly release?: Released;
}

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

function resultOf(summary: Summary, receipt: Receipt, { all: warnings }: WarningLog, dryRun: boolean): WriteResult {
  const files = receipt.files.map(({ name, bytes, tensors }) => ({
    name,
    bytes,
    tensors: tensors.map(({ xxh64, relativeError, values, ...description }) => description),
  }));
  const { dropped } = receipt;
  return { dryRun, ...summary, files, dropped, warnings, receipt: dryRun ? undefined : receipt };
}

/** Parts may have been written since an earlier job died while it was being published. */
function isOfLaterJob(area: string, published: PublishedNote): boolean {
  const record = readPartRecord(area);
  if (!record) return false;
  // The files of a part that was joined have moved away.
  const staging = new Staging(area, '');
  const hasFiles = record.receipt.files.some(({ name }) => statIfPresent(staging.pathOf(name)));
  const isSpare = record.receipt.files.length === 0;
  return hasFiles || (isSpare && differenceBetween(record.identity, published.identity) !== undefined);
}

async function joinIn(workspace: Workspace, location: string, options: JoinOptions): Promise<JoinResult> {
  const { dryRun = false, force = false, signal } = options;
  const { path: target } = destinationAt(location, 'folder');
  const warnings = new WarningLog(options.onWarning);
  await workspace.lock(WHOLE, signal);
  const finished = dryRun ? undefined : await settlePublishing(workspace, target, { options, warnings, isOfLaterJob });
  if (finished && workspace.areaNames().length === 0) {
    warnings.add(finished.receipt.warnings);
    return resultOf(finished.note.summary, finished.receipt, warnings, false);
  }
  if (isBeingPublished(workspace) && dryRun) {
    const message = `An earlier run was stopped while it was publishing ${location}. Run without --dry-run to finish it.`;
    throw new WeightsmithError('usage', message);
  }

  const records = readParts(workspace, location);
  const [job] = records;
  const destination = destinationAt(location, job.kind);
  const clearing = clearingFor(destination, job, [], force);
  clearing.check();
  const files = await checkPartFiles(workspace, records, options);
  const outcome = joinedOutcome(records);
  warnings.add(outcome.receipt.warnings);
  if (dryRun) warnings.add(await clearing.warnings(options));
  await checkInterrupted(signal);
  if (dryRun) return resultOf(job.summary, outcome.receipt, warnings, true);

  const staging = new Staging(workspace.area(WHOLE), destination.folder);
  staging.gather(files);
  const receipt = await clearing.publish({ workspace, staging, destination, job, outcome, options, warnings });
  const result = resultOf(job.summary, receipt, warnings, false);
  const { card } = job;
  if (!card) return result;
  const { present } = await import('../../release/present.js');
  return {
    ...result,
    release: await withJob({ signal }, ({ inputs }) => present({ inputs, warnings }, location, card)),
  };
}

/** Checks that a job's parts belong to one plan and are whole, and publishes them with one receipt. */
export async function join(destination: string, options: JoinOptions = {}): Promise<JoinResult> {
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
