import fs from 'node:fs';
import path from 'node:path';
import { WeightsmithError } from '../../errors.js';
import { parseJsonObject } from '../../text/json.js';
import { MAX_RECEIPT_DEPTH } from '../../text/json-limits.js';
import { formatBytes } from '../../text/phrases.js';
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
  try {
    return existing ? named : path.resolve(fs.realpathSync(path.dirname(named)), fs.readlinkSync(named));
  } catch {
    return named;
  }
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
    return {
      kind,
      location,
      path: file,
      folder: path.dirname(file),
      receiptName: path.basename(file) + RECEIPT_SUFFIX,
    };
  }
  const folder = folderAt(location);
  return { kind, location, path: folder, folder, receiptName: FOLDER_RECEIPT };
}

/** One destination for each file that a job writes beside the named one: a split GGUF has several, under other names. */
export function destinationsOf(destination: Destination, names: readonly string[]): [Destination, ...Destination[]] {
  if (destination.kind === 'folder' || names[0] === path.basename(destination.path)) return [destination];
  const beside = (name: string): Destination =>
    destinationAt(path.join(path.dirname(destination.location), name), 'file');
  return names.map(beside) as [Destination, ...Destination[]];
}

/** The receipt beside a file that is about to be edited, as it tells where the file came from. */
export function previousReceipt({ editsSource, folder, receiptName }: Destination): unknown {
  const file = path.join(folder, receiptName);
  return editsSource && statIfPresent(file)
    ? parseJsonObject(fs.readFileSync(file), file, MAX_RECEIPT_DEPTH)
    : undefined;
}

const identityOf = ({ dev, ino }: fs.BigIntStats): string => `${dev}:${ino}`;

function* selfAndParents(start: string): Generator<string> {
  let current = start;
  for (; path.dirname(current) !== current; current = path.dirname(current)) yield current;
  yield current;
}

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

/** By identity, so that links and letter case cannot hide it. */
function checkHoldsNoSource(destination: Destination, existing: fs.BigIntStats, sources: readonly Source[]): void {
  if (!knownHolders.has(sources)) knownHolders.set(sources, holdersOf(sources));
  const held = knownHolders.get(sources)?.get(identityOf(existing));
  if (held === undefined) return;
  const found = `The destination ${destination.location} ${existing.isDirectory() ? 'holds' : 'is'} the source ${held}.`;
  throw new WeightsmithError('destination-is-source', `${found} Choose another destination.`);
}

/** Refuses a destination whose replacement would lose something that the user did not offer. */
export function checkDestination(destination: Destination, sources: readonly Source[], force: boolean): void {
  const existing = statIfPresent(destination.path);
  if (!existing || destination.editsSource) return;
  checkHoldsNoSource(destination, existing, sources);
  const refuse = (cause: string): WeightsmithError =>
    new WeightsmithError('destination-exists', `${destination.location} ${cause}`);

  const isSameKind = destination.kind === 'file' ? existing.isFile() : existing.isDirectory();
  if (!isSameKind)
    throw refuse(`exists and is not a ${destination.kind}, which is what this job writes. Choose another name.`);
  if (destination.kind === 'folder') {
    const names = fs.readdirSync(destination.path);
    if (names.length === 0) return;
    if (!names.includes(FOLDER_RECEIPT)) {
      throw refuse(
        'is a folder with files that weightsmith did not write, so not even --force replaces it. Choose a new or empty folder.',
      );
    }
  }
  if (!force) throw refuse('already exists. Pass --force to replace it, or choose another name.');
}

/** Says so if the disk cannot hold the output. What it replaces does not count, as that stays until the end. */
export function lackOfDisk(destination: Destination, bytes: number): string | undefined {
  const nearest = [...selfAndParents(destination.folder)].find((folder) => statIfPresent(folder)) ?? destination.folder;
  const { bavail, bsize, blocks } = fs.statfsSync(nearest);
  const free = bavail * bsize;
  // Some network and virtual disks report no size at all.
  if (blocks === 0 || free >= bytes) return undefined;
  const found = `${destination.location} needs ${formatBytes(bytes)}, but its disk has ${formatBytes(free)} free.`;
  return `${found} Free some space, or choose another disk or a smaller type.`;
}
