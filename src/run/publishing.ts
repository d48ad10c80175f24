// The end of a job, whether one run or `join` does it: the files that need every hash, a last check, and the final names.

import { createHash } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import type { CardFacts } from '../formats/shared/card.js';
import { explainSystemError, stagedFileChanged } from '../io/descriptor.js';
import { chunksOf, readRecordFile, writeWhole } from '../io/files.js';
import { lstatIfPresent, statIfPresent } from '../io/local.js';
import { type Destination, destinationsOf } from '../io/output/destination.js';
import { WHOLE } from '../io/output/lock.js';
import { type HashedFile, isBeingPublished, type Leaving, Publisher, settleAside } from '../io/output/publish.js';
import type { Staging } from '../io/output/staging.js';
import { Workspace } from '../io/output/workspace.js';
import { CONFIG_NAME } from '../text/config.js';
import { jsonPieces } from '../text/json-pieces.js';
import { readableRecord } from '../text/json-record.js';
import { FEWER_TENSORS } from '../text/limits.js';
import { unlessItFails } from '../unless-it-fails.js';
import { wholeAmong } from './hashing.js';
import type { Identity } from './identity.js';
import { checkInterrupted, type Job, type JobOptions, type WarningLog } from './job.js';
import { type ManifestDraft, manifestText, type OwnOutput, type Receipt } from './receipt.js';
import type { Replacement } from './replacing.js';
import type { Summary } from './summary.js';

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
  /** For a release: its quants, and what `join` needs for its card. */
  readonly outputs?: readonly OwnOutput[];
  readonly card?: CardFacts;
}

/** What a run has written, before it is published. */
export interface Outcome {
  readonly receipt: Receipt;
  readonly sourceHashes: readonly (readonly [file: string, sha256: string])[];
}

/** With the file that is written only once all the others have their hashes. */
export function allNamesOf({ names, manifest }: Pick<WholeJob, 'names' | 'manifest'>): readonly string[] {
  return manifest ? [...names, manifest.name] : names;
}

/** Lets a later run report a job that died while it was being published. */
export type PublishedNote = Pick<WholeJob, 'identity' | 'summary' | 'stamps'>;

export interface Closing extends Pick<Job, 'options' | 'warnings'> {
  readonly workspace: Workspace;
  readonly staging: Staging;
  /** As the user named it. */
  readonly destination: Destination;
  readonly replacement: Replacement;
  readonly job: WholeJob;
  readonly outcome: Outcome;
  /** The last chance to refuse, once all is on the disk. */
  beforePublishing?(): Promise<void>;
}

function sha256Of(file: string): string {
  const hash = createHash('sha256');
  for (const chunk of chunksOf(file)) hash.update(chunk);
  return hash.digest('hex');
}

/** The names of the files that lie at `pathOf` with the right size and hash. */
async function wholeNames(
  files: readonly HashedFile[],
  pathOf: (name: string) => string,
  { threads, signal }: JobOptions,
): Promise<Set<string>> {
  const placed = files.map((file) => ({ ...file, path: pathOf(file.name) }));
  return new Set([...(await wholeAmong(placed, { threads, signal }))].map(({ name }) => name));
}

/** The files have been read back already, so only those that were touched since are read again. */
export async function checkStaged(staging: Staging, files: readonly HashedFile[], options: JobOptions): Promise<void> {
  const touched = files.filter(({ name }) => !staging.isUntouched(name));
  const whole = await wholeNames(touched, (name) => staging.pathOf(name), options);
  const damaged = touched.find(({ name }) => !whole.has(name));
  if (damaged) throw stagedFileChanged(staging.locationOf(damaged.name));
}

/** Refuses a record that could not be read again. */
function stage(staging: Staging, name: string, pieces: Iterable<string>, remedy: string): HashedFile {
  const hash = createHash('sha256');
  function* hashed(): Generator<Uint8Array> {
    for (const bytes of readableRecord(pieces, staging.locationOf(name), remedy)) {
      hash.update(bytes);
      yield bytes;
    }
  }
  return { name, bytes: staging.write(name, hashed()), sha256: hash.digest('hex') };
}

function withManifest({ staging, job: { manifest }, outcome: { receipt, sourceHashes } }: Closing): Receipt {
  if (!manifest) return receipt;
  const outputHashes = new Map(receipt.files.map(({ name, sha256 }) => [name, sha256]));
  const file = stage(
    staging,
    manifest.name,
    [manifestText(manifest, new Map(sourceHashes), outputHashes)],
    FEWER_TENSORS,
  );
  return { ...receipt, files: [...receipt.files, { ...file, tensors: [] }] };
}

/** What a loader opens first arrives last and leaves first, so that it finds a whole model or none. */
function arrivalRank(name: string, main: Destination): number {
  if (name === (main.kind === 'file' ? path.basename(main.path) : CONFIG_NAME)) return 4;
  if (/\.index\.json$|-00001-of-\d+\.gguf$/i.test(name)) return 3;
  if (/receipt\.json$/.test(name)) return 0;
  return /\.(safetensors|gguf|bin)$/i.test(name) ? 2 : 1;
}

