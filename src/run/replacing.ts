// Decides what a job may replace: only what a receipt at its destination lists, and only while that is as we wrote it.
import fs from 'node:fs';
import path from 'node:path';
import { isHidden } from '../checkpoint/choose-files.js';
import { type Warning, WeightsmithError } from '../errors.js';
import { lstatIfPresent, statIfPresent } from '../io/local.js';
import {
  alreadyExists,
  checkDestination,
  checkHoldsNoSource,
  type Destination,
  destinationsOf,
  FOLDER_RECEIPT,
  RECEIPT_SUFFIX,
  sourceAt,
  stemOf,
} from '../io/output/destination.js';
import { type Leaving, type ListedFile, type Listing, readListing } from '../io/output/publish.js';
import { HIDDEN_PREFIX } from '../io/output/workspace.js';
import type { Source } from '../io/source.js';
import { listSome } from '../text/phrases.js';
import { wholeAmong } from './hashing.js';
import type { JobOptions } from './job.js';

/** What systems and tools leave in any folder, in lower case. */
const CLUTTER = new Set([
  '$recycle.bin',
  '.directory',
  '.ds_store',
  '.fseventsd',
  '.gitkeep',
  '.ipynb_checkpoints',
  '.keep',
  '.localized',
  '.snapshot',
  '.spotlight-v100',
  '.temporaryitems',
  '.trashes',
  '@eadir',
  'desktop.ini',
  'ehthumbs.db',
  'icon\r',
  'lost+found',
  'system volume information',
  'thumbs.db',
]);
const CLUTTER_PREFIXES = ['._', '.nfs', '.fuse_hidden', '.trash-', HIDDEN_PREFIX];
/** Loaders find these by their names, and may take them before ours or with them. */
const LOADED_BY_NAME = /^[^/]*\.safetensors(\.index\.json)?$|^adapter_config\.json$/i;
/** A smaller file is always hashed. */
const TRUSTED_BY_TIMES_BYTES = 64 * 2 ** 20;

function isClutter(name: string): boolean {
  const lower = path.basename(name).toLowerCase();
  return CLUTTER.has(lower) || CLUTTER_PREFIXES.some((prefix) => lower.startsWith(prefix));
}

interface Output {
  /** As the user named it. */
  readonly destination: Destination;
  /** Of the files to be written, without the receipt. */
  readonly names: readonly string[];
  /** Every file that the job reads. */
  readonly sources: readonly Source[];
}

export class Replacement {
  readonly #output: Output;
  readonly #force: boolean;
  /** The one that has the receipt. For a split GGUF, that is its first shard. */
  readonly #main: Destination;

