// Where a job writes, and the checks that come before any work: the destination is no source, its name is free, and its
// disk will take it. Nothing here writes.
import fs from 'node:fs';
import path from 'node:path';
import { WeightsmithError } from '../../errors.js';
import { formatBytes } from '../../text/phrases.js';
import { unlessItFails } from '../../unless-it-fails.js';
import { accessing } from '../descriptor.js';
import { readRecordFile } from '../files.js';
import { statIfPresent } from '../local.js';
import type { Source } from '../source.js';

export const FOLDER_RECEIPT = 'weightsmith.receipt.json';
export const RECEIPT_SUFFIX = '.receipt.json';

/** Where a job writes: one file with its receipt beside it, or a folder with its receipt inside. */
export interface Destination {
  readonly kind: 'file' | 'folder';
  /** As the user wrote it. */
  readonly location: string;
  readonly path: string;
  /** The folder that the output's file names are relative to. */
  readonly folder: string;
  readonly receiptName: string;
  /** Set where the job's purpose is to replace its source. */
  readonly editsSource?: boolean;
}

/** A link usually leads to a larger disk, so the output goes where it leads, even if a killed run left nothing there. */
function folderAt(location: string): string {
  const existing = statIfPresent(location);
  if (existing?.isDirectory()) return fs.realpathSync(location);
  const named = path.resolve(location);
  if (existing) return named;
  return unlessItFails(() => path.resolve(fs.realpathSync(path.dirname(named)), fs.readlinkSync(named))) ?? named;
}

export function destinationAt(location: string, kind: Destination['kind']): Destination {
  if (typeof location !== 'string') {
    throw new WeightsmithError('usage', `The destination must be a path in a string, not ${typeof location}.`);
  }
  if (location === '' || /^[a-z][a-z0-9+.-]+:\/\//i.test(location)) {
    throw new WeightsmithError('usage', `The destination must be a path on this machine, not "${location}".`);
  }
  if (kind === 'file') {
    const file = path.resolve(location);
    const receiptName = path.basename(file) + RECEIPT_SUFFIX;
    return { kind, location, path: file, folder: path.dirname(file), receiptName };
  }
  const folder = folderAt(location);
  return { kind, location, path: folder, folder, receiptName: FOLDER_RECEIPT };
}

/** `out` for `out.gguf`, its shards, and their audits and receipts. */
export function stemOf(name: string): string {
  return name.replace(/(-\d{5}-of-\d{5}(?=\.gguf))?(\.gguf)?(\.audit\.json)?(\.receipt\.json)?$/i, '');
}

/** One destination for each file that a job writes in place of the named one or beside it: shards, and a projector. */
export function destinationsOf(destination: Destination, names: readonly string[]): [Destination, ...Destination[]] {
  if (destination.kind === 'folder') return [destination];
  const beside = (name: string): Destination =>
    name === path.basename(destination.path)
      ? destination
      : destinationAt(path.join(path.dirname(destination.location), name), 'file');
  return names.map(beside) as [Destination, ...Destination[]];
}

/** The receipt beside a file that is about to be edited, as it tells where the file came from. */
export function previousReceipt({ editsSource, folder, receiptName }: Destination): unknown {
  const file = path.join(folder, receiptName);
  if (!editsSource || !statIfPresent(file)) return undefined;
  return readRecordFile(file);
}

function* selfAndParents(start: string): Generator<string> {
  let current = start;
  for (; path.dirname(current) !== current; current = path.dirname(current)) yield current;
  yield current;
}

const nearestPresent = (folder: string): string =>
  [...selfAndParents(folder)].find((each) => statIfPresent(each)) ?? folder;

export function isWritable(folder: string): boolean {
  try {
    fs.accessSync(folder, fs.constants.W_OK);
    return true;
  } catch {
    return false;
  }
}

/** Refuses a folder in which nothing can be made. It need not exist yet. `location` names what would be written. */
export function checkWritable(folder: string, location: string): void {
  const nearest = nearestPresent(folder);
  if (statIfPresent(nearest)?.isDirectory() === false) {
    const message = `Cannot write ${location}: ${nearest} is a file, not a folder. Choose another destination.`;
    throw new WeightsmithError('io-failed', message);
  }
  accessing('write', location, () => fs.accessSync(nearest, fs.constants.W_OK));
}

