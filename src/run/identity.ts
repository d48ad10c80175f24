// Tells whether two runs would write the same bytes, so that one may use the other's work.
import { createHash } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import { type Descriptor, sourceChanged, stampOf, statsOf } from '../io/descriptor.js';
import { fingerprintOf } from '../io/fingerprint.js';
import { lstatIfPresent } from '../io/local.js';
import { mapInBatches, type Source } from '../io/source.js';
import type { Plan } from '../plan/plan.js';
import { viewsOf } from '../plan/units.js';
import type { View } from '../tensor/view.js';
import { formatDocument } from '../text/json-document.js';

/** Digests of all that decides a run's bytes. */
export type Identity = Readonly<Record<'release' | 'source' | 'options' | 'plan', string>>;

/** Raised only by a release that writes other bytes for the same plan, so that any other can use earlier work. */
const OUTPUT_REVISION = '1';

/** Why two runs are not the same job, for people. */
export const DIFFERENCES: Readonly<Record<keyof Identity, string>> = {
  release: 'a release of weightsmith that writes other bytes',
  source: 'a source or an input file that has changed since',
  options: 'other options, or a source folder of another name and no --name',
  plan: 'another plan',
};

export function digestOf(pieces: Iterable<string | Uint8Array>): string {
  const hash = createHash('sha256');
  for (const piece of pieces) hash.update(piece);
  return hash.digest('hex').slice(0, 32);
}

/** Journals hold a digest of the views, so their keys keep the spelling of the first release. */
function viewText(view: View): string {
  return JSON.stringify(view).replaceAll('"extents":', '"runs":').replaceAll('"subtensors":', '"parts":');
}

function* planPieces(plan: Plan): Generator<string | Uint8Array> {
  for (const { name, bytes, header } of plan.files) yield* [JSON.stringify([name, bytes, header.length]), header];
  for (const view of viewsOf(plan)) yield viewText(view);
  for (const { tensors } of plan.files) for (const { name, isRefined } of tensors) if (isRefined) yield name;
}

/** A file on this machine that no server vouches for. */
interface LocalState {
  readonly descriptor: Descriptor;
  readonly location: string;
  readonly size: number;
  readonly fingerprint: string;
}

/** Another file can also come to have the name through a link, or with its folder. */
function changedAtMs(file: LocalState): number {
  const named = file.descriptor.path;
  const folders = [named, fs.realpathSync(named)].flatMap((each) => lstatIfPresent(path.dirname(each)) ?? []);
  // A folder's two times are equal after a change to what it holds, and differ after it was moved.
  const moved = folders.filter((stats) => stats.isSymbolicLink() || stats.ctimeNs !== stats.mtimeNs);
  return Math.max(...[statsOf(file), lstatIfPresent(named), ...moved].map((stats) => Number(stats?.ctimeMs ?? 0)));
}

/** The files that a run reads, as they were when it began. */
export class SourceStates {
  readonly fingerprints: readonly string[];
  readonly local: LocalState[] = [];
  readonly remoteFingerprints: string[] = [];
  /** Tells the local sources from files that merely look the same. */
  readonly stamps: string;
  /** When any of them was last written or moved. */
  readonly changedAtMs: number;

  private constructor(sources: readonly Source[], fingerprints: readonly string[]) {
    this.fingerprints = fingerprints;
    for (const [index, { descriptor, location, size, version }] of sources.entries()) {
      const fingerprint = fingerprints[index] as string;
      if (descriptor && version === undefined) this.local.push({ descriptor, location, size, fingerprint });
      else this.remoteFingerprints.push(fingerprint);
    }
    this.stamps = digestOf(this.local.map(({ descriptor }) => `${descriptor.stamp}\n`));
    this.changedAtMs = this.local.reduce((latest, file) => Math.max(latest, changedAtMs(file)), 0);
  }

  static async of(sources: readonly Source[]): Promise<SourceStates> {
    return new SourceStates(sources, await mapInBatches(sources, fingerprintOf));
  }

  /** A server's replies are checked as they come. Nothing guards a local file but this. */
  checkUnchanged(): void {
    const changed = this.local.find((file) => stampOf(statsOf(file)) !== file.descriptor.stamp);
    if (changed) throw sourceChanged(changed.location, 'was written to, moved or given other permissions');
  }
}

export function identityOf(
  { command, options }: { readonly command: string; readonly options: object },
  plan: Plan,
  { fingerprints }: SourceStates,
): Identity {
  const given = JSON.parse(JSON.stringify({ command, options }));
  return {
    release: OUTPUT_REVISION,
    source: digestOf(fingerprints),
    options: digestOf([formatDocument(given, { indent: 0, sortDepth: Infinity })]),
    plan: digestOf(planPieces(plan)),
  };
}

export function differenceBetween(a: Identity, b: Identity | undefined): keyof Identity | undefined {
  return (Object.keys(DIFFERENCES) as (keyof Identity)[]).find((key) => a[key] !== b?.[key]);
}
