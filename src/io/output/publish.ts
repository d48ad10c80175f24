// Gives staged files their final names, in place of those that an earlier receipt lists. Every old file leaves before a
// new one arrives, so the two never mix. Until the last file has arrived, all can be put back. After that only the
// receipt is left to move.
import fs from 'node:fs';
import path from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { WeightsmithError } from '../../errors.js';
import { isJsonObject } from '../../text/json.js';
import { systemErrorCode } from '../descriptor.js';
import {
  chunksOf,
  flushFolder,
  readRecord,
  readRecordFile,
  removeIfEmpty,
  removeTree,
  writeRecord,
  writeWhole,
} from '../files.js';
import { lstatIfPresent, statIfPresent } from '../local.js';
import type { Destination } from './destination.js';
import { WHOLE } from './lock.js';
import { isStagedName, Staging } from './staging.js';
import { asidePath, type Workspace } from './workspace.js';

export interface HashedFile {
  readonly name: string;
  readonly bytes: number;
  readonly sha256: string;
}

export interface ListedFile extends HashedFile {
  /** No write of ours was later than this. */
  readonly writtenByMs: number;
  /** Nor any rename, as the receipt's own came last. */
  readonly publishedByNs: bigint;
}

/**
 * What a receipt at a destination says that we wrote there. Anyone may have edited it, so nothing is taken on trust.
 */
export interface Listing {
  /** Of the receipt itself. */
  readonly name: string;
  readonly files: readonly ListedFile[];
}

function isHashedFile(entry: unknown): entry is HashedFile {
  if (!isJsonObject(entry) || !isStagedName(entry.name)) return false;
  const isPlain = path.posix.normalize(entry.name) === entry.name && !entry.name.includes('\0');
  return isPlain && typeof entry.bytes === 'number' && typeof entry.sha256 === 'string';
}

function readReceipt(file: string): unknown {
  try {
    return readRecordFile(file);
  } catch (error) {
    if (error instanceof WeightsmithError) return undefined;
    throw error;
  }
}

/** Undefined where there is no receipt of ours, or a damaged one. Names that leave the folder are passed over. */
export function readListing(folder: string, name: string): Listing | undefined {
  const stats = statIfPresent(path.join(folder, name));
  if (!stats?.isFile()) return undefined;
  const files = new Map<string, ListedFile>();
  let receipt = readReceipt(path.join(folder, name));
  // An edit of a split model's first shard lists only that. The receipts before it have the other shards.
  while (isJsonObject(receipt) && receipt.format === 'weightsmith-receipt' && Array.isArray(receipt.files)) {
    const times = { writtenByMs: Date.parse(String(receipt.createdAt)), publishedByNs: stats.ctimeNs };
    for (const { name: listed, bytes, sha256 } of receipt.files.filter(isHashedFile)) {
      if (!files.has(listed)) files.set(listed, { name: listed, bytes, sha256, ...times });
    }
    receipt = receipt.previous;
  }
  return files.size > 0 ? { name, files: [...files.values()] } : undefined;
}

const RECORD_NAME = 'publishing.json';
/** The area where old files wait until the new ones are in place. */
const REPLACED = 'replaced';
/** Windows refuses to rename a file that is open, and a virus scanner or an indexer soon lets go. */
const REFUSALS = ['EPERM', 'EBUSY', 'EACCES'];
const RETRY_DELAYS_MS = [10, 20, 50, 100, 200, 400, 800];

/** An old file that makes way. */
export interface Leaving {
  readonly name: string;
  /** Set for one that is not as we wrote it: the name under which it stays in the folder. */
  readonly keptAs?: string;
}

/** What is being published. It is recorded before the first name changes, and removed last. */
interface Publication {
  readonly kind: Destination['kind'];
  /** In the order in which they arrive. The receipt is last. */
  readonly names: readonly string[];
  /** In the order in which they leave. The first release overwrote old files instead. */
  readonly leaving?: readonly Leaving[];
  /** Tells the new receipt from one that was there before. */
  readonly receiptHash: string;
  /** The job's own account of its result. */
  readonly note: unknown;
}

async function move(from: string, to: string): Promise<void> {
  fs.mkdirSync(path.dirname(to), { recursive: true });
  for (let attempt = 0; ; attempt++) {
    try {
      fs.renameSync(from, to);
      return;
    } catch (error) {
      if (!REFUSALS.includes(systemErrorCode(error) ?? '')) throw error;
      if (attempt === RETRY_DELAYS_MS.length) {
        const found = `Cannot rename ${from} to ${to} (${systemErrorCode(error)}).`;
        const remedy = 'Close any program that has either open, and check who may change them.';
        throw new WeightsmithError('io-failed', `${found} ${remedy}`, { cause: error });
      }
      await sleep(RETRY_DELAYS_MS[attempt]);
    }
  }
}

/** The first release moved a whole folder aside. It is put back if its name is free. Otherwise this gives its path. */
export function settleAside(target: string): string | undefined {
  const aside = asidePath(target);
  if (!statIfPresent(aside)) return undefined;
  if (statIfPresent(target)) return aside;
  fs.renameSync(aside, target);
  return undefined;
}

export const isBeingPublished = (workspace: Workspace): boolean => fs.existsSync(workspace.area(RECORD_NAME));

function isLeaving(entry: unknown): entry is Leaving {
  return isJsonObject(entry) && isStagedName(entry.name) && (entry.keptAs === undefined || isStagedName(entry.keptAs));
}

