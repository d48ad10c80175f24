// What a run has finished, so that another can carry on. docs/reference/long-jobs.md gives the format.

import fs from 'node:fs';
import path from 'node:path';
import { StringDecoder } from 'node:string_decoder';
import { NO_FINDINGS } from '../engine/findings.js';
import { FINDINGS_KEYS, FindingsTable, findingsFrom, isUneventful } from '../engine/findings-table.js';
import type { FinishedUnit } from '../engine/worker.js';
import { chunksOf, removeTree } from '../io/files.js';
import { isJsonObject } from '../text/json.js';
import { unlessItFails } from '../unless-it-fails.js';
import { differenceBetween, digestOf, type Identity, type SourceStates } from './identity.js';

const FORMAT = 'weightsmith-journal';
const FORMAT_VERSION = 1;
const INTERVAL_MS = 250;
const READ_STEP_BYTES = 2 ** 16;
/** An entry may leave out the findings after these, which are then 0. */
const REQUIRED_FINDINGS = 9;

type UnitEntry = [unit: number, checksum: string, ...findings: number[]];

interface Line {
  readonly format?: string;
  readonly formatVersion?: number;
  readonly identity?: Identity;
  readonly stamps?: string;
  readonly units?: readonly UnitEntry[];
  readonly sourceHashes?: readonly (readonly [file: string, sha256: string])[];
}

const lineDigest = (json: string): string => digestOf([json]).slice(0, 8);

/** The line break comes first, so that a line that was cut short does not spoil the next. */
function lineText(line: Line): string {
  const json = JSON.stringify(line);
  return `\n${lineDigest(json)} ${json}`;
}

const isText = (value: unknown): value is string => typeof value === 'string';
const listsIn = (value: unknown): unknown[][] => (Array.isArray(value) ? value.filter(Array.isArray) : []);

function isUnitEntry(entry: unknown[]): entry is UnitEntry {
  const [unit, checksum, ...findings] = entry;
  const isWhole = findings.length >= REQUIRED_FINDINGS && findings.length <= FINDINGS_KEYS.length;
  const hasNumbers = isWhole && [unit, ...findings].every(Number.isFinite);
  return hasNumbers && isText(checksum) && /^[\da-f]+$/.test(checksum);
}

/** An entry of another form is left out, and so its work is done again. */
function parseLine(json: string): Line {
  const line: unknown = unlessItFails(() => JSON.parse(json));
  if (!isJsonObject(line)) return {};
  const hashes = listsIn(line.sourceHashes).filter(
    (pair): pair is [string, string] => isText(pair[0]) && isText(pair[1]),
  );
  return { ...line, units: listsIn(line.units).filter(isUnitEntry), sourceHashes: hashes };
}

function* textLines(file: string): Generator<string> {
  const decoder = new StringDecoder();
  let unfinished = '';
  for (const chunk of chunksOf(file, READ_STEP_BYTES)) {
    const [first, ...lines] = decoder.write(chunk).split('\n');
    unfinished += first;
    for (const next of lines) {
      yield unfinished;
      unfinished = next;
    }
  }
  yield unfinished;
}

/** Those that are whole. One is parsed at a time, since a long job has millions of entries. */
function* readLines(file: string): Generator<Line, undefined> {
  if (!fs.existsSync(file)) return;
  for (const text of textLines(file)) {
    const json = text.slice(text.indexOf(' ') + 1);
    if (text.startsWith(`${lineDigest(json)} `)) yield parseLine(json);
  }
}

function differenceOf(header: Line | undefined, identity: Identity): keyof Identity | 'journal' | undefined {
  if (header?.format !== FORMAT || !header.identity) return 'journal';
  if (header.formatVersion !== FORMAT_VERSION) return 'release';
  return differenceBetween(identity, header.identity);
}

/** When the work in an area began, at the latest. */
export function begunAtMs(area: string): number {
  const statsAt = (name: string): fs.Stats | undefined => fs.statSync(path.join(area, name), { throwIfNoEntry: false });
  // Not every disk knows when a file was made. The folder of the files last changed as the first run made them.
  const times = [statsAt('journal')?.birthtimeMs, statsAt('files')?.mtimeMs].filter((time) => !!time) as number[];
  return times.length > 0 ? Math.floor(Math.min(...times)) : 0;
}

