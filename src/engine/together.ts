// One unit that goes to several outputs, as in a release: it is read once, and encoded once for each type among them.

import { groupBy } from '../group-by.js';
import type { Work } from './feed.js';
import type { WritingWork } from './threads.js';
import type { FinishedUnit, RowsTask, SeveralTask, TransposeTask } from './worker.js';

type EncodingTask = RowsTask | TransposeTask;

/** The tasks have one view, so any importances that they have are the same. */
const keyOf = ({ conversion, unit }: EncodingTask): string =>
  [conversion.dtype, conversion.isRefined, unit.importance !== undefined].join();

function withTwins([first, ...others]: readonly [EncodingTask, ...EncodingTask[]]): EncodingTask {
  const twins = others.map(({ conversion }) => conversion.outputs);
  return { ...first, conversion: { ...first.conversion, twins } };
}

/** `works` are those of the same unit of one view. */
export function together(works: readonly [WritingWork, ...WritingWork[]]): Work<SeveralTask, readonly FinishedUnit[]> {
  const undone = works.filter(({ known }) => !known);
  /** For each of those, the place of its task. */
  let places: number[] = [];
  return {
    reads: undone[0]?.reads ?? [],
    loaded: works[0].loaded,
    bytes: undone.reduce((sum, { bytes }) => sum + bytes, 0),
    known: undone.length === 0 ? [] : undefined,
    async task(inputs, reachable) {
      const tasks = (await Promise.all(undone.map((work) => work.task(inputs, reachable)))) as EncodingTask[];
      const alike = groupBy(tasks, keyOf);
      places = tasks.map((task) => [...alike.keys()].indexOf(keyOf(task)));
      return { kind: 'several', tasks: [...alike.values()].map(withTwins) };
    },
    finish(results, fetched) {
      const resultOf = (work: WritingWork): FinishedUnit | undefined => results[places[undone.indexOf(work)] ?? -1];
      return Promise.all(works.map((work) => work.finish(work.known ?? (resultOf(work) as FinishedUnit), fetched)));
    },
  };
}