/** Linux's list, which has a folder that is bound to another of the same disk too. No rename crosses one. */
function listedMountPoints(): string[] {
  const lines = unlessItFails(() => fs.readFileSync('/proc/self/mountinfo', 'utf8').split('\n')) ?? [];
  const unescaped = (_: string, octal: string): string => String.fromCharCode(Number.parseInt(octal, 8));
  return lines.map((line) => (line.split(' ')[4] ?? '').replace(/\\([0-7]{3})/g, unescaped));
}

/** `folder` is a real path. */
export function isMountPoint(folder: string): boolean {
  const isOnOtherDisk = statIfPresent(folder)?.dev !== statIfPresent(path.dirname(folder))?.dev;
  return isOnOtherDisk || listedMountPoints().includes(folder);
}

/** Says so if the disk cannot hold the output. What it replaces does not count, as that stays until the end. */
export function lackOfDisk(folder: string, location: string, bytes: number): string | undefined {
  const stats: fs.StatsFs & { readonly frsize?: number } = fs.statfsSync(nearestPresent(folder));
  // Blocks are counted in frsize, which only newer versions of Node give.
  const free = stats.bavail * (stats.frsize || stats.bsize);
  // Some network and virtual disks report no size at all.
  if (stats.blocks === 0 || free >= bytes) return undefined;
  const found = `${location} needs ${formatBytes(bytes)}, but its disk has ${formatBytes(free)} free.`;
  return `${found} Free some space, or choose another disk or a smaller type.`;
}

const identityOf = ({ dev, ino }: fs.BigIntStats): string => `${dev}:${ino}`;

/** Found once for a list of sources, since a split GGUF may have thousands of them and as many destinations. */
const knownHolders = new WeakMap<readonly Source[], Map<string, string>>();

/** From each file or folder that is or holds a source, to that source. A source that is a link counts at both its ends. */
function holdersOf(sources: readonly Source[]): Map<string, string> {
  const holders = new Map<string, string>();
  for (const { location } of sources.filter(({ descriptor }) => descriptor !== undefined).reverse()) {
    const ends = [fs.realpathSync(location), fs.realpathSync(path.dirname(location))];
    for (const place of ends.flatMap((end) => [...selfAndParents(end)])) {
      const stats = statIfPresent(place);
      if (stats) holders.set(identityOf(stats), location);
    }
  }
  return holders;
}

/** The source that a file is, or that a folder holds. By identity, so that links and letter case cannot hide it. */
export function sourceAt(existing: fs.BigIntStats | undefined, sources: readonly Source[]): string | undefined {
  if (!existing) return undefined;
  if (!knownHolders.has(sources)) knownHolders.set(sources, holdersOf(sources));
  return knownHolders.get(sources)?.get(identityOf(existing));
}

export function checkHoldsNoSource(location: string, existing: fs.BigIntStats, sources: readonly Source[]): void {
  const held = sourceAt(existing, sources);
  if (held === undefined) return;
  const found = `The destination ${location} ${existing.isDirectory() ? 'holds' : 'is'} the source ${held}.`;
  throw new WeightsmithError('destination-is-source', `${found} Choose another destination.`);
}

export function alreadyExists(location: string): WeightsmithError {
  const message = `${location} already exists. Pass --force to replace it, or choose another name.`;
  return new WeightsmithError('destination-exists', message);
}

/** Refuses a destination that is a source, is of the other kind, cannot be written, or exists without `force`. */
export function checkDestination(destination: Destination, sources: readonly Source[], force: boolean): void {
  const { kind, location } = destination;
  const existing = destination.editsSource ? undefined : statIfPresent(destination.path);
  if (existing) checkHoldsNoSource(location, existing, sources);
  if (existing && !(kind === 'file' ? existing.isFile() : existing.isDirectory())) {
    const message = `${location} exists and is not a ${kind}, which is what this job writes. Choose another name.`;
    throw new WeightsmithError('destination-exists', message);
  }
  checkWritable(destination.folder, location);
  if (existing && !force) throw alreadyExists(location);
}