/** The first release noted no stamps. Its work is sound if no source has changed since it began. */
function hasSameSources({ stamps }: Line, area: string, state: SourceStates): boolean {
  return stamps === undefined ? state.changedAtMs <= begunAtMs(area) : stamps === state.stamps;
}

class FinishedUnits {
  readonly #checksums = new Map<number, bigint>();
  readonly #findings = new FindingsTable<number>();

  get size(): number {
    return this.#checksums.size;
  }

  checksumOf(unit: number): bigint | undefined {
    return this.#checksums.get(unit);
  }

  get(unit: number): FinishedUnit | undefined {
    const checksum = this.#checksums.get(unit);
    return checksum === undefined ? undefined : { checksum, findings: this.#findings.get(unit) ?? NO_FINDINGS };
  }

  set(unit: number, { checksum, findings }: FinishedUnit): void {
    this.#checksums.set(unit, checksum);
    // A later entry for a unit replaces an earlier one.
    if (!isUneventful(findings) || this.#findings.get(unit)) this.#findings.set(unit, findings);
  }

  *[Symbol.iterator](): Generator<[number, FinishedUnit]> {
    for (const unit of this.#checksums.keys()) yield [unit, this.get(unit) as FinishedUnit];
  }
}

export class Journal {
  /** What earlier runs finished, by the units' numbers. */
  readonly units = new FinishedUnits();
  /** SHA-256 of the remote sources that they read to the end. */
  readonly sourceHashes = new Map<string, string>();
  /** Set where an earlier run's work was thrown away: what differed. */
  readonly discarded: ReturnType<typeof differenceOf>;
  readonly isTakenUp: boolean;
  readonly #file: string;
  readonly #timer: NodeJS.Timeout;
  #pending: UnitEntry[] = [];
  #hasProgress = false;

  /** Takes up the journal in an area. If it is another job's, the area is emptied. */
  constructor(area: string, identity: Identity, state?: SourceStates) {
    this.#file = path.join(area, 'journal');
    const lines = readLines(this.#file);
    const header = lines.next().value;
    const isOtherSource = header && state && !hasSameSources(header, area, state);
    const difference = differenceOf(header, identity) ?? (isOtherSource ? 'source' : undefined);
    this.isTakenUp = difference === undefined;
    if (difference) {
      this.discarded = fs.existsSync(area) ? difference : undefined;
      lines.return(undefined);
      removeTree(area);
      fs.mkdirSync(area);
      const first = { format: FORMAT, formatVersion: FORMAT_VERSION, identity, stamps: state?.stamps };
      fs.writeFileSync(this.#file, lineText(first));
    } else {
      for (const line of lines) this.#takeUp(line);
    }
    this.#timer = setInterval(() => this.#flush(), INTERVAL_MS).unref();
  }

  get hasProgress(): boolean {
    return this.#hasProgress || this.units.size > 0;
  }

  recordUnit(unit: number, { checksum, findings }: FinishedUnit): void {
    this.#pending.push([unit, checksum.toString(16), ...FINDINGS_KEYS.map((key) => findings[key])]);
    this.#hasProgress = true;
  }

  recordSourceHash(file: string, sha256: string): void {
    this.#append({ sourceHashes: [[file, sha256]] });
  }

  close(): void {
    clearInterval(this.#timer);
    this.#flush();
  }

  #takeUp({ units = [], sourceHashes = [] }: Line): void {
    for (const [unit, checksum, ...numbers] of units) {
      this.units.set(unit, { checksum: BigInt(`0x${checksum}`), findings: findingsFrom(numbers) });
    }
    for (const [file, sha256] of sourceHashes) this.sourceHashes.set(file, sha256);
  }

  #flush(): void {
    if (this.#pending.length > 0 && this.#append({ units: this.#pending })) this.#pending = [];
  }

  /** Nothing is flushed to the disk: what a power cut loses is found by the checksums, and done again. */
  #append(line: Line): boolean {
    try {
      fs.appendFileSync(this.#file, lineText(line));
      return true;
    } catch {
      // A disk that fails here fails the output too, which reports it.
      return false;
    }
  }
}
