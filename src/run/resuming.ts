// Finds which units are on the disk as they were written, and tells users of a run that stops and of one that carries on.

import type { FeedOptions, Work } from '../engine/feed.js';
import { encodingOfItem, type Item, type Items, type NumberedUnit, withUnits, writtenBy } from '../engine/items.js';
import type { Resources } from '../engine/resources.js';
import { checksumOf } from '../engine/store.js';
import type { EngineThreads } from '../engine/threads.js';
import type { ChecksumTask } from '../engine/worker.js';
import { type ErrorCode, type Warning, WeightsmithError } from '../errors.js';
import { counted, formatBytes } from '../text/phrases.js';
import { DIFFERENCES } from './identity.js';
import type { Journal } from './journal.js';

/** Reading this much back takes less time than handing it to threads. */
const SMALL_OUTPUT_BYTES = 64 * 2 ** 20;

interface Check extends Work<ChecksumTask, bigint> {
  task(): ChecksumTask;
}

export interface Kept {
  /** The numbers of the units that are sound. */
  readonly units: Set<number>;
  /** Of the source. */
  bytes: number;
  /** How many units were not as they were written. */
  damaged: number;
  /** Where the first of them lies, or the first subtensor of its weight. */
  firstDamaged?: string;
}

/** Reads back the units that have an `expected` checksum: those of an earlier run, and at the end all of them. */
export async function checkUnits(
  items: Items,
  expected: (unit: NumberedUnit) => bigint | undefined,
  threads: EngineThreads,
  options: FeedOptions,
): Promise<Kept> {
  const kept: Kept = { units: new Set(), bytes: 0, damaged: 0 };

  function* checksOf(item: Item, units: readonly NumberedUnit[]): Generator<Check> {
    const written = units.filter((unit) => expected(unit) !== undefined);
    // What it takes to finish a weight is gone, so such a weight is kept whole or not at all.
    const isAtomic = encodingOfItem(item).finishing !== undefined;
    if (isAtomic && written.length < units.length) return;
    const sound: NumberedUnit[] = [];
    for (const unit of written) {
      const finish = (checksum: bigint): void => {
        if (checksum === expected(unit)) sound.push(unit);
        else if (kept.damaged++ === 0) kept.firstDamaged = item[0].file.local.location;
        if (isAtomic && sound.length < units.length) return;
        for (const { number, sourceBytes } of sound.splice(0)) {
          kept.units.add(number);
          kept.bytes += sourceBytes;
        }
      };
      const task = (): ChecksumTask => ({ kind: 'checksum', written: writtenBy(item, unit) });
      yield { reads: [], loaded: [], bytes: 0, task, finish };
    }
  }

  function* work(): Generator<Check> {
    for (const sharing of withUnits(items)) {
      for (const [item, units] of sharing) yield* checksOf(item, units);
    }
  }

  if (items.bytes <= SMALL_OUTPUT_BYTES) {
    for (const check of work()) check.finish(checksumOf(check.task().written), []);
    return kept;
  }
  const { totalBytes } = threads.resources;
  const onProgress = (): void => options.onProgress?.({ doneBytes: kept.bytes, totalBytes, keptBytes: kept.bytes });
  await threads.readBack(work(), { signal: options.signal, onProgress });
  return kept;
}

/** Failures that say nothing against the work done so far. */
const RESUMABLE: readonly ErrorCode[] = ['interrupted', 'disk-full', 'io-failed', 'network-failed', 'access-denied'];

export function isResumable(error: unknown): error is WeightsmithError {
  return error instanceof WeightsmithError && RESUMABLE.includes(error.code);
}

export function withResumeAdvice({ code, message, cause }: WeightsmithError, workspace: string): WeightsmithError {
  const advice = `The same command carries on from here. Until then the unfinished work is in ${workspace}, which can be deleted.`;
  return new WeightsmithError(code, `${message} ${advice}`, { cause });
}

export function restartWarning(difference: NonNullable<Journal['discarded']>): Warning {
  const cause = difference === 'journal' ? 'no journal that can be read' : DIFFERENCES[difference];
  const message = `An unfinished run on this destination had ${cause}, so this one starts afresh.`;
  return { code: 'restarted', message };
}

export function resumedWarning({ bytes, damaged }: Kept, { totalBytes }: Resources): Warning {
  const done = `Carrying on from an earlier run, which did ${formatBytes(bytes)} of ${formatBytes(totalBytes)}.`;
  const redone =
    damaged > 0 ? ` It also wrote ${counted(damaged, 'piece')} that the disk no longer has, to be done again.` : '';
  return { code: 'resumed', message: done + redone };
}
