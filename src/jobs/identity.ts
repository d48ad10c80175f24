// Tells whether two runs would write the same bytes, so that one may use the other's work.
import { createHash } from 'node:crypto';
import { viewsOf } from '../engine/items.js';
import type { Identity } from '../engine/journal.js';
import type { Request } from '../engine/receipt.js';
import { WeightsmithError } from '../errors.js';
import { mapInBatches } from '../io/batches.js';
import { fingerprintOf } from '../io/fingerprint.js';
import type { Source } from '../io/source.js';
import type { Plan } from '../plan/plan.js';
import { formatDocument } from '../text/json-document.js';

/** Raised only by a release that writes other bytes for the same plan, so that any other can use earlier work. */
const OUTPUT_REVISION = '1';

/** Why two runs are not the same job, for people. */
export const DIFFERENCES: Readonly<Record<keyof Identity, string>> = {
  release: 'a release of weightsmith that writes other bytes',
  source: 'a source or an input file that has changed since',
  options: 'other options',
  plan: 'another plan',
};

function digestOf(pieces: Iterable<string | Uint8Array>): string {
  const hash = createHash('sha256');
  for (const piece of pieces) hash.update(piece);
  return hash.digest('hex').slice(0, 32);
}

function* planPieces(plan: Plan): Generator<string | Uint8Array> {
  for (const { name, bytes, header } of plan.files) yield* [JSON.stringify([name, bytes, header.length]), header];
  for (const view of viewsOf(plan)) yield JSON.stringify(view);
}

/** The files that a run reads, as they were when it began. */
export class SourceStates {
  readonly #sources: readonly Source[];
  readonly fingerprints: readonly string[];

  private constructor(sources: readonly Source[], fingerprints: readonly string[]) {
    this.#sources = sources;
    this.fingerprints = fingerprints;
  }

  static async of(sources: readonly Source[]): Promise<SourceStates> {
    return new SourceStates(sources, await mapInBatches(sources, fingerprintOf));
  }

  /** A server's replies are checked as they come. Nothing guards a local file but this. */
  async checkUnchanged(): Promise<void> {
    for (const [index, source] of this.#sources.entries()) {
      if (source.descriptor === undefined || (await fingerprintOf(source)) === this.fingerprints[index]) continue;
      const message = `${source.location} changed while it was being read. Run again once nothing is changing it.`;
      throw new WeightsmithError('source-changed', message);
    }
  }
}

export function identityOf(
  { command, options }: Pick<Request, 'command' | 'options'>,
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