export async function closeAndPublish(closing: Closing): Promise<Receipt> {
  const { workspace, staging, destination, job, options } = closing;
  const [main] = destinationsOf(destination, job.names);
  try {
    const receipt = withManifest(closing);
    const remedy = receipt.previous ? 'It holds every earlier edit. Move it away, and edit again.' : FEWER_TENSORS;
    const receiptFile = stage(staging, main.receiptName, jsonPieces(receipt), remedy);
    await staging.seal();
    // Something may have taken a name while the job ran.
    const { leaving, warnings } = await closing.replacement.clearance(options);
    await closing.beforePublishing?.();
    await checkInterrupted(options.signal);
    await checkStaged(staging, [...receipt.files, receiptFile], options);

    const byArrival = (a: Leaving, b: Leaving): number => arrivalRank(a.name, main) - arrivalRank(b.name, main);
    const publisher = new Publisher(workspace, destination.path, {
      kind: destination.kind,
      names: [...receipt.files.toSorted(byArrival), receiptFile].map(({ name }) => name),
      leaving: leaving.toSorted(byArrival).reverse(),
      receiptHash: receiptFile.sha256,
      note: { identity: job.identity, summary: job.summary, stamps: job.stamps } satisfies PublishedNote,
    });
    const named = destination.kind === 'file' ? path.basename(destination.path) : undefined;
    if (named !== undefined && destination.editsSource) {
      fs.chmodSync(staging.pathOf(named), fs.statSync(destination.path).mode);
      await publisher.checkReceiptYields();
    }
    await publisher.publish(named);
    publisher.clearUp();
    closing.warnings.add(warnings);
    return receipt;
  } finally {
    staging.close();
  }
}

/**
 * The first release began by deleting the old receipt, and overwrote a split model shard by shard, which cannot be undone.
 * So an edit gets its old receipt back, and otherwise the remaining files follow if all are whole.
 */
async function resumeOverwriting(publisher: Publisher, receipt: Receipt, options: JobOptions): Promise<void> {
  const oldReceipt = publisher.finalPath(publisher.receiptName);
  if (statIfPresent(oldReceipt)) return;
  if (receipt.previous) {
    writeWhole(oldReceipt, jsonPieces(receipt.previous));
    return;
  }
  const waiting = publisher.publication.names.slice(0, -1).filter((name) => lstatIfPresent(publisher.stagedPath(name)));
  const placeOf = (name: string): string =>
    waiting.includes(name) ? publisher.stagedPath(name) : publisher.finalPath(name);
  if (receipt.files.length > 1 && (await wholeNames(receipt.files, placeOf, options)).size === receipt.files.length)
    await publisher.overwrite(waiting);
}

interface Recovery extends Pick<Job, 'options' | 'warnings'> {
  /** The areas that hold a later job's work stay. */
  readonly isOfLaterJob?: (area: string, note: PublishedNote) => boolean;
}

/**
 * Settles what a run left that died while it was publishing. If its last file had arrived, the receipt follows, and
 * this gives that run's note and receipt. Otherwise all is put back as it was before. `target` is the destination's path.
 */
export async function settlePublishing(
  workspace: Workspace,
  target: string,
  { options, warnings, isOfLaterJob }: Recovery,
): Promise<{ note: PublishedNote; receipt: Receipt } | undefined> {
  const aside = settleAside(target);
  if (aside !== undefined) {
    const message = `An earlier run left the folder that it replaced at ${aside}. Take what you need from it, and delete it.`;
    warnings.add([{ code: 'file-kept', message }]);
  }
  const publisher = Publisher.unfinished(workspace, target);
  if (!publisher) return undefined;
  const { publication, receiptName } = publisher;
  const places = [publisher.stagedPath(receiptName), publisher.finalPath(receiptName)];
  const isNewReceipt = (file: string): boolean =>
    statIfPresent(file)?.isFile() === true && sha256Of(file) === publication.receiptHash;
  const place = places.find(isNewReceipt);
  const receipt = place === undefined ? undefined : (unlessItFails(() => readRecordFile(place)) as Receipt | undefined);
  const isOfFirstRelease = publication.kind === 'file' && publication.leaving === undefined;
  if (receipt && isOfFirstRelease) await resumeOverwriting(publisher, receipt, options);
  // A file that is no longer staged may have been deleted, so only its hash shows that it has arrived.
  const gone = (receipt?.files ?? []).filter(({ name }) => !lstatIfPresent(publisher.stagedPath(name)));
  const whole = await wholeNames(gone, (name) => publisher.finalPath(name), options);
  const isWhole = receipt !== undefined && whole.size === receipt.files.length;
  if (isWhole && place === places[0]) await publisher.moveReceipt();
  else if (place !== places[1]) {
    await publisher.undo(publication.names.filter((name) => whole.has(name)));
    return undefined;
  }
  const note = publication.note as PublishedNote;
  publisher.clearUp(workspace.areaNames().filter((name) => !isOfLaterJob?.(workspace.area(name), note)));
  return isWhole ? { note, receipt } : undefined;
}

/** Settles a file whose last job was killed while it was being published. */
export async function settleFile(
  destination: Destination,
  options: JobOptions & { readonly dryRun?: boolean },
  warnings: WarningLog,
): Promise<void> {
  const workspace = new Workspace(destination);
  if (options.dryRun || !isBeingPublished(workspace)) return;
  try {
    await workspace.lock(WHOLE, options.signal);
    await settlePublishing(workspace, destination.path, { options, warnings });
  } catch (error) {
    throw explainSystemError(error, 'write', destination.location);
  } finally {
    workspace.close();
  }
}
