// Gives staged files their final names, in steps that a later run can finish.
import { createHash } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import { isJsonObject } from '../../text/json.js';
import { statIfPresent } from '../local.js';
import type { Destination } from './destination.js';
import { flushFolder } from './flush.js';
import { WHOLE } from './lock.js';
import { readRecord, writeRecord } from './records.js';
import { asidePath } from './siblings.js';
import { isStagedName, Staging } from './staging.js';
import type { Workspace } from './workspace.js';

const RECORD_NAME = 'publishing.json';

/** What is being published. It is recorded before the first name changes, and removed last. */
interface Publication {
  readonly kind: Destination['kind'];
  /** In the order in which they are renamed. The receipt is last. */
  readonly names: readonly string[];
  /** Tells the new receipt from one that was there before. */
  readonly receiptHash: string;
  /** The job's own account of its result. */
  readonly note: unknown;
}

const stagedFolder = (workspace: Workspace): string => new Staging(workspace.area(WHOLE), '').folder;

function hashOf(file: string): string {
  return createHash('sha256').update(fs.readFileSync(file)).digest('hex');
}

/** Puts back a folder whose replacement never arrived, or deletes one whose replacement did. */
export function settleAside(target: string): void {
  const aside = asidePath(target);
  if (!statIfPresent(aside)) return;
  if (statIfPresent(target)) fs.rmSync(aside, { recursive: true });
  else fs.renameSync(aside, target);
}

function replaceFolder(staged: string, target: string, names: readonly string[]): void {
  for (const folder of new Set(names.map(path.dirname))) flushFolder(path.join(staged, folder));
  try {
    if (statIfPresent(target)) fs.renameSync(target, asidePath(target));
    fs.renameSync(staged, target);
  } finally {
    settleAside(target);
  }
}

function moveFiles(workspace: Workspace, names: readonly string[]): void {
  const parent = path.dirname(workspace.path);
  for (const name of names) fs.renameSync(path.join(stagedFolder(workspace), name), path.join(parent, name));
}

function clearUp(workspace: Workspace, areas = workspace.areaNames()): void {
  flushFolder(path.dirname(workspace.path));
  for (const area of areas) workspace.removeArea(area);
  fs.rmSync(workspace.area(RECORD_NAME), { force: true });
}

/** Publishes the sealed files of the whole job. `names` leave out the receipt, which must be there too. */
export function publish(workspace: Workspace, destination: Destination, names: readonly string[], note: unknown): void {
  const { kind, folder, receiptName, editsSource, path: target } = destination;
  const staged = stagedFolder(workspace);
  const first = path.basename(target);
  // No receipt may lie beside a file that it does not describe, and no first part beside those of another run.
  // So the old ones go first, and the new ones come last.
  const laterParts = names.filter((name) => name !== first);
  const publication: Publication = {
    kind,
    names: [...laterParts, first, receiptName],
    receiptHash: hashOf(path.join(staged, receiptName)),
    note,
  };
  workspace.checkLocked();
  if (kind === 'folder') {
    writeRecord(workspace.area(RECORD_NAME), { ...publication, names: [receiptName] });
    replaceFolder(staged, target, names);
  } else {
    if (editsSource) fs.chmodSync(path.join(staged, first), fs.statSync(target).mode);
    writeRecord(workspace.area(RECORD_NAME), publication);
    fs.rmSync(path.join(folder, receiptName), { force: true });
    if (laterParts.length > 0) fs.rmSync(target, { force: true });
    moveFiles(workspace, publication.names);
  }
  clearUp(workspace);
}

function readPublication(workspace: Workspace): Publication | undefined {
  const record = readRecord(workspace.area(RECORD_NAME));
  if (!isJsonObject(record) || !Array.isArray(record.names)) return undefined;
  return record.names.every(isStagedName) ? (record as unknown as Publication) : undefined;
}

/**
 * Finishes what a run began that died after some name had changed. Gives that run's note and its receipt.
 * `target` is the destination's path. The areas that hold a later job's work stay.
 */
export function finishPublishing(
  workspace: Workspace,
  target: string,
  isOfLaterJob: (area: string, note: unknown) => boolean = () => false,
): { note: unknown; receipt: unknown } | undefined {
  const publication = readPublication(workspace);
  if (!publication) return undefined;
  const { kind, names, receiptHash, note } = publication;
  const waiting = names.filter((name) => statIfPresent(path.join(stagedFolder(workspace), name)));
  if (waiting.length === names.length) {
    fs.rmSync(workspace.area(RECORD_NAME));
    return undefined;
  }
  if (kind === 'file') moveFiles(workspace, waiting);
  const spent = workspace.areaNames().filter((name) => !isOfLaterJob(workspace.area(name), note));
  clearUp(workspace, spent);
  const file = path.join(kind === 'file' ? path.dirname(target) : target, names.at(-1) ?? '');
  return statIfPresent(file) && hashOf(file) === receiptHash ? { note, receipt: readRecord(file) } : undefined;
}