/** The moves of one publication, between a workspace and the folder of the final names. */
export class Publisher {
  readonly publication: Publication;
  readonly receiptName: string;
  readonly #workspace: Workspace;
  readonly #staging: Staging;
  readonly #folder: string;

  /** `target` is the destination's path. */
  constructor(workspace: Workspace, target: string, publication: Publication) {
    this.publication = publication;
    this.receiptName = publication.names.at(-1) ?? '';
    this.#workspace = workspace;
    this.#folder = publication.kind === 'file' ? path.dirname(target) : target;
    this.#staging = new Staging(workspace.area(WHOLE), this.#folder);
  }

  /** For what a run began and did not end. */
  static unfinished(workspace: Workspace, target: string): Publisher | undefined {
    const record = readRecord(workspace.area(RECORD_NAME));
    if (!isJsonObject(record)) return undefined;
    const { names, leaving = [] } = record;
    if (!(Array.isArray(names) && names.every(isStagedName))) return undefined;
    if (!(Array.isArray(leaving) && leaving.every(isLeaving))) return undefined;
    return new Publisher(workspace, target, record as unknown as Publication);
  }

  stagedPath(name: string): string {
    return this.#staging.pathOf(name);
  }

  finalPath(name: string): string {
    return path.join(this.#folder, name);
  }

  /** `overwritten` names the file that takes its old one's place in a single step, so that it is never absent. */
  async publish(overwritten?: string): Promise<void> {
    const { names, leaving = [] } = this.publication;
    this.#workspace.checkLocked();
    writeRecord(this.#workspace.area(RECORD_NAME), this.publication);
    const arrived: string[] = [];
    try {
      if (!statIfPresent(this.#folder)) {
        this.#flushFolders((name) => this.stagedPath(name));
        await move(this.#staging.folder, this.#folder);
        flushFolder(path.dirname(this.#folder));
        return;
      }
      for (const file of leaving) await move(this.finalPath(file.name), this.#placeOf(file));
      this.#flushFolders((name) => this.finalPath(name));
      for (const name of names.slice(0, -1)) {
        if (name !== overwritten) this.#checkFree(name);
        await move(this.stagedPath(name), this.finalPath(name));
        arrived.push(name);
      }
    } catch (error) {
      await this.undo(arrived);
      throw error;
    }
    await this.moveReceipt();
  }

  /** Fails, with nothing changed, if the old receipt cannot be replaced, as when Windows has it open. */
  async checkReceiptYields(): Promise<void> {
    const receipt = this.finalPath(this.receiptName);
    if (!statIfPresent(receipt)) return;
    const copy = path.join(this.#workspace.area(WHOLE), 'receipt');
    writeWhole(copy, chunksOf(receipt));
    await move(copy, receipt);
  }

  /** Moves these files over whatever has their names, unless some of that is newer than the record. */
  async overwrite(names: readonly string[]): Promise<void> {
    const recorded = fs.statSync(this.#workspace.area(RECORD_NAME), { bigint: true }).mtimeNs;
    if (names.some((name) => (lstatIfPresent(this.finalPath(name))?.ctimeNs ?? 0n) > recorded)) return;
    for (const name of names) await move(this.stagedPath(name), this.finalPath(name));
  }

  async moveReceipt(): Promise<void> {
    this.#flushFolders((name) => this.finalPath(name));
    await move(this.stagedPath(this.receiptName), this.finalPath(this.receiptName));
  }

  /** Takes back the new files that have arrived, and then puts the old ones back, unless one's name has been taken. */
  async undo(arrived: readonly string[]): Promise<void> {
    for (const name of arrived.toReversed()) await move(this.finalPath(name), this.stagedPath(name));
    this.#removeEmptyFolders(arrived);
    const left = (this.publication.leaving ?? []).filter((file) => lstatIfPresent(this.#placeOf(file)));
    if (!left.some(({ name }) => lstatIfPresent(this.finalPath(name)))) {
      for (const file of left.toReversed()) await move(this.#placeOf(file), this.finalPath(file.name));
      this.#workspace.removeArea(REPLACED);
    }
    flushFolder(this.#folder);
    removeTree(this.#workspace.area(RECORD_NAME));
  }

  /** Once all has arrived, removes the old files, these areas of the workspace, and the record. */
  clearUp(areas = this.#workspace.areaNames()): void {
    flushFolder(this.#folder);
    this.#removeEmptyFolders(this.publication.leaving?.map(({ name }) => name) ?? []);
    for (const area of areas) this.#workspace.removeArea(area);
    removeTree(this.#workspace.area(RECORD_NAME));
  }

  #placeOf({ name, keptAs }: Leaving): string {
    return keptAs === undefined ? path.join(this.#workspace.area(REPLACED), name) : this.finalPath(keptAs);
  }

  #checkFree(name: string): void {
    if (!lstatIfPresent(this.finalPath(name))) return;
    const message = `${this.finalPath(name)} has appeared since the job began. Move it away, and run again.`;
    throw new WeightsmithError('destination-exists', message);
  }

  #flushFolders(pathOf: (name: string) => string): void {
    for (const folder of new Set(this.publication.names.map((name) => path.dirname(pathOf(name))))) flushFolder(folder);
  }

  #removeEmptyFolders(names: readonly string[]): void {
    for (const name of names) {
      for (let folder = path.dirname(name); folder !== '.'; folder = path.dirname(folder))
        removeIfEmpty(this.finalPath(folder));
    }
  }
}