  constructor(output: Output, force: boolean) {
    this.#output = output;
    this.#force = force;
    [this.#main] = destinationsOf(output.destination, output.names);
  }

  /** Refuses a destination whose replacement would lose something that the user did not offer. It reads no weights. */
  check(): void {
    this.#checkedListings();
  }

  /** Checks again, and compares the old files with their receipts. Gives what must make way for the output. */
  async clearance(options: JobOptions): Promise<{ leaving: Leaving[]; warnings: Warning[] }> {
    if (this.#main.editsSource) return { leaving: [], warnings: [] };
    const listings = this.#checkedListings();
    const planned = new Set([...this.#output.names, this.#main.receiptName]);
    const listed = listings.flatMap(({ files }) => files).filter(({ name }) => this.#isFileOrLink(name));
    const offered = this.#output.names.filter((name) => this.#isCompanion(name) && this.#isFileOrLink(name));
    const own = new Set([...(await this.#unchanged(listed, options)), ...offered, ...listings.map(({ name }) => name)]);
    const candidates = new Set([...listed.map(({ name }) => name), ...planned].filter((name) => !own.has(name)));
    const foreign = [...candidates].filter((name) => !this.#isNamedFile(name) && lstatIfPresent(this.#pathOf(name)));
    const isInTheWay = (name: string): boolean =>
      planned.has(name) || (this.#main.kind === 'folder' && LOADED_BY_NAME.test(name));
    const kept = foreign.filter(isInTheWay).map((name) => ({ name, keptAs: this.#freeNameFor(name, planned) }));
    const leaving = [...[...own].map((name) => ({ name })), ...kept];
    const warnings = [
      ...kept.map((file) => this.#keptWarning(file)),
      ...this.#leftWarnings(foreign.filter((name) => !isInTheWay(name))),
      ...this.#strayWarnings(new Set([...planned, ...leaving.map(({ name }) => name)])),
    ];
    return { leaving, warnings };
  }

  #pathOf(name: string): string {
    return path.join(this.#main.folder, name);
  }

  #locationOf(name: string): string {
    const { kind, location } = this.#main;
    return path.join(kind === 'file' ? path.dirname(location) : location, name);
  }

  /** By naming a file and passing --force, the user offers it, whoever wrote it. It is overwritten in one step. */
  #isNamedFile(name: string): boolean {
    const { kind, path: file } = this.#output.destination;
    return kind === 'file' && name === path.basename(file) && name === this.#output.names[0];
  }

  /** A second file that the user named, such as a projector. It is offered too, but is put back if the job fails. */
  #isCompanion(name: string): boolean {
    const { kind, receiptName } = this.#output.destination;
    return kind === 'file' && stemOf(name) !== stemOf(receiptName);
  }

  /** What lies between the folder and a name and is not a real folder. Nothing is written or removed through a link. */
  #obstacleTo(name: string): string | undefined {
    const parent = path.posix.dirname(name);
    if (parent === '.') return undefined;
    return (
      this.#obstacleTo(parent) ?? (lstatIfPresent(this.#pathOf(parent))?.isDirectory() === false ? parent : undefined)
    );
  }

  #isFileOrLink(name: string): boolean {
    return this.#obstacleTo(name) === undefined && lstatIfPresent(this.#pathOf(name))?.isDirectory() === false;
  }

  #checkedListings(): Listing[] {
    const { destination, names, sources } = this.#output;
    for (const each of destinationsOf(destination, names)) checkDestination(each, sources, true);
    if (destination.editsSource) return [];
    const listings = destination.kind === 'folder' ? this.#folderListings() : this.#fileListings();
    const listed = new Set(listings.flatMap(({ files }) => files.map(({ name }) => name)));
    const mayGo = (name: string): boolean =>
      this.#isFileOrLink(name) &&
      (listed.has(name) || this.#isNamedFile(name) || this.#isCompanion(name) || isClutter(name));
    const taken = names.filter((name) => lstatIfPresent(this.#pathOf(name)));
    const obstacles = new Set(names.flatMap((name) => this.#obstacleTo(name) ?? []));
    const strangers = [...obstacles, ...taken.filter((name) => !mayGo(name))].map((name) => this.#locationOf(name));
    if (strangers.length > 0) {
      const found = `This job would replace ${listSome(strangers)}, which no receipt there lists as written by weightsmith.`;
      const remedy = 'Not even --force does that. Move what is in the way, or choose another destination.';
      throw new WeightsmithError('destination-exists', `${found} ${remedy}`);
    }
    if (!this.#force && destination.kind === 'folder' && listings.length > 0) throw alreadyExists(destination.location);
    if (!this.#force && destination.kind === 'file' && taken[0]) throw alreadyExists(this.#locationOf(taken[0]));
    return listings;
  }

  #folderListings(): Listing[] {
    const { folder, location } = this.#main;
    const names = statIfPresent(folder) ? fs.readdirSync(folder).filter((name) => !isClutter(name)) : [];
    if (names.length === 0) return [];
    const listing = readListing(folder, FOLDER_RECEIPT);
    if (listing) return [listing];
    const found = names.includes(FOLDER_RECEIPT)
      ? `has a damaged ${FOLDER_RECEIPT}, so weightsmith cannot tell its own files from yours, and`
      : `is a folder with files that weightsmith did not write (${listSome(names)}), so`;
    const message = `${location} ${found} not even --force replaces it. Choose a new or empty folder.`;
    throw new WeightsmithError('destination-exists', message);
  }

  /** Of the earlier outputs under this name, whether split or not. */
  #fileListings(): Listing[] {
    const { folder, receiptName } = this.#main;
    const { destination, sources } = this.#output;
    const named = path.basename(destination.path);
    const receipt = statIfPresent(this.#pathOf(receiptName));
    if (receipt) checkHoldsNoSource(this.#locationOf(receiptName), receipt, sources);
    const isFirstShard = (name: string): boolean => name.startsWith(`${named.replace(/\.gguf$/i, '')}-00001-of-`);
    const neighbours = this.#force && statIfPresent(folder) ? fs.readdirSync(folder).filter(isFirstShard) : [];
    const names = [receiptName, ...(this.#force ? [named + RECEIPT_SUFFIX, ...neighbours] : [])];
    const isKin = ({ name }: { name: string }): boolean => [named, receiptName].map(stemOf).includes(stemOf(name));
    const listings = [...new Set(names)].flatMap((name) => {
      const listing = name.endsWith(RECEIPT_SUFFIX) && isKin({ name }) ? readListing(folder, name) : undefined;
      if (!listing) return [];
      // A receipt that was copied or renamed with its file still lists the files of the original.
      const isOriginal = listing.files[0]?.name + RECEIPT_SUFFIX === name;
      return [{ name, files: isOriginal ? listing.files.filter(isKin) : [] }];
    });
    const isRead = ({ files }: Listing): boolean =>
      files.some(({ name }) => sourceAt(statIfPresent(this.#pathOf(name)), sources) !== undefined);
    const spare = (listing: Listing): Listing[] => (listing.name === receiptName ? [{ ...listing, files: [] }] : []);
    if (receipt && !this.#force && listings.length === 0) throw alreadyExists(this.#locationOf(receiptName));
    return listings.flatMap((listing) => (isRead(listing) ? spare(listing) : [listing]));
  }

  /** The names of those that are as they were written. */
  async #unchanged(listed: readonly ListedFile[], { threads, signal }: JobOptions): Promise<string[]> {
    const mayGo = listed.filter(({ name }) => this.#force && !this.#isNamedFile(name));
    const candidates = mayGo.flatMap((file) => {
      const stats = lstatIfPresent(this.#pathOf(file.name));
      if (!stats?.isFile() || Number(stats.size) !== file.bytes) return [];
      const isOld = stats.mtimeMs <= file.writtenByMs && stats.ctimeNs <= file.publishedByNs;
      return [{ ...file, path: this.#pathOf(file.name), isTrusted: isOld && file.bytes >= TRUSTED_BY_TIMES_BYTES }];
    });
    const doubtful = candidates.filter(({ isTrusted }) => !isTrusted);
    const whole = await wholeAmong(doubtful, { threads, signal });
    return candidates.filter((file) => file.isTrusted || whole.has(file)).map(({ name }) => name);
  }

  #freeNameFor(name: string, planned: ReadonlySet<string>): string {
    for (let number = 1; ; number++) {
      const free = `${name}.kept${number === 1 ? '' : `-${number}`}`;
      if (!planned.has(free) && !lstatIfPresent(this.#pathOf(free))) return free;
    }
  }

  #keptWarning({ name, keptAs }: Leaving): Warning {
    const message = `${this.#locationOf(name)} is not as weightsmith wrote it, so it is kept as ${keptAs}. Delete that if you do not need it.`;
    return { code: 'file-kept', message };
  }

  #leftWarnings(names: readonly string[]): Warning[] {
    return (this.#force ? names : []).map((name) => ({
      code: 'file-kept',
      message: `${this.#locationOf(name)} is of the earlier output, but has been changed since, so it stays. Delete it if it does not fit the new one.`,
    }));
  }

  #strayWarnings(accountedFor: ReadonlySet<string>): Warning[] {
    const { kind, folder, location } = this.#main;
    const names = kind === 'folder' && statIfPresent(folder) ? fs.readdirSync(folder) : [];
    const strays = names.filter((name) => LOADED_BY_NAME.test(name) && !isHidden(name) && !accountedFor.has(name));
    if (strays.length === 0) return [];
    const found = `${location} also holds ${listSome(strays)}, which a loader may read instead of the new weights, or with them.`;
    return [{ code: 'stray-weights', message: `${found} Move what does not belong to this model.` }];
  }
}
