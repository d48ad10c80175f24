// Finds which units are still on the disk as they were written: those of an earlier run, and at the end all of them.

import { sourceBytes } from '../plan/units.js';
import type { FinishedUnit } from '../run/journal.js';
import { rowLength, subtensorLengths } from '../tensor/encoding.js';
import { wholeBlocks } from '../tensor/load-values.js';
import { checksumOf, type Written } from './check-worker.js';
import { type FeedOptions, feedWorkers, type Work } from './feed.js';
import { encodingOfItem, type Item, type NumberedUnit, withUnits } from './items.js';
import type { OutputFile } from './output-file.js';
import type { Resources } from './resources.js';
import { outputOf } from './sink.js';
import { Spills } from './spills.js';

/** Reading this much back takes less time than starting the threads. */
const SMALL_OUTPUT_BYTES = 64 * 2 ** 20;

interface Check extends Work<Written[], bigint> {
  task(): Written[];
}

export interface Kept {
  readonly units: ReadonlyMap<number, FinishedUnit>;
  /** Of the source. */
  readonly bytes: number;
  /** How many of the journal's units were not as it says. */
  readonly damaged: number;
  /** The file of the first of them, or of the first part of its weight. */
  readonly firstDamaged?: OutputFile;
}

function writtenBy(item: Item, unit: NumberedUnit): Written[] {
  const { blocks, finishing } = encodingOfItem(item);
  const { view } = item[0].tensor;
  // A transposed unit has a piece of each of the output's rows.
  const [rows, values] = view.transposed ? [unit.columns, unit.rows] : [1, wholeBlocks(blocks, unit.extent.values)];
  const [starts, lengths, steps] = [unit.start, values, rowLength(view.shape)].map((each) =>
    subtensorLengths(blocks, each),
  );
  return item.map((placed, subtensor) => {
    const output = outputOf(placed);
    if (finishing && subtensor > 0)
      return { output, start: 0, bytes: output.bytes, rows: unit.isLast ? 1 : 0, step: 0 };
    return {
      output,
      start: starts?.[subtensor] ?? 0,
      bytes: lengths?.[subtensor] ?? 0,
      rows,
      step: steps?.[subtensor] ?? 0,
    };
  });
}

export async function checkJournalled(
  items: readonly Item[],
  journalled: (unit: NumberedUnit) => FinishedUnit | undefined,
  resources: Resources,
  options: FeedOptions,
): Promise<Kept> {
  const kept = {
    units: new Map<number, FinishedUnit>(),
    bytes: 0,
    damaged: 0,
    firstDamaged: undefined as Kept['firstDamaged'],
  };

  function* itemWork(item: Item, units: readonly NumberedUnit[]): Generator<Check> {
    // Scales that were held back are gone, so such a weight is kept whole or not at all.
    const isAtomic = encodingOfItem(item).finishing !== undefined;
    if (isAtomic && !units.every(journalled)) return;
    const sound: NumberedUnit[] = [];
    for (const unit of units.filter(journalled)) {
      const finish = (checksum: bigint): void => {
        if (checksum === journalled(unit)?.checksum) sound.push(unit);
        else if (kept.damaged++ === 0) kept.firstDamaged = item[0].file;
        if (isAtomic && sound.length < units.length) return;
        for (const each of sound.splice(0)) {
          kept.units.set(each.number, journalled(each) as FinishedUnit);
          kept.bytes += sourceBytes(each.extent, item[0].tensor.view.dtype);
        }
      };
      yield { reads: [], loaded: [], bytes: 0, task: () => writtenBy(item, unit), finish };
    }
  }

  function* work(): Generator<Check> {
    for (const [item, units] of withUnits(items)) yield* itemWork(item, units);
  }

  if (items.flat().reduce((sum, { tensor }) => sum + tensor.bytes, 0) <= SMALL_OUTPUT_BYTES) {
    for (const check of work()) check.finish(checksumOf(check.task()), []);
    return kept;
  }
  const workerModule = new URL('./check-worker.js', import.meta.url);
  const { totalBytes } = resources;
  const onProgress = (): void => options.onProgress?.({ doneBytes: kept.bytes, totalBytes, keptBytes: kept.bytes });
  const workload = { workerModule, work: work(), spills: new Spills(new Map(), []) };
  await feedWorkers(workload, { ...resources, downloadBytes: 0 }, { signal: options.signal, onProgress });
  return kept;
}
